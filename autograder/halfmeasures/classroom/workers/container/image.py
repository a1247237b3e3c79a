"""What an image is built from. It holds the starter notebooks, and no solution or judge."""

import hashlib
import io
import os
import re
import zipfile
from collections.abc import Iterator
from importlib import metadata

from halfmeasures import resources
from halfmeasures.classroom.handout import wheel

BASE_VARIABLE = "HALFMEASURES_BASE_IMAGE"
PYTHON = "/opt/venv/bin/python"
PROGRAM = f"{__package__}.inside"
LIGHTEST = "classroom"  # The extra that every lesson needs.

_BASE = "docker.io/library/python:3.11-slim-bookworm"
# What changes least comes first, so that the engine keeps those layers.
_DOCKERFILE = """\
FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 libquadmath0
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir uv
COPY constraints.txt requirements.txt /opt/
RUN {install} --torch-backend cpu -c /opt/constraints.txt -r /opt/requirements.txt
COPY {wheel} /opt/
RUN {install} --no-deps /opt/{wheel} && {python} -I -m {program} prepare
"""
_INSTALL = f"/opt/venv/bin/uv pip install --python {PYTHON} --no-cache --compile-bytecode"


def recipe(extras: str) -> dict[str, bytes]:
    """The files from which to build the image for lessons that need these extras."""
    packed = wheel.build(wheel.notebooks("notebooks"), with_judges=False)
    pins = resources.course_root() / "constraints.txt"  # Only a checkout has them.
    dockerfile = _DOCKERFILE.format(
        base=os.environ.get(BASE_VARIABLE) or _BASE,
        install=_INSTALL,
        wheel=wheel.NAME,
        python=PYTHON,
        program=PROGRAM,
    )
    return {
        "Dockerfile": dockerfile.encode(),
        "constraints.txt": pins.read_bytes() if pins.exists() else b"",
        "requirements.txt": "\n".join(_requirements(packed, extras.split(","))).encode(),
        wheel.NAME: packed,
    }


def name(files: dict[str, bytes]) -> str:
    digest = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in files.values()))
    return f"localhost/halfmeasures:{digest.hexdigest()[:16]}"


def _requirements(packed: bytes, extras: list[str]) -> Iterator[str]:
    """With their other markers kept: those are for the image's platform, and not for ours."""
    folder = zipfile.Path(io.BytesIO(packed), f"{wheel.INFO}/")
    for requirement in metadata.PathDistribution(folder).requires or []:
        found = re.fullmatch(r"(.*)(?:;| and) extra == ['\"](.+)['\"]", requirement)
        if not found or found[2] in extras:
            yield found[1] if found else requirement
