"""Pack the running package as a wheel, from a checkout or an installed copy."""

import base64
import hashlib
import io
import tomllib
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from pyproject_metadata import StandardMetadata

import halfmeasures
from halfmeasures import resources
from halfmeasures.errors import HalfMeasuresError

NAME = f"halfmeasures-{halfmeasures.__version__}-py3-none-any.whl"
INFO = f"halfmeasures-{halfmeasures.__version__}.dist-info"
_TAGS = b"Wheel-Version: 1.0\nGenerator: halfmeasures\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def zipped(files: Mapping[str, bytes]) -> bytes:
    """The same files give the same bytes. One that starts with `#!` can be run."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def _tree(top: Path, pattern: str) -> dict[str, bytes]:
    found = {path.relative_to(top): path for path in sorted(top.glob(pattern)) if path.is_file()}
    return {
        name.as_posix(): path.read_bytes()
        for name, path in found.items()
        if not any(part.startswith((".", "__pycache__", "_course")) for part in name.parts)
    }


def judges() -> bytes:
    """That package alone, as a zip to import from."""
    return zipped(_tree(resources.JUDGES.parent, f"{resources.JUDGES.name}/**/*"))


def build(course: Mapping[str, bytes], *, with_judges: bool = True) -> bytes:
    """The code and the data. `course` adds notebooks or solutions, by their path in a checkout."""
    try:
        installed = metadata.distribution("halfmeasures")
    except metadata.PackageNotFoundError:
        raise HalfMeasuresError("Half Measures must be installed to pack itself.") from None
    course = {**_tree(resources.course_root(), "data/*"), **course}
    package = _tree(Path(halfmeasures.__file__).parent, "**/*")
    if not with_judges:
        package = {
            k: v for k, v in package.items() if not k.startswith(f"{resources.JUDGES.name}/")
        }
    package |= {f"_course/{name}": content for name, content in course.items()}
    files = {f"halfmeasures/{name}": content for name, content in package.items()}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            files[f"{INFO}/{name}"] = text.encode()
    if (project := resources.course_root() / "pyproject.toml").exists():
        files[f"{INFO}/METADATA"] = _metadata(project)
    files[f"{INFO}/WHEEL"] = _TAGS
    record = [f"{name},sha256={_digest(body)},{len(body)}\n" for name, body in files.items()]
    files[f"{INFO}/RECORD"] = "".join([*record, f"{INFO}/RECORD,,\n"]).encode()
    return zipped(files)


def _metadata(pyproject: Path) -> bytes:
    """A checkout's requirements of today: an editable install keeps those of its first day."""
    table = tomllib.loads(pyproject.read_text("utf-8"))
    table["project"] |= {"version": halfmeasures.__version__, "dynamic": []}
    return bytes(StandardMetadata.from_pyproject(table, pyproject.parent).as_rfc822())


def notebooks(*folders: str) -> dict[str, bytes]:
    """The notebooks under these folders of the course."""
    trees = (_tree(resources.course_root(), f"{folder}/**/*.ipynb") for folder in folders)
    return {name: content for tree in trees for name, content in tree.items()}


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
