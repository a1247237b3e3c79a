"""The verdict on what `lessons.torch_calls.side_effects` noted."""

from collections.abc import Iterable

from halfmeasures.judges.judging import NotYet
from halfmeasures.lessons.seen import Seen


def require_none(calls: Iterable[Seen]) -> None:
    for call in calls:
        for name in call["changed"]:
            raise NotYet(
                "changes-an-argument",
                f"Its result is right, but it changes its argument `{name}`.",
                "The caller still needs that as it was. `/=`, `pop`, `append`, and a method whose "
                "name ends in `_` all work in place.",
            )
        for name in call["settings"]:
            raise NotYet(
                "changes-a-setting",
                f"Its result is right, but it leaves a global setting changed: {name}.",
                "All the code that runs after it is affected. A `with` block puts a setting back.",
            )
