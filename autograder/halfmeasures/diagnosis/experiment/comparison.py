"""The default answer to "how far is this run from float32's?", as a share: 0.05 is 5% off."""

import dataclasses
import math
import operator
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.diagnosis.experiment.trial import ModelCall, Outcome
from halfmeasures.frameworks.registry import ADAPTERS

INFERENCE_TOLERANCE, TRAINING_TOLERANCE = 0.05, 0.15
_VOCABULARY = 10_000  # Rows as long as this are taken for logits.
_ENOUGH_TO_RANK = 8
# How much of each error counts. In bfloat16 a sound model's inner outputs are some 4% off, and a
# sound GPT-2's logits 9%. In any format, labels that are nearly tied go either way.
_INNER_IN_BFLOAT16, _LOGITS_IN_BFLOAT16, _LABELS = 0.5, 0.25, 0.25


def tolerance_for(reference: Outcome) -> float:
    return INFERENCE_TOLERANCE if curve(reference) is None else TRAINING_TOLERANCE


def error(outcome: Outcome, reference: Outcome, strictly: bool = False) -> float:
    ours, theirs = _leaves(outcome.returned), _leaves(reference.returned)
    if (right := curve(reference)) is not None:
        got = curve(outcome)
        is_broken = got is None or _count_broken(ours) > _count_broken(theirs)
        return math.inf if got is None or is_broken else _lost_progress(got, right, strictly)
    numbers = [each for each in theirs if _is_measured(each)]
    our_numbers = [each for each in ours if _is_measured(each)]
    beneath, has_diverged = _beneath(outcome, reference.calls)
    # Once a model has been fed a different token, all that follows differs, however sound it is.
    if has_diverged and not strictly:
        return beneath if _count_broken(ours) <= _count_broken(theirs) else math.inf
    if len(numbers) != len(our_numbers):
        return math.inf
    errors = [
        _weight(outcome, True) * distance(_levelled(a), _levelled(b))
        if is_logits(b)
        else distance(a, b)
        for a, b in zip(our_numbers, numbers, strict=True)
    ]
    for line in outcome.readings.keys() & reference.readings.keys() if not theirs else ():
        errors.append(distance(outcome.readings[line], reference.readings[line]))
    if len(numbers) < len(theirs) or not numbers:
        errors += [beneath, _LABELS * _share_that_differs(ours, theirs)]
    return max(errors)


def is_logits(values: Any) -> bool:
    return bool(values.ndim > 1 and values.shape[-1] >= _VOCABULARY)


def _weight(outcome: Outcome, is_of_logits: bool) -> float:
    if "bfloat16" not in outcome.formats:
        return 1.0
    return _LOGITS_IN_BFLOAT16 if is_of_logits else _INNER_IN_BFLOAT16


def is_broken(outcome: Outcome) -> bool:
    """Whether it raised, or gave NaN. An infinite value may be meant, unless it is a loss."""
    losses, leaves = curve(outcome), _leaves(outcome.returned)
    if outcome.error or (losses is not None and not np.isfinite(losses).all()):
        return True
    numbers = [each for each in leaves if _is_measured(each)]
    numbers = numbers or [output for call in outcome.calls for output in call.outputs]
    return any(np.isnan(each).any() for each in numbers)


def has_the_same_labels(outcome: Outcome, reference: Outcome) -> bool:
    return not _share_that_differs(_leaves(outcome.returned), _leaves(reference.returned))


def has_anything_to_compare(outcome: Outcome) -> bool:
    return bool(_leaves(outcome.returned) or outcome.calls or outcome.losses or outcome.readings)


def curve(outcome: Outcome) -> NDArray[np.float64] | None:
    """A training run's losses: the first series that it returned, or else those that were seen."""
    if not outcome.trains:
        return None
    series = (e for e in _leaves(outcome.returned) if _is_measured(e) and e.ndim == 1 < e.size)
    found = next(series, np.array(outcome.losses))
    return found if found.size > 1 else None


