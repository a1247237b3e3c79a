"""Fold a large model to a page: rows that matter stay single, and runs of the others merge."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from halfmeasures.diagnosis.render.labels import shared_parts
from halfmeasures.diagnosis.trace import Row

MOST_UNFOLDED, FOLDED = 36, 28
LONG_STEP = 3
"""A step this many times as long as float32's is worth a note."""
_FOR_THE_WORST = 22  # The remaining lines part the longest runs, to show the model's shape.
_SLIGHT = 0.01


def _infinite(row: Row) -> float:
    return max((each.overflowed_share for each in row.narrow.values()), default=0.0)


def _undefined(row: Row) -> float:
    return max((each.nan_share for each in (*row.narrow.values(), *row.wide.values())), default=0.0)


def _flushed(row: Row) -> float:
    share = max((each.flushed_share for each in row.narrow.values()), default=0.0)
    return share if share >= _SLIGHT else 0.0


def _lost(row: Row) -> float:
    share = row.lost_updates / max(row.updates, 1)
    return share if share >= _SLIGHT else 0.0


def _stretched(row: Row) -> float:
    return row.stretch if row.stretch > LONG_STEP else 0.0


def _worst_first(rows: Sequence[Row]) -> list[int]:
    """The worst row by each measure in turn, so that one overflow is not lost among underflows."""

    def ranking(measure: Callable[[Row], float]) -> list[int]:
        sizes = [measure(row) for row in rows]
        return sorted((i for i, size in enumerate(sizes) if size), key=lambda i: -sizes[i])

    rankings = map(ranking, (_infinite, _undefined, _flushed, _lost, _stretched))
    turns = itertools.chain.from_iterable(itertools.zip_longest(*rankings))
    return [index for index in dict.fromkeys(turns) if index is not None]


def _best_cut(rows: Sequence[Row], start: int, end: int) -> int:
    """Where to part a run: between the largest blocks, and near its middle."""

    def cost(cut: int) -> tuple[int, float]:
        depth = len(shared_parts([rows[cut - 1].name, rows[cut].name]))
        return depth, abs(cut - (start + end) / 2)

    edge = max(1, (end - start) // 8)
    return min(range(start + edge, end - edge + 1), key=cost)


def fold(rows: Sequence[Row], keep: Collection[str] = ()) -> list[list[Row]]:
    """Part the rows into runs, in order. Those that raised, or that `keep` names, stand alone."""
    if len(rows) <= MOST_UNFOLDED:
        return [[row] for row in rows]
    cuts = {0, len(rows)}
    for index, row in enumerate(rows):
        if row.raised or row.name in keep:
            cuts |= {index, index + 1}
    # However many rows are kept, there is room for a few of the worst.
    most = max(_FOR_THE_WORST, len(cuts) + 5)
    for index in _worst_first(rows):
        if len(cuts | {index, index + 1}) - 1 > most:
            break
        cuts |= {index, index + 1}
    while len(cuts) - 1 < FOLDED:
        start, end = max(itertools.pairwise(sorted(cuts)), key=lambda run: run[1] - run[0])
        cuts.add(_best_cut(rows, start, end))
    return [list(rows[start:end]) for start, end in itertools.pairwise(sorted(cuts))]


def merge(run: Sequence[Row]) -> Row:
    """One row that counts all that the run's rows do."""
    if len(run) == 1:
        return run[0]
    merged = Row(
        f"{run[0].name} to {run[-1].name}",
        input_dtypes=tuple(sorted({dtype for row in run for dtype in row.input_dtypes})),
        weight_dtypes=tuple(sorted({dtype for row in run for dtype in row.weight_dtypes})),
        output_dtypes=tuple(sorted({dtype for row in run for dtype in row.output_dtypes})),
        compute_dtype="+".join(sorted({row.compute_dtype for row in run} - {""})),
        updates=sum(row.updates for row in run),
        lost_updates=sum(row.lost_updates for row in run),
        stretch=max(row.stretch for row in run),
    )
    for row in run:
        for ranges, totals in ((row.narrow, merged.narrow), (row.wide, merged.wide)):
            for column, summary in ranges.items():
                total = totals.get(column)
                # A model may hold both 16-bit formats. Each layer's counts are against its own.
                totals[column] = total + replace(summary, format=total.format) if total else summary
    return merged
