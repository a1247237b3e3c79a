"""The check of `name-faults`."""

import numpy as np

from halfmeasures.judges.examiner import Twin
from halfmeasures.judges.judging import NotYet, WrongGuess, attempt
from halfmeasures.judges.l07_mystery import cases, parts
from halfmeasures.lessons.seen import Seen

CAUSES = sorted({fault.cause for fault in parts.PART_OF})


def inputs(rng: np.random.Generator, key: str, twin: Twin) -> dict[str, cases.Case]:
    return {"withheld": cases.draw(key)}


def judge(inputs: dict[str, cases.Case], seen: Seen) -> str:
    case = inputs["withheld"]
    with attempt("Reading faults as (cause, place) pairs,", turn="not-pairs"):
        named = {(_plain(cause), _plain(place)) for cause, place in seen["result"]}
    if unknown := sorted({cause for cause, _ in named} - set(CAUSES)):
        raise NotYet("unknown-cause", f"{unknown[0]!r} is not one of: {', '.join(CAUSES)}.")
    if len(named) != len(case.faults):
        raise NotYet("not-two", f"The script had two faults, and you named {len(named)}.")
    causes = sum(fault.cause in dict(named) for fault in case.faults)
    right = sum(any((f.cause, place) in named for place in case.places[f]) for f in case.faults)
    if causes < len(case.faults):
        raise WrongGuess(
            frozenset(named),
            "wrong-cause",
            f"{causes} of your 2 causes {'is' if causes == 1 else 'are'} right.",
            "Name what went wrong first, and not the symptom that it led to.",
        )
    if right < len(case.faults):
        raise WrongGuess(
            frozenset(named),
            "wrong-place",
            f"Both causes are right, and {right} of the 2 places.",
            'A place is the name of the layer where the fault starts, or "loss", or "optimizer".',
        )
    return "Both causes and both places are right."


def _plain(name: str) -> str:
    return "-".join(name.replace("_", " ").split())


def worked(key: str) -> str:
    case = cases.draw(key)
    return f"faults = {[(fault.cause, case.places[fault][0]) for fault in case.faults]}"
