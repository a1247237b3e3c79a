"""What the instructor's commands print: short lists, with nothing that a terminal would act on."""

import re
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from halfmeasures.classroom.records.attention import Item
    from halfmeasures.classroom.records.standings import Term

MOST_LINES = 15


def plain(text: object) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text))


def say(text: object) -> None:
    print(plain(text))


def warn(text: str) -> None:
    print(plain(text), file=sys.stderr)


def count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"


def names(every: Sequence[str]) -> str:
    more = len(every) - MOST_LINES
    return ", ".join(every[:MOST_LINES]) + f" and {more} more" * (more > 0)


def section(heading: str, lines: Sequence[object], rest: str, most: int = MOST_LINES) -> None:
    if lines:
        say(f"\n{heading} ({len(lines)}):")
        for line in lines[:most]:
            say(f"  {line}")
        if len(lines) > most:
            say(f"  and {len(lines) - most} more{rest}")


def print_changes(changes: Sequence["Item"], dry_run: bool) -> None:
    """Every grade that replaces another is shown. First grades are cut short."""
    replacing = sum(" -> " in item.text for item in changes)
    heading = "Would change" if dry_run else "Changed"
    section(heading, changes, ".", most=max(MOST_LINES, replacing))
    if not changes:
        say("No grade would change." if dry_run else "No grade changed.")


def print_attention(term: "Term", lessons: Collection[str | None], most: int = MOST_LINES) -> None:
    """For these lessons. Those of other lessons are only counted."""
    from halfmeasures.classroom.records import attention
    from halfmeasures.classroom.records.standings import MISSING

    every = attention.without_a_score(term) + attention.to_check(term)
    here = [item for item in every if item.lesson is None or item.lesson in lessons]
    section("Needs attention", here, ": halfmeasures show", most)
    lines = []
    for lesson in (each for each in term.lessons if each in lessons):
        standings = (each for each in term.standings if each.lesson == lesson)
        if missing := [each.person.label for each in standings if each.status == MISSING]:
            lines.append(f"Nothing handed in for {lesson}: {names(missing)}.")
    if len(every) > len(here):
        lines.append(f"{len(every) - len(here)} more in other lessons: halfmeasures show")
    if review := [item for item in attention.for_review(term) if item.lesson in lessons]:
        lines.append(
            f"{count(len(review), 'note')} for review on the class page. No score depends on them."
        )
    for key, students in attention.shared_keys(term).items():
        lines.append(f"More than one student used the key {key}: {', '.join(students)}.")
    if lines:
        say("\n".join(["", *lines]))
