"""Let a trial write files, and read them back, while the user's own stay as they are."""

import functools
import importlib.util
import os
import shutil
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

_THREAD = threading.local()
_OPEN: list["Overlay"] = []


def shared_folders() -> list[str]:
    """Where a trial's writes are real: devices, and caches that would be filled again each time."""
    caches = (os.environ.get(name) for name in ("HF_HOME", "TORCH_HOME", "XDG_CACHE_HOME"))
    home = (os.path.expanduser(f"~/{name}") for name in (".cache", ".triton", ".nv"))
    return [os.path.realpath(each) for each in ("/dev", "/proc", *home, *filter(None, caches))]


class Overlay:
    """Each path that is written gets a copy under `scratch`, and later calls are sent there.

    The methods after `place` each stand in for some plain functions, and see the real files.
    """

    def __init__(self, scratch: str) -> None:
        self.scratch, self.shared, self.removed = scratch, [scratch, *shared_folders()], set[str]()

    def copy_of(self, path: Any) -> str:
        real = os.path.realpath(os.fsdecode(path))
        return os.path.join(self.scratch, real.replace(":", "").lstrip("/\\"))

    def place(self, path: Any, *, writes: bool = False, keeps: bool = False) -> Any:
        """Where a call should go. If it `keeps` what the file holds, that is copied first."""
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        real = Path(os.path.realpath(os.fsdecode(path)))
        if any(map(real.is_relative_to, self.shared)):
            return path
        copy, is_gone = Path(self.copy_of(real)), any(map(real.is_relative_to, self.removed))
        if writes and real.parent.is_dir():
            copy.parent.mkdir(parents=True, exist_ok=True)
        if keeps and real.is_dir() and not is_gone:
            shutil.copytree(real, copy, copy_function=_copy_if_absent, dirs_exist_ok=True)
        elif keeps and real.exists() and not is_gone:
            _copy_if_absent(real, copy)
        is_ours = copy.is_file() or (copy.is_dir() and not real.is_dir())
        return str(copy) if writes or is_gone or is_ours else path

    def open(self, plain: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        writes = bool(set(mode) & set("wax+")) and not _is_for_tempfile()
        file = self.place(file, writes=writes, keeps=writes and "w" not in mode)
        return plain(file, mode, *args, **kwargs)

    def os_open(self, plain: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        writes = bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)) and not _is_for_tempfile()
        path = self.place(path, writes=writes, keeps=writes and not flags & os.O_TRUNC)
        return plain(path, flags, *args, **kwargs)

    def mkdir(self, plain: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if os.path.exists(self.place(path)):
            raise FileExistsError(17, "File exists", path)
        self.shared += [os.path.realpath(path)] * _is_for_tempfile()  # It may hold a socket.
        return plain(self.place(path, writes=True), *args, **kwargs)

    def remove(self, plain: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        was_there, place = os.path.exists(self.place(path)), self.place(path, writes=True)
        if os.path.exists(place) or not was_there:
            plain(place, *args, **kwargs)
        self.removed |= {os.path.realpath(path)} if os.path.exists(path) else set()

    def rename(self, plain: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        plain(self.place(src, writes=True, keeps=True), self.place(dst, writes=True), **kwargs)
        self.removed |= {os.path.realpath(src)} if os.path.exists(src) else set()

    def link(self, plain: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        src = self.place(src, writes=True, keeps=True) if os.path.isabs(src) else src
        return plain(src, self.place(dst, writes=True), *args, **kwargs)

    def listdir(self, plain: Any, path: Any = ".") -> Any:
        if not isinstance(path, str | os.PathLike):
            return plain(path)
        real, copy, names = os.path.realpath(path), self.copy_of(path), plain(self.place(path))
        kept = [name for name in names if os.path.join(real, name) not in self.removed]
        return list(dict.fromkeys(kept + (plain(copy) if os.path.isdir(copy) else [])))

    def read(self, plain: Any, path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        return plain(path if kwargs.get("dir_fd") else self.place(path), *args, **kwargs)

    def edit(self, plain: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_a_file = path not in ("", ":memory:") and not kwargs.get("uri")
        return plain(
            self.place(path, writes=True, keeps=True) if is_a_file else path, *args, **kwargs
        )

    def save(self, plain: Any, what: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return plain(what, self.place(path, writes=True), *args, **kwargs)


def _copy_if_absent(source: Any, target: Any) -> None:
    if not os.path.exists(target):
        shutil.copy2(source, target)


def _is_for_tempfile() -> bool:
    return sys._getframe(3).f_globals.get("__name__") == "tempfile"


@functools.cache
def _redirected(method: Callable[..., Any], plain: Any) -> Callable[..., Any]:
    """A module that is imported during a trial may keep this by name, so it works at any time."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not _OPEN or getattr(_THREAD, "is_inside", False):
            return plain(*args, **kwargs)
        _THREAD.is_inside = True
        try:
            return method(_OPEN[-1], plain, *args, **kwargs)
        finally:
            _THREAD.is_inside = False

    return call


def _functions() -> dict[Callable[..., Any], list[Any]]:
    found: dict[Callable[..., Any], list[Any]] = {
        Overlay.open: [open],
        Overlay.os_open: [os.open],
        Overlay.mkdir: [os.mkdir],
        Overlay.remove: [os.remove, os.unlink, os.rmdir, shutil.rmtree],
        Overlay.rename: [os.rename, os.replace],
        Overlay.link: [os.link, os.symlink],
        Overlay.listdir: [os.listdir],
        Overlay.read: [os.stat, os.lstat, os.scandir, os.access],
        Overlay.edit: [os.chmod, os.utime, os.truncate, sqlite3.connect],
    }
    if importlib.util.find_spec("safetensors"):  # It opens files from compiled code.
        safetensors = importlib.import_module("safetensors")
        found[Overlay.read].append(safetensors.safe_open)
        found[Overlay.save] = [safetensors.serialize_file]
    return found


@contextmanager
def files_protected(savers: list[tuple[type, str]]) -> Iterator[None]:
    """`savers` are methods that take a path, and write to it from compiled code."""
    stand_ins = {id(f): _redirected(method, f) for method, fs in _functions().items() for f in fs}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as stack:
        _OPEN.append(Overlay(os.path.realpath(scratch)))
        stack.callback(_OPEN.pop)
        for kind, name in savers:
            stand_in = _redirected(Overlay.save, getattr(kind, name))
            stack.enter_context(patch.object(kind, name, stand_in))
        for module_name, module in list(sys.modules.items()):
            names = {} if module_name in ("posix", "nt", "_io") else getattr(module, "__dict__", {})
            for name, plain in [each for each in list(names.items()) if id(each[1]) in stand_ins]:
                stack.callback(names.__setitem__, name, plain)
                names[name] = stand_ins[id(plain)]
        yield
