"""The site's pages other than the lessons, and the navigation between them all."""

import re
import shutil
from pathlib import Path

from halfmeasures import resources
from halfmeasures.files import write_atomically
from halfmeasures.lab import overview
from halfmeasures.lab.progress import Progress
from halfmeasures.lessons import all_lessons
from halfmeasures.website import lite

REFERENCE = "Reference"
NAVIGATION = {
    "For learners": ["docs/learner", "lessons/index", "docs/reference"],
    "For engineers": ["docs/diagnose", "docs/watch", "docs/symptoms"],
    "For instructors": [
        "docs/instructor", "docs/course-file", "docs/lms", "docs/record", "docs/grading",
        "docs/isolation",
    ],
    REFERENCE: ["docs/commands", "docs/platforms", "docs/figures", "CHANGELOG", "data/README"],
    "For contributors": ["docs/architecture", "docs/writing-a-lesson"],
}  # fmt: skip
"""The sidebar. A page of docs/ that is not listed here goes under Reference."""

_FIRST_PAGE = Path(__file__).with_name("first_page.md")
_WITH_NO_INSTALL = lite.buttons(
    f"[Read lesson 00](/lessons/{lite.LESSON}.ipynb)", "[See every lesson](/lessons/index.md)"
)
_TO_A_LESSON = re.compile(r"\]\((?:\.\./)?(?:notebooks/)?(\d\d-[\w-]+)/\1\.ipynb")
_TO_THE_MAP = re.compile(r"\]\(\.\./(?:notebooks/)?welcome\.ipynb")


def with_lesson_links(markdown: str) -> str:
    """A link to a notebook becomes a link to its page."""
    markdown = _TO_A_LESSON.sub(r"](/lessons/\1.ipynb", markdown)
    return _TO_THE_MAP.sub("](/lessons/index.md", markdown)


def write(repository: str, source: Path) -> None:
    """Lay the manual out as it is in a checkout, so that its links need no change."""
    root = resources.course_root()
    shutil.copytree(root / "docs", source / "docs")
    (source / "data").mkdir()
    for name in ("CHANGELOG.md", "LICENSE", "data/README.md"):
        shutil.copyfile(root / name, source / name)
    pages = sorted(source.rglob("*.md"))
    for page in pages:
        text = with_lesson_links(page.read_text(encoding="utf-8"))
        if page == source / "docs/learner.md":  # It begins with the install, which can wait here.
            text = text.replace("\n", f"\n\n{_WITH_NO_INSTALL}\n", 1)
        page.write_text(text.replace("REPOSITORY_URL", repository or "REPOSITORY_URL"), "utf-8")

    found = [page.relative_to(source).with_suffix("").as_posix() for page in pages]
    unlisted = [name for name in found if not any(name in part for part in NAVIGATION.values())]
    parts = NAVIGATION | {REFERENCE: NAVIGATION[REFERENCE] + unlisted}
    sidebar = "".join(_toctree(names, f":caption: {title}") for title, names in parts.items())
    write_atomically(source / "index.md", _FIRST_PAGE.read_text(encoding="utf-8") + sidebar)
    write_atomically(source / "lessons/index.md", with_lesson_links(_course_map()))


def _course_map() -> str:
    parts = [
        "# The lessons",
        "Each lesson shows a failure, finds its cause, and gives you the broken code to fix. You "
        "can read them all here. [Take the course](/docs/learner.md) says how to run them.",
    ]
    for title, advice, rows in overview.sections(Progress()):
        listed = [
            f"- {overview.link(row.lesson)} {row.lesson.summary}. *{row.lesson.minutes} minutes.*"
            for row in rows
        ]
        parts += [f"## {title}", advice, "\n".join(["{.lessons}", *listed])]
    return "\n\n".join([*parts, _toctree([lesson.id for lesson in all_lessons()])])


def _toctree(names: list[str], option: str = "") -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", option, "", *names, "```", ""])
