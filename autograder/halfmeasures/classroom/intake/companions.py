"""The files that were handed in beside a notebook, and that its code names."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import naming, sources
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.grading.reading import MAX_SOURCE, Refused, read_cells

MAX_FILES = 100
MAX_TOTAL_BYTES = 20 * 2**20


def modules_beside(notebook: Source, others: Mapping[tuple[str, ...], Source]) -> dict[str, Source]:
    """In a folder that is not one student's own, only modules: a roster may lie there too."""
    if not notebook.zips:
        modules = sorted(Path(notebook.path).parent.glob("*.py"))
        found = [
            next(sources.walk(each, lambda _: True)) for each in modules if not each.is_symlink()
        ]
    else:
        found = [each for parts, each in others.items() if parts[:-1] == notebook.parts[:-1]]
    return {each.parts[-1]: each for each in found if each.parts[-1].endswith(".py")}


def with_original_names(files: Mapping[str, Source]) -> dict[str, Source]:
    """Canvas renames a file that is sent again: `mine.py` becomes `mine-1.py`."""
    found = dict(files)
    for name, source in files.items():
        path = PurePosixPath(name)
        if stem := naming.without_copy_marks(path.stem):
            found[path.with_stem(stem).as_posix()] = source
    return found


def named_by(notebook: bytes, offered: Mapping[str, Source]) -> dict[str, Source]:
    """Those that the notebook's code mentions, or that such a module's code does in turn."""
    left = {name: each for name, each in offered.items() if name not in paths.EXCHANGE_FILES}
    texts = (
        ["\n".join(cell.source for cell in read_cells(notebook) if cell.is_code)] if left else []
    )
    found: dict[str, Source] = {}
    room = MAX_TOTAL_BYTES
    while texts:
        text = texts.pop()
        mentioned = set(re.findall(r"[\w.-]+", text))
        importing = (line for line in text.splitlines() if "import" in line or "%run" in line)
        imported = {word for line in importing for word in re.findall(r"\w+", line)}
        for name in [name for name in left if _is_named(name, mentioned, imported)]:
            with suppress(Refused):
                content = (source := left.pop(name)).read(room + 1)
                if len(content) <= room and len(found) < MAX_FILES:
                    found[name], room = source, room - len(content)
                    texts += [content[:MAX_SOURCE].decode(errors="replace")] * name.endswith(".py")
    return found


def _is_named(name: str, mentioned: set[str], imported: set[str]) -> bool:
    path = PurePosixPath(name)
    is_imported = path.suffix == ".py" and path.parts[0].removesuffix(".py") in imported
    return is_imported or path.name.rpartition(" ")[2] in mentioned
