"""Find a few changes that cure, among many that together do."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def fewest(
    candidates: Sequence[T],
    cures: Callable[[list[T]], bool],
    likely: int = 0,
    is_hopeless: Callable[[list[T]], bool] = lambda _: False,
) -> list[T] | None:
    """A curing list from which nothing can be dropped, or None if all the candidates do not cure.

    Earlier candidates are preferred, and the first `likely` are tried alone first. Each one that
    is needed costs a bisection, so two faults are found where a plain bisection would stop.
    If `is_hopeless` is true of those needed so far, the rest are left as they are.
    """
    if 0 < likely < len(candidates) and cures(list(candidates[:likely])):
        candidates = candidates[:likely]
    elif not cures(list(candidates)):
        return None
    needed: list[T] = []
    while candidates and not (needed and cures(needed)):
        if is_hopeless(needed):
            return [*needed, *candidates]
        too_few, enough = 0, len(candidates)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if cures([*needed, *candidates[:middle]]):
                enough = middle
            else:
                too_few = middle
        needed.append(candidates[enough - 1])
        candidates = candidates[: enough - 1]
    return needed
