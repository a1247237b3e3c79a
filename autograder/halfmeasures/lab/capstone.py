"""`lab.mystery`: write a learner's own broken script into their notebook."""

import ast
import secrets
import sys

from halfmeasures.lab.output import in_kernel, show
from halfmeasures.lab.session import SESSION


def mystery(key: str | int = "") -> None:
    """Write the script for `key` into this cell, or below it if the cell holds other work.

    With no key a new case is drawn; under a grader, the one that follows from the seed.
    """
    from halfmeasures.lessons.l07_mystery import cases, reference

    if isinstance(key, str) and not key.strip():
        key = cases.key_for_seed(SESSION.seed) if SESSION.grading else secrets.token_hex(3)
    case = cases.draw(key)
    SESSION.key, script = case.key, case.script(case.faults)
    # So that the cells below run at once. A stray call never displaces a learner's repair.
    names = sys._getframe(1).f_globals
    if not {"KEY", "build_model"} & names.keys():
        reference.run_script(script, names)

    if not in_kernel() or SESSION.grading or "google.colab" in sys.modules:
        # These cannot be relied on to edit a cell.
        words = (
            f"The script for the key {case.key!r}. Copy it over the exercise's cell, and run it."
        )
        show(f"{words}\n\n{script}", markdown=f"{words}\n\n```python\n{script}```")
        return
    shell = sys.modules["IPython"].get_ipython()
    shell.set_next_input(script, replace=_is_one_call(shell.history_manager.input_hist_parsed[-1]))
    print(f"Your script for the key {case.key!r} is written. Run its cell, and after each edit.")


def _is_one_call(source: str) -> bool:
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return False
    return len(statements) == 1 and ast.unparse(statements[0]).startswith("lab.mystery(")
