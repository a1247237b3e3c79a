"""Move a freshly forked process into a running sandbox, and give up every privilege. Linux only."""

import ctypes
import fcntl
import itertools
import os
from pathlib import Path

SET_PDEATHSIG, SET_DUMPABLE, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 4, 36, 38
_CAPBSET_READ, _CAPBSET_DROP = 23, 24
_NS_GET_USERNS = 0xB701
_CAPABILITY_VERSION = 0x20080522
_KINDS = ("mnt", "pid", "net", "ipc", "uts", "cgroup")

_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> None:
    if getattr(_LIBC, name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def prctl(option: int, value: int) -> None:
    _call("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def enter(pid: int) -> None:
    """Join the namespaces of `pid`. Its process namespace applies to our children, not to us."""
    kinds = [kind for kind in (*_KINDS, "user") if Path(f"/proc/self/ns/{kind}").exists()]
    ours = {Path(f"/proc/self/ns/{kind}").stat().st_ino for kind in kinds}
    theirs = [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds]
    # bubblewrap may nest two user namespaces. The outer owns the mounts, so it comes first.
    for namespace in (fcntl.ioctl(theirs[0], _NS_GET_USERNS), *theirs):
        if (identity := os.fstat(namespace).st_ino) not in ours:
            _call("setns", namespace, 0)
            ours.add(identity)
        os.close(namespace)
    for capability in itertools.count():
        if _LIBC.prctl(_CAPBSET_READ, ctypes.c_ulong(capability)) < 0:
            break
        prctl(_CAPBSET_DROP, capability)
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    prctl(SET_NO_NEW_PRIVS, 1)
    prctl(SET_DUMPABLE, 1)  # Or the grader could no longer measure its memory.
