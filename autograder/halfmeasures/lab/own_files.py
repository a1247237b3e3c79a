"""Run and import the files that came with a notebook. Only the grader uses this.

They go on past a failing line, as the notebook's cells do. `%run` finds them by name, since the
folders that they were in on the learner's machine are not handed in.
"""

import ast
import json
import re
import sys
from contextlib import suppress
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from halfmeasures.lab.carry_on import past_errors, shell

_SEPARATORS = r"[\s_+\\]+"  # Colab and LMSs change the spaces in a file's name.


def install(folder: Path) -> None:
    """`folder` is the kernel's working folder, which holds the files."""
    stock_run = shell().find_line_magic("run")
    running: set[Path] = set()

    def run(line: str = "") -> Any:
        return stock_run(line, runner=_run_script, file_finder=lambda n: _find(n, line, folder))

    def run_notebook(name: str, **_: object) -> None:
        if (path := Path(name).resolve()) not in running:  # Two may run each other.
            running.add(path)
            try:
                for source in _cells(path):
                    shell().run_cell(source, silent=True)
            finally:
                running.remove(path)

    def finder(path: str) -> FileFinder:
        if not (Path(path).is_dir() and Path(path).resolve().is_relative_to(folder)):
            raise ImportError(path)
        return FileFinder(path, (_Loader, SOURCE_SUFFIXES))

    shell().register_magic_function(run, "line", "run")
    shell().safe_execfile_ipy = run_notebook
    sys.path_hooks.insert(0, finder)
    sys.path_importer_cache.pop(str(folder), None)


def _find(name: str, line: str, folder: Path) -> str:
    """The file that IPython would take; failing that, the one whose name is in the line."""
    for exact in (name, f"{name}.py"):
        if Path(exact).is_file():
            return exact
    files = (each for each in folder.rglob("*") if each.suffix in (".py", ".ipynb"))
    named = {len(found[0]): each for each in sorted(files) if (found := _mention(each, line))}
    if not named:
        raise FileNotFoundError(f"%run found no file {name!r}.")
    return str(named[max(named)])


def _mention(path: Path, line: str) -> re.Match[str] | None:
    stem = _SEPARATORS.join(map(re.escape, re.split(_SEPARATORS, path.stem)))
    return re.search(rf"(?<![\w.-]){stem}({re.escape(path.suffix)})?(?![\w./-])", line, re.I)


def _cells(path: Path) -> list[str]:
    if path.suffix.lower() != ".ipynb":
        return [path.read_text(encoding="utf-8")]
    cells = json.loads(path.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def _compiled(source: Any, name: Any) -> CodeType:
    tree = past_errors(ast.parse(source, name), is_cell=False)
    return compile(tree, name, "exec", dont_inherit=True)


def _run_script(name: str, names: dict[str, Any], *_: object, **__: object) -> None:
    sys.path.insert(0, beside := str(Path(name).resolve().parent))
    try:
        exec(_compiled(Path(name).read_bytes(), name), names)
    finally:
        with suppress(ValueError):
            sys.path.remove(beside)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return _compiled(self.get_data(self.path), self.path)
