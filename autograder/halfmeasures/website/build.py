"""Build the site in a scratch folder, and deliver it only once it is whole."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from halfmeasures.authoring import launch
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import Lesson, all_lessons
from halfmeasures.website import contents, destination, lesson_page, lite, outputs

OnProgress = Callable[[str, float], None]


def build_site(
    out: Path, to_run: Sequence[Lesson], on_progress: OnProgress = lambda *_: None
) -> None:
    """Every lesson gets a page, and those in `to_run` get their outputs."""
    destination.require_usable(out)
    repository = launch.repository_in(outputs.starter(all_lessons()[0]).cells[0].source)

    def advance(step: str, done: int, share: float = 0) -> None:
        on_progress(step, (done + share) / (len(to_run) + 2))

    shown = {
        lesson.id: outputs.run(lesson, partial(advance, lesson.id, done))
        for done, lesson in enumerate(to_run)
    }
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        source, built = scratch / "source", scratch / "html"
        advance("pages", len(to_run))
        contents.write(repository, source)
        for lesson in all_lessons():
            lesson_page.write(lesson, shown.get(lesson.id), repository, source / "lessons")
        render(source, built)
        advance("JupyterLite", len(to_run) + 1)
        lite.build(scratch / "lite", built)
        destination.deliver(built, out)


def render(source: Path, built: Path) -> None:
    """Run Sphinx. Any warning is an error, such as that for a link to no page or no heading."""
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--no-color"]
    command += ["--conf-dir", str(Path(__file__).parent)]
    command += ["--doctree-dir", str(built.with_name("doctrees")), str(source), str(built)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        problems = done.stderr.replace(f"{source}/", "").strip()
        raise HalfMeasuresError(f"The site was not built. Sphinx reports:\n{problems}")
