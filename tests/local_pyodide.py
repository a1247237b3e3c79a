"""What Pyodide's CDN would serve to lesson 00, gathered from npm and PyPI.

Pyodide itself and its packages of pure Python are the CDN's versions. NumPy is PyPI's WebAssembly
build. Matplotlib has none there, so an empty package stands in for it, and no figure is drawn.
"""

import hashlib
import json
import subprocess
import sys
import tarfile

from jupyterlite_pyodide_kernel.constants import PYODIDE_PYTHON_VERSION, PYODIDE_VERSION
from packaging.utils import canonicalize_name, parse_wheel_filename
from wheel.wheelfile import WheelFile

NUMPY = "numpy==2.6.0"
FOR_THE_KERNEL = ("micropip", "ipython", "jedi")


def gather(cache):
    """The folder to serve. It is made once, under `cache`."""
    folder = cache / PYODIDE_VERSION / "package"
    if (done := folder / "complete").exists():
        return folder
    folder.parent.mkdir(exist_ok=True)
    subprocess.run(
        ["npm", "pack", "--silent", f"pyodide@{PYODIDE_VERSION}"], cwd=folder.parent, check=True
    )
    with tarfile.open(folder.parent / f"pyodide-{PYODIDE_VERSION}.tgz") as archive:
        archive.extractall(folder.parent, filter="data")
    lock = json.loads((folder / "pyodide-lock.json").read_text())
    packages = lock["packages"]

    def with_requirements(name):
        package = packages[canonicalize_name(name)]
        yield f"{name}=={package['version']}"
        for each in package["depends"]:
            yield from with_requirements(each)

    pins = {pin for name in FOR_THE_KERNEL for pin in with_requirements(name)}
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    download += ["--python-version", PYODIDE_PYTHON_VERSION]
    download += ["--platform", f"pyemscripten_{lock['info']['abi_version']}_wasm32"]
    subprocess.run([*download, NUMPY, *pins], check=True)
    packages["matplotlib"]["depends"] = []
    _write_stand_in("matplotlib", packages["matplotlib"]["version"], folder)
    for wheel in folder.glob("*.whl"):
        name, version, *_ = parse_wheel_filename(wheel.name)
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        packages[name].update(file_name=wheel.name, version=str(version), sha256=digest)
    (folder / "pyodide-lock.json").write_text(json.dumps(lock))
    done.touch()
    return folder


def _write_stand_in(name, version, folder):
    with WheelFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", "")
        fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{wheel.dist_info_path}/METADATA", fields)
