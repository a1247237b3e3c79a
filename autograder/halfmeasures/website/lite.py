"""Lesson 00 in the visitor's browser: JupyterLite, with the part of this package that it needs.

Pyodide, with its NumPy, Matplotlib and IPython, comes from Pyodide's own CDN. The rest is on the
site, so the kernel never asks a package index for anything.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import nbformat
from wheel.wheelfile import WheelFile

import halfmeasures
from halfmeasures import resources
from halfmeasures.authoring import launch
from halfmeasures.authoring.signposts import NEXT_HEADING
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

LESSON = "00-float16"

_BUTTONS = f"""\
{{.buttons}}
<a class="in-browser" href="../lite/notebooks/index.html?path={LESSON}.ipynb" target="_blank">Run
lesson 00 in your browser</a> LINKS

{{.from-disk}}
To run lesson 00 in your browser, the site must be served, and you opened it from disk. In its
folder, run `python3 -m http.server`, and open the address that it prints."""
_REQUIRES = ("numpy", "matplotlib")
# The course's solutions, and the other lessons' judges, which can write a capstone's repair.
_LEFT_OUT = re.compile(r"(_course|authoring|classroom|cli|grading|website)/|\w+/l(?!00)\d\d_")
_INSTALL = """\
import sys

if sys.platform == "emscripten":  # In a browser, the course's site has the package.
    import piplite

    await piplite.install("halfmeasures")
set_up()"""
_SAVING = (
    "\n\nPython runs in this tab, so the folded cell at the top can take a minute. Run it first. "
    "Saved work stays in this browser alone. To submit it, choose **File > Download**."
)
_NEXT = f"""\
{NEXT_HEADING}

The other lessons need TensorFlow or PyTorch, which do not run in a browser. On the course's site,
[Take the course](#take-the-course) says how to run them on your own computer.

To bring this work along, choose **File > Download**, copy that file over
`course/{LESSON}/{LESSON}.ipynb`, open it there and choose **Run All Cells**."""
# JupyterLite takes a relative link for one of its own files, and the site can be at any address.
_LINK_TO_THE_SITE = """<script>
addEventListener("click", (event) => {
  if (event.target.closest?.('a[href$="#take-the-course"]')) {
    event.preventDefault();
    event.stopPropagation();
    open("../../docs/learner.html");
  }
}, true);
</script></head>"""
_KERNEL = "@jupyterlite/pyodide-kernel-extension"
_SETTINGS = {
    "appName": "Half Measures",
    "appUrl": "./tree",
    "faviconUrl": "./icon-120x120.png",
    "disabledExtensions": ["@jupyter-notebook/notebook-extension:tab-icon"],  # It has no icons.
    "litePluginSettings": {f"{_KERNEL}:kernel": {"disablePyPIFallback": True}},
}


def buttons(*links: str) -> str:
    """Markdown for a page one folder down: the button that opens JupyterLite, and then these."""
    return _BUTTONS.replace("LINKS", " ".join(links))


def build(scratch: Path, site: Path) -> None:
    write_atomically(scratch / "files" / f"{LESSON}.ipynb", _notebook())
    write_atomically(scratch / "jupyter-lite.json", json.dumps({"jupyter-config-data": _SETTINGS}))
    _pack_this_package(scratch / "pypi")
    _pack_installed("comm", scratch / "pypi")  # The kernel needs it, and Pyodide lacks it.
    options = {
        "apps": ["notebooks", "tree"],
        "output_dir": str(site / "lite"),
        "no_sourcemaps": True,
        "no_unused_shared_packages": True,
        "ignore_sys_prefix": True,  # Or it would take every JupyterLab extension installed here.
        "federated_extensions": [str(_kernel_extension())],
    }
    write_atomically(scratch / "jupyter_lite_config.json", json.dumps({"LiteBuildConfig": options}))
    command = [sys.executable, "-m", "jupyterlite_core", "build"]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise HalfMeasuresError(f"JupyterLite could not be built:\n{done.stderr[-2000:]}")
    page = site / "lite/notebooks/index.html"
    write_atomically(page, page.read_text("utf-8").replace("</head>", _LINK_TO_THE_SITE, 1))


def _kernel_extension() -> Path:
    files = metadata.files("jupyterlite-pyodide-kernel") or []
    [found] = [each for each in files if each.match(f"labextensions/{_KERNEL}/package.json")]
    return Path(found.locate()).resolve().parent


def _notebook() -> str:
    """The learner's own, so that it can be graded, or taken on to Colab."""
    notebook = nbformat.read(resources.starter_notebook(LESSON), as_version=4)
    install, title, *_ = notebook.cells
    install.source = install.source.removesuffix("set_up()") + _INSTALL
    title.source = launch.without_badges(title.source) + _SAVING
    notebook.cells[-1].source = _NEXT
    return str(nbformat.writes(notebook))


def _pack_this_package(folder: Path) -> None:
    top = Path(halfmeasures.__file__).parent
    names = sorted(path.relative_to(top).as_posix() for path in top.rglob("*.py"))
    files = {f"halfmeasures/{n}": (top / n).read_bytes() for n in names if not _LEFT_OUT.match(n)}
    version = halfmeasures.__version__
    fields = ["Metadata-Version: 2.1", "Name: halfmeasures", f"Version: {version}"]
    fields += [f"Requires-Dist: {name}" for name in _REQUIRES]
    info = {
        "METADATA": "\n".join(fields).encode(),
        "WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "LICENSE": (resources.course_root() / "LICENSE").read_bytes(),
    }
    files |= {f"halfmeasures-{version}.dist-info/{name}": body for name, body in info.items()}
    _pack(f"halfmeasures-{version}", files, folder)


def _pack_installed(name: str, folder: Path) -> None:
    """A package of pure Python. Its compiled files and its RECORD have no hash, and stay out."""
    installed = metadata.distribution(name)
    files = {str(each): each.read_binary() for each in installed.files or [] if each.hash}
    _pack(f"{name}-{installed.version}", files, folder)


def _pack(name: str, files: Mapping[str, bytes], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with WheelFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
