"""The modules and notebooks that were handed in beside a notebook."""

import json
from contextlib import suppress

from nbformat.v4 import new_code_cell, new_notebook

from halfmeasures.grading.parsed import without_installs
from halfmeasures.grading.reading import MAX_SOURCE, Refused, read_cells


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def code_in(name: str, content: bytes) -> list[str]:
    """A notebook's code cells, or a module's text. Any other file has none."""
    if is_notebook(name):
        with suppress(Refused):
            return [cell.source for cell in read_cells(content) if cell.is_code]
    return [content[:MAX_SOURCE].decode(errors="replace")] if name.endswith(".py") else []


def for_the_kernel(name: str, content: bytes) -> bytes:
    """A notebook, however it was saved, becomes just its code, less any install commands."""
    if not is_notebook(name):
        return content
    cells = [new_code_cell(without_installs(code)) for code in code_in(name, content)]
    return json.dumps(new_notebook(cells=cells)).encode()
