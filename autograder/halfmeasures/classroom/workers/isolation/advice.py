"""What to tell someone whose machine cannot isolate students' code."""

import sys
from collections.abc import Iterable

from halfmeasures.errors import HalfMeasuresError

_LINUX = (
    "Install bubblewrap, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`. "
    "Where it may not create namespaces, install Podman or Docker."
)
_ELSEWHERE = {
    "darwin": "Install Docker Desktop and start it, or install Podman and run "
    "`podman machine init` and `podman machine start`.",
    "win32": "Install Docker Desktop or Podman Desktop, and start it with Linux containers.",
}
TRUSTED = "For a notebook of your own, or other code that you trust, add --no-sandbox."


def no_isolation(causes: Iterable[str]) -> HalfMeasuresError:
    lines = ["Nothing was graded, because this machine cannot isolate a student's code:"]
    lines += [f"  {cause}" for cause in causes]
    return HalfMeasuresError("\n".join([*lines, _ELSEWHERE.get(sys.platform, _LINUX), TRUSTED]))
