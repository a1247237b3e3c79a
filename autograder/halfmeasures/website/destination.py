"""Put a built site into the user's folder, and remove only what an earlier build put there."""

import shutil
from pathlib import Path

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

LISTING = ".halfmeasures-site"
"""It names each file of the last build, one a line."""


def require_usable(out: Path) -> None:
    """A folder with only hidden files, such as a new clone, counts as empty."""
    if out.exists() and not out.is_dir():
        raise HalfMeasuresError(f"{out} is a file. Give --out a folder.")
    if any(out.glob("[!.]*")) and not (out / LISTING).is_file():
        raise HalfMeasuresError(
            f"{out} holds files, and is not a site that this command built. "
            "Give --out a new or empty folder."
        )


def deliver(built: Path, out: Path) -> None:
    require_usable(out)
    listing, new = out / LISTING, _files(built)
    earlier = set(listing.read_text(encoding="utf-8").splitlines()) if listing.exists() else set()
    stale = (earlier & _files(out)) - new
    write_atomically(listing, "\n".join(sorted(new | stale)))  # In case the copy is interrupted.
    shutil.copytree(built, out, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name in stale:
        (out / name).unlink()
    write_atomically(listing, "\n".join(sorted(new)))


def _files(top: Path) -> set[str]:
    return {path.relative_to(top).as_posix() for path in top.rglob("*") if path.is_file()}
