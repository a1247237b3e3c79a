"""Have Linux refuse the writes that the overlay cannot see: compiled code's and other programs'."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_CHANGES = 0b111_1111_1111_0010  # To write or truncate a file; to make, move or remove any entry.
_VERSION = 3  # Of Landlock, the first that knows them all. It came with Linux 6.2.


def write_only_under(folders: Iterable[str]) -> bool:
    """For this thread and all that it starts, for good. False if the system has no Landlock."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    if libc.syscall(_CREATE_RULESET, None, 0, 1) < _VERSION:
        return False
    rules = libc.syscall(_CREATE_RULESET, struct.pack("Q", _CHANGES), 8, 0)
    for folder in filter(os.path.isdir, folders):
        opened = os.open(folder, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", _CHANGES, opened), 0)
        os.close(opened)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return bool(libc.syscall(_RESTRICT_SELF, rules, 0) == 0)
