"""Make an executed notebook safe to open.

formgrader shows a notebook's HTML and scripts as they are, on a page that commands the instructor's
Jupyter server. So a learner's Markdown becomes literal text, and outputs keep only text and PNG.
"""

import re

from nbformat import NotebookNode

from halfmeasures.grading import cells

_BASE64 = re.compile(r"[A-Za-z0-9+/=\n]*")
_CONTROL = re.compile(r"[\0\ud800-\udfff]")


def defuse(notebook: NotebookNode) -> None:
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and cells.role(cell) == cells.ADDED:
            # As code, it is escaped by every viewer, whatever its Markdown dialect.
            cell.source = "\n".join(f"# {line}" for line in cell.source.splitlines())
            cell.update(cell_type="code", outputs=[], execution_count=None)
        for output in cell.get("outputs", []):
            if "data" in output:
                text, picture = output.data.get("text/plain", ""), output.data.get("image/png")
                output.data, output.metadata = {"text/plain": _plain(text)}, {}
                if isinstance(picture, str) and _BASE64.fullmatch(picture):
                    output.data["image/png"] = picture
            if output.output_type == "stream":
                output.name = "stderr" if output.name == "stderr" else "stdout"
                output.text = _plain(output.text)
            if output.output_type == "error":
                output.ename, output.evalue = _plain(output.ename), _plain(output.evalue)
                output.traceback = [_plain(line) for line in output.traceback]


def _plain(text: str | list[str]) -> str:
    return _CONTROL.sub("\ufffd", "".join(text))
