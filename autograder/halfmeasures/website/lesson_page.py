"""Turn a lesson's starter and its outputs into the notebook that myst-nb renders."""

import base64
import itertools
import json
import struct
from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from halfmeasures import resources
from halfmeasures.authoring import launch
from halfmeasures.errors import wrapped
from halfmeasures.files import write_atomically
from halfmeasures.grading import cells
from halfmeasures.lessons import Lesson
from halfmeasures.website import contents, lite, outputs
from halfmeasures.website.outputs import Shown

_NOT_RUN = """\
```{note}
This copy of the site was built without running this lesson, so the page has no outputs or figures.
```"""
_HOW_TO_READ = "{.about}\nThis page shows a run on a CPU, with the exercises still broken."
_FOLDED = """\
<details class="set-up"><summary>{}</summary>

```python
{}
```

</details>"""
_SOLVED = "What this shows once the checks above pass"
_WITHHELD = "What this shows would point at a fault, so it is left out. Run it on your own case."
_SCRIPT = (
    f'The cell becomes a script. This one is for "{outputs.EXAMPLE_KEY}", and yours will differ:'
)


def write(lesson: Lesson, shown: Mapping[str, Shown] | None, repository: str, folder: Path) -> None:
    """Write its page, figures and download into `folder`. `shown` is None if it was not run."""
    starter = outputs.starter(lesson)
    title, *rest = [cell for cell in starter.cells if cells.role(cell) != cells.INSTALL]
    heading, _, opening = launch.without_badges(title.source).partition("\n")
    parts = [heading, _buttons(lesson, repository), _HOW_TO_READ if shown else _NOT_RUN, opening]
    page = [new_markdown_cell(contents.with_lesson_links("\n\n".join(parts)))]
    set_up = list(itertools.takewhile(lambda cell: cells.role(cell) in cells.OPENING, rest))
    source = "\n\n".join(cell.source for cell in set_up)
    page.append(new_markdown_cell(_FOLDED.format("Set-up and imports", source)))
    for cell in rest[len(set_up) :]:
        if cell.cell_type == "markdown":
            page.append(new_markdown_cell(contents.with_lesson_links(cell.source)))
            continue
        if cell.metadata.get("cellView") == "form":  # A guard, which is silent.
            continue
        made = new_code_cell(cell.source.rstrip(), metadata={"tags": [cells.role(cell)]})
        if shown and outputs.points_at_a_fault(lesson, cell):
            made.outputs = [_label(_WITHHELD)]
        elif shown:
            _fill(made, shown[cell.id], folder / "figures" / f"{lesson.id}-{len(page)}")
        page.append(made)
    metadata = {"kernelspec": starter.metadata.kernelspec, "language_info": {"name": "python"}}
    notebook = new_notebook(cells=page, metadata=metadata)
    write_atomically(folder / f"{lesson.id}.ipynb", nbformat.writes(notebook), durable=False)
    download = resources.starter_notebook(lesson.id)
    write_atomically(folder / "starters" / download.name, download.read_bytes(), durable=False)


def _buttons(lesson: Lesson, repository: str) -> str:
    path = f"{lesson.id}/{lesson.id}.ipynb"
    hosts = launch.addresses(repository, f"notebooks/{path}", f"course/{path}")
    links = [f"[Open in {name}]({address})" for name, address in hosts.items()]
    links += [
        "[Run it on your computer](/docs/learner.md)",
        f"{{download}}`Download the notebook <starters/{lesson.id}.ipynb>`",
    ]
    return lite.buttons(*links) if lesson.id == lite.LESSON else f"{{.buttons}}\n{' '.join(links)}"


def _fill(cell: NotebookNode, shown: Shown, figure_stem: Path) -> None:
    """Keep text and figures. The rest is noise on stderr, or HTML that only JupyterLab needs."""
    for number, output in enumerate(shown.outputs):
        data = output.get("data", {})
        if output.output_type == "error":  # A check's "not yet".
            cell.metadata.tags.append("not-yet")
            _add_text(cell, wrapped(output.evalue))
        elif output.get("name") == "stdout":
            _add_text(cell, output.text)
        elif "image/png" in data:
            path = figure_stem.with_name(f"{figure_stem.name}-{number}.png")
            cell.outputs.append(_figure(output, path))
        elif "text/markdown" in data and "lab.mystery(" in cell.source:
            script = data["text/markdown"].partition("\n\n")[2]
            cell.outputs += [_label(_SCRIPT), _markdown(script)]
        elif "text/markdown" in data:
            cell.outputs.append(_markdown(data["text/markdown"]))
        elif "text/plain" in data:
            _add_text(cell, data["text/plain"] + "\n")
    if shown.is_solved and cell.outputs:
        cell.metadata.tags += ["solved", "hide-output"]  # It may hint at the answer.
        cell.metadata.mystnb = {"code_prompt_show": _SOLVED, "code_prompt_hide": _SOLVED}


def _add_text(cell: NotebookNode, text: str) -> None:
    if cell.outputs and cell.outputs[-1].output_type == "stream":
        cell.outputs[-1].text += text
    else:
        cell.outputs.append(new_output("stream", text=text))


def _figure(output: NotebookNode, path: Path) -> NotebookNode:
    """myst-nb would drop its description. Given a width, Sphinx links it to its full size."""
    png = base64.b64decode(output.data["image/png"])
    write_atomically(path, png, durable=False)
    (width,) = struct.unpack_from(">I", png, 16)
    alt = json.dumps(output.metadata["image/png"]["alt"], ensure_ascii=False)
    return _markdown(f"```{{image}} figures/{path.name}\n:alt: {alt}\n:width: {width}px\n```")


def _label(text: str) -> NotebookNode:
    return _markdown(f"{{.output-label}}\n{text}")


def _markdown(text: str) -> NotebookNode:
    return new_output("display_data", {"text/markdown": text})
