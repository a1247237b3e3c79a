"""The files that were handed in beside a notebook, and that its code names."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import naming, sources
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.grading.own_files import code_in, is_notebook
from halfmeasures.grading.reading import Refused, read_cells
from halfmeasures.grading.recognise import traces_of_lessons

MAX_FILES = 100
MAX_TOTAL_BYTES = 20 * 2**20

_RUN = re.compile(r"(?:%|^)run[ \t](.{1,300})", re.M)


def modules_beside(notebook: Source, others: Mapping[tuple[str, ...], Source]) -> dict[str, Source]:
    """In a folder that is not one student's own, only modules and notebooks that it runs.

    A roster may lie there too, or another student's lesson.
    """
    try:
        content = notebook.read()
    except Refused:
        return {}
    suffixes = (".py", ".ipynb") if b"%run" in content else (".py",)
    if not notebook.zips:
        near = (path for each in suffixes for path in Path(notebook.path).parent.glob(f"*{each}"))
        files = (path for path in sorted(near) if path.is_file() and not path.is_symlink())
        found = [next(sources.walk(path, lambda _: True)) for path in files]
    else:
        found = [each for parts, each in others.items() if parts[:-1] == notebook.parts[:-1]]
    beside = {each.parts[-1]: each for each in found if each.parts[-1].endswith(suffixes)}
    modules = {name: each for name, each in beside.items() if not is_notebook(name)}
    if len(modules) < len(beside):
        with suppress(Refused):
            modules |= {n: e for n, e in named_by(content, beside).items() if not _is_a_lesson(e)}
    return modules


def _is_a_lesson(source: Source) -> bool:
    with suppress(Refused):
        return any(traces_of_lessons(read_cells(source.read())).values())
    return False


def with_original_names(files: Mapping[str, Source]) -> dict[str, Source]:
    """Canvas renames a file that is sent again: `mine.py` becomes `mine-1.py`."""
    found = dict(files)
    for name, source in files.items():
        path = PurePosixPath(name)
        if stem := naming.without_copy_marks(path.stem):
            found[path.with_stem(stem).as_posix()] = source
    return found


def named_by(notebook: bytes, offered: Mapping[str, Source]) -> dict[str, Source]:
    """Those that the notebook's code mentions, or that such a file's code does in turn."""
    left = {name: each for name, each in offered.items() if name not in paths.EXCHANGE_FILES}
    texts = (
        ["\n".join(cell.source for cell in read_cells(notebook) if cell.is_code)] if left else []
    )
    found: dict[str, Source] = {}
    room = MAX_TOTAL_BYTES
    while texts:
        text = texts.pop()
        mentioned = set(re.findall(r"[\w.-]+", text))
        importing = (line for line in text.splitlines() if "import" in line)
        imported = {word for line in importing for word in re.findall(r"\w+", line)}
        run = _words(" ".join(_RUN.findall(text)[:MAX_FILES]))
        for name in [name for name in left if _is_named(name, mentioned, imported, run)]:
            with suppress(Refused):
                content = (source := left.pop(name)).read(room + 1)
                if len(content) <= room and len(found) < MAX_FILES:
                    found[name], room = source, room - len(content)
                    texts.append("\n".join(code_in(name, content)))
    return found


def _is_named(name: str, mentioned: set[str], imported: set[str], run: str) -> bool:
    path = PurePosixPath(name)
    is_imported = path.suffix == ".py" and path.parts[0].removesuffix(".py") in imported
    is_run = path.suffix in (".py", ".ipynb") and _words(path.stem) in run
    return is_imported or is_run or path.name.rpartition(" ")[2] in mentioned


def _words(text: str) -> str:
    """Colab and LMSs change the spaces in a file's name, and `%run` may have them quoted."""
    return re.sub(r"[\W_]+", " ", f" {text.casefold()} ")