def _lost_progress(ours: NDArray[np.float64], right: NDArray[np.float64], strictly: bool) -> float:
    """How far a run is from float32's, as a share of the way that float32 went.

    That is at its end, or on average if that is more. Positive losses are taken on a log scale,
    down to a hundredth of where they began. Strictly, they go a hundred times lower, and even a
    run that moves by 5% counts as having gone somewhere.
    """
    if not np.isfinite(ours).all():
        return math.inf
    parts = min(5, len(ours), len(right))
    got, wanted = (np.array([p.mean() for p in np.array_split(e, parts)]) for e in (ours, right))
    start, least = right[: max(1, len(right) // 50)].mean(), max(float(right.std()), 1e-30)
    if min(got.min(), wanted.min()) >= 0 and start > 0:
        floor, least = (start / 10_000, 0.05) if strictly else (start / 100, 0.5)
        got, wanted, start = np.log(got + floor), np.log(wanted + floor), np.log(start + floor)
    gaps = np.abs(got - wanted)
    return float(max(gaps[-1], gaps.mean()) / max(abs(start - wanted[-1]), least))


def distance(ours: NDArray[Any], right: NDArray[Any]) -> float:
    """The size of the difference, against how much the right values vary among themselves."""
    if ours.shape != right.shape:
        return math.inf
    known = np.isfinite(right) & (np.abs(right) < 1e4 * 2**16)
    is_mask = (right < -1e4) & (ours < -1e4)  # Any value so far below the rest serves as a mask.
    ours, right = ours[known & ~is_mask], right[known & ~is_mask]
    if not np.isfinite(ours).all():
        return math.inf
    if np.array_equal(ours, right):
        return 0.0
    spread = np.linalg.norm(right - right.mean()) if right.size >= _ENOUGH_TO_RANK else 0
    return float(np.linalg.norm(ours - right) / (spread or np.linalg.norm(right) or 1))


def _levelled(logits: NDArray[Any]) -> NDArray[Any]:
    """A softmax ignores a shift of a whole row, and sound models show large ones."""
    return np.asarray(logits - np.median(logits, axis=-1, keepdims=True))


def _beneath(outcome: Outcome, theirs: list[ModelCall]) -> tuple[float, bool]:
    """The worst of the calls that had the same inputs, and whether any had others."""
    ours = outcome.calls
    errors, at, has_diverged, is_in_step = [0.0], 0, len(ours) != len(theirs), True
    for call in ours:
        if not is_in_step and call.is_prompt:
            again = next((n for n in range(at, len(theirs)) if theirs[n].key == call.key), None)
            at, is_in_step = (at, False) if again is None else (again, True)
        is_in_step = is_in_step and at < len(theirs) and theirs[at].key == call.key
        has_diverged |= not is_in_step
        if is_in_step:
            found = map(distance, call.outputs, theirs[at].outputs)
            weights = (_weight(outcome, each) for each in call.are_logits)
            errors += map(operator.mul, found, weights)
            at += 1
    return max(errors), has_diverged and at > 0


def _share_that_differs(ours: list[NDArray[Any]], theirs: list[NDArray[Any]]) -> float:
    a, b = ([x for e in each if not _is_measured(e) for x in e.flat] for each in (ours, theirs))
    same = sum(bool(x == y) for x, y in zip(a, b, strict=False))
    return 1 - same / max(len(a), len(b)) if a or b else 0.0


def _is_measured(leaf: NDArray[Any]) -> bool:
    return leaf.dtype == np.float64


def _count_broken(leaves: list[NDArray[Any]]) -> int:
    return sum(int(np.isnan(each).sum()) for each in leaves if _is_measured(each))


def _leaves(value: Any) -> list[NDArray[Any]]:
    """Measurements as float64, and labels and text as they are. A list of numbers is one array."""
    return list(_walk(value))


def _walk(value: Any) -> Iterator[NDArray[Any]]:
    for adapter in ADAPTERS.values():
        value = adapter.to_numpy(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        value = list(value.values())
        yield from (leaf for each in value for leaf in _walk(each))
    elif isinstance(value, list | tuple):
        parts = [_leaves(each) for each in value]
        if len(parts) > 1 and _are_rows(parts):
            yield from (np.array([row[n] for row in parts]) for n in range(len(parts[0])))
        else:
            yield from (leaf for part in parts for leaf in part)
    elif isinstance(value, str | Real) or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        is_label = array.dtype.kind in "biUSO" or array.dtype.name in ("uint32", "uint64")
        yield array if is_label else array.astype(np.float64)  # uint8 is a picture's.


def _are_rows(parts: list[list[NDArray[Any]]]) -> bool:
    """Whether each part has the same kinds of single values, as the rows of a table do."""
    kinds = {tuple((leaf.shape, _is_measured(leaf)) for leaf in part) for part in parts}
    return len(kinds) == 1 and all(shape == () for shape, _ in next(iter(kinds)))
