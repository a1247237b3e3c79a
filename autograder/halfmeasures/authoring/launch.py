"""What lets a notebook start anywhere: its first cell, and the Colab and Binder badges."""

import re
import tomllib
from pathlib import Path
from urllib.parse import quote, urlsplit

from halfmeasures.errors import HalfMeasuresError

_ADDRESS = re.compile(r"(https|file)://[A-Za-z0-9._~:/+%-]+")
_SETTING = re.compile(r'^repository = ".*"$', re.M)
_PACKAGE = re.compile(r'^PACKAGE = "git\+(.*?)"', re.M)
_IMAGES = {
    "Binder": "https://mybinder.org/badge_logo.svg",
    "Colab": "https://colab.research.google.com/assets/colab-badge.svg",
}
_BADGES = re.compile(r"(<!-- badges -->\n).*?(<!-- /badges -->)", re.S)

_INSTALL = """\
# @title Run this first. It installs Half Measures where that is missing, as on Colab.
PACKAGE = "{package}"  # a wheel's path or a git URL; a wheel uploaded to this folder is used first


def set_up():
    import glob, os, re, shutil, subprocess, sys, tempfile
    from importlib import invalidate_caches, metadata, util

    def install(*what):
        # Pinning what is here keeps pip from changing it, so no restart is needed.
        here = {{package.name for package in metadata.distributions()}}
        kept = here & {{"numpy", "tensorflow", "keras", "ml_dtypes", "matplotlib"}}
        pins = [f"{{name}}=={{metadata.version(name)}}" for name in kept]
        command = [sys.executable, "-m", "pip", "install", "--quiet", *what, *pins]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"pip could not install {{what[-1]}}:\\n{{done.stderr[-1500:]}}")
        invalidate_caches()

    if not util.find_spec("halfmeasures"):
        # A second upload is named "... (1).whl", which pip would refuse.
        wheels = sorted(glob.glob("halfmeasures-*.whl"), key=os.path.getmtime)
        source = re.sub(r" ?\\(\\d+\\)", "", wheels[-1]) if wheels else PACKAGE.strip()
        if wheels and source != wheels[-1]:
            source = shutil.copy(wheels[-1], os.path.join(tempfile.mkdtemp(), source))
        if "://" in source and not source.startswith("git+") and not source.endswith(".whl"):
            source = "git+" + source
        # A bare name is refused: on a package index it could be a stranger's.
        if not source.startswith("git+") and not source.endswith(".whl"):
            raise RuntimeError(
                "Half Measures is not installed. Upload its wheel to this folder, or set PACKAGE "
                "at the top of this cell to a wheel or a git URL. Then run the cell again."
            )
        install(source)
{framework}

set_up()"""


def install_cell(repository: str, for_the_framework: str = "") -> str:
    """The source of a notebook's first cell."""
    package = f"git+{repository}" if repository else ""
    return _INSTALL.format(package=package, framework=for_the_framework)


def repository_in(install_cell: str) -> str:
    """The address that a notebook was built with. A wheel has no other record of it."""
    found = _PACKAGE.search(install_cell)
    return valid_repository(found[1]) if found else ""


def addresses(repository: str, notebook: str, binder_opens: str | None = None) -> dict[str, str]:
    """Where Binder and Colab open `notebook`, a path in the repository. Colab reads GitHub only."""
    address = urlsplit(repository)
    if address.scheme != "https":
        return {}
    on_github = address.hostname == "github.com"
    name = address.path.strip("/").removesuffix(".git")
    spec = f"gh/{name}" if on_github else f"git/{quote(repository, safe='')}"
    opens = quote(f"lab/tree/{binder_opens or notebook}", safe="")
    found = {"Binder": f"https://mybinder.org/v2/{spec}/HEAD?urlpath={opens}"}
    if on_github:
        found["Colab"] = f"https://colab.research.google.com/github/{name}/blob/main/{notebook}"
    return found


def badges(repository: str, notebook: str, binder_opens: str | None = None) -> str:
    """Those addresses as one line of Markdown."""
    found = addresses(repository, notebook, binder_opens)
    return " ".join(f"[![Open in {name}]({_IMAGES[name]})]({url})" for name, url in found.items())


def without_badges(title_cell: str) -> str:
    return title_cell.partition("\n\n[![Open in ")[0]


def valid_repository(address: str) -> str:
    """An address that is safe to write into code and Markdown. An empty one clears the setting."""
    address = address.strip().rstrip("/")
    if address and not (_ADDRESS.fullmatch(address) and urlsplit(address).path.strip("/")):
        raise HalfMeasuresError(
            f"{address!r} is not a repository's address. Give its https:// (or file://) URL, "
            "with no user name, password or query."
        )
    return address


def read_repository(root: Path) -> str:
    """The one setting that holds the address: `[tool.halfmeasures] repository`."""
    settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    return valid_repository(settings["tool"]["halfmeasures"]["repository"])


def with_repository(pyproject: str, repository: str) -> str:
    return _SETTING.sub(f'repository = "{repository}"', pyproject)


def with_badges(readme: str, links: str) -> str:
    return _BADGES.sub(lambda m: m[1] + (f"{links}\n" if links else "") + m[2], readme)
