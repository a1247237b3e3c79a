"""Run kernels as another user, where the grader is root and no namespaces are allowed."""

import itertools
import os
import stat
from pathlib import Path

# Ids of no account. Each kernel has a new one, so what an earlier one left running cannot touch it.
_IDS = itertools.cycle(range(61_000, 64_000))


def next_id() -> int:
    return next(_IDS)


def hand_over(own: Path, user: int) -> None:
    """Give a kernel its folder, two levels down in the workers'. Nothing of its has run yet.

    What the grader later writes there belongs to the user's group.
    """
    for path in (*own.rglob("*"), own):
        if path.is_dir():
            path.chmod(stat.S_ISGID | stat.S_IRWXU)
        os.chown(path, user, user)
    for above in own.parents[:2]:
        above.chmod(0o711)


def become(user: int) -> None:
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
