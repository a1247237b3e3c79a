"""Name a row, or a run of rows, in the room there is."""

from collections.abc import Callable, Sequence

from halfmeasures.diagnosis.render.strips import shorten

Fits = Callable[[str], bool]
_LONGEST = 120


def plain(name: str) -> str:
    """A row's whole name, on one line."""
    return " ".join(name.split()) or "(model)"


def _join(parts: list[str], kept: set[int]) -> str:
    text = ""
    for index, part in enumerate(parts):
        if index in kept:
            text += f".{part}" if index - 1 in kept else part
        elif not text.endswith("…"):
            text += "…"
    return text


def fit_name(name: str, fits: Fits) -> str:
    """Leave out the least telling parts of a dotted name. Its end and block number go last."""
    parts = plain(name).split(".")
    last = len(parts) - 1
    numbers = [index for index, part in enumerate(parts) if part[:1].isdigit()]
    block = numbers[0] if numbers else last
    # In "encoder.block.6", it is the word two before the number that tells stacks apart.
    ranked = [last, block, last - 1, block - 2, *numbers, block - 1, *range(last, -1, -1)]
    ranked = [index for index in dict.fromkeys(ranked) if index >= 0]
    for count in range(len(ranked), len({last, block}) - 1, -1):
        if fits(text := _join(parts, set(ranked[:count]))):
            return text
    for length in range(min(len(text), _LONGEST), 3, -1):
        if fits(shorten(text, length)):
            return shorten(text, length)
    return "…"


def shared_parts(names: Sequence[str]) -> list[str]:
    """The dotted parts with which all the names begin."""
    shared = []
    for parts in zip(*(name.split(".") for name in names), strict=False):
        if len(set(parts)) > 1 or not parts[0]:
            break
        shared.append(parts[0])
    return shared


def fit_run(names: Sequence[str], fits: Fits) -> str:
    """Such as "40 layers in encoder.block.2–5", or "12 layers: conv1 to pool3"."""
    count = f"{len(names):,} layers"
    if shared := shared_parts(names):
        following = [part for name in names for part in name.split(".")[len(shared) :][:1]]
        if following and all(part.isdecimal() for part in following):
            low, high = min(following, key=int), max(following, key=int)
            shared.append(low if low == high else f"{low}–{high}")
        prefix = fit_name(".".join(shared), lambda text: fits(f"{count} in {text}"))
        return f"{count} in {prefix}"
    first, last = plain(names[0]), plain(names[-1])
    if fits(text := f"{count}: {first} to {last}"):
        return text
    return f"{count} from {fit_name(first, lambda text: fits(f'{count} from {text}'))}"
