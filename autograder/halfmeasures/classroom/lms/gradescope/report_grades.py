#!/usr/bin/env python3
"""The `run_autograder` of `--format gradescope-grades`. It never opens the submission.

It runs in Gradescope's container, with the standard library alone, beside a grades.json that has
each student's results by e-mail address.
"""

import json
import os
from pathlib import Path


def main() -> None:
    root = Path(os.environ.get("AUTOGRADER", "/autograder"))
    by_address = json.loads((root / "source" / "grades.json").read_bytes())
    users = json.loads((root / "submission_metadata.json").read_bytes())["users"]
    found = [by_address.get((user.get("email") or "").strip().casefold(), {}) for user in users]
    if len({each.get("score") for each in found}) > 1:
        results = {"output": "Not graded: the members of this group have different grades."}
    elif not any(found):
        results = {"output": "Not graded: your instructor has no grade for this submission."}
    elif any(each != found[0] for each in found):  # One member's comments are not for the others.
        results = {key: value for key, value in found[0].items() if key == "score"}
    else:
        results = found[0]
    (root / "results").mkdir(exist_ok=True)
    (root / "results" / "results.json").write_text(json.dumps({**results, "output_format": "text"}))


if __name__ == "__main__":
    main()
