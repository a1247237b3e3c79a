"""Submissions to lesson 00, which needs no framework, for tests to damage."""

import json

from nbformat.v4 import new_code_cell

from halfmeasures.grading import cells
from halfmeasures.lessons.l07_mystery import cases, reference
from known_answers import cell_of, notebook

LIGHT = "00-float16"


def submission(lesson=LIGHT, solved=True, **answers):
    """The learner's copy, with solutions or starters, except for the answers given."""
    nb, master = notebook(lesson), notebook(lesson, "solution")
    for cell in nb.cells:
        if cells.role(cell) == cells.ANSWER:
            name = cells.exercise(cell)
            if name.replace("-", "_") in answers:
                cell.source = f"# exercise: {name}\n{answers[name.replace('-', '_')]}"
            elif solved:
                solution = cell_of(master, cells.ANSWER, name).source
                code = solution.partition("# BEGIN SOLUTION\n")[2].partition("# END SOLUTION")[0]
                cell.source = f"# exercise: {name}\n{code}"
    return nb


def add_cell(nb, source, after):
    """Insert a code cell after the cell with the id `after`."""
    nb.cells.insert([cell.id for cell in nb.cells].index(after) + 1, new_code_cell(source))
    return nb


def as_bytes(nb):
    return json.dumps(nb, ensure_ascii=False, indent=1).encode()


def mystery_with(key, *edits, repaired=True):
    """Lesson 07's answer: the key, and the script's builder after each (old, new) edit."""
    case = cases.draw(key)
    script = case.script(() if repaired else case.faults)
    for old, new in edits:
        assert old in script, old
        script = script.replace(old, new)
    return key, reference.run_script(script)["build_model"]
