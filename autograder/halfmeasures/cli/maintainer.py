"""`verify`, `prove`, `build` and `site`."""

import argparse
import shlex
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from halfmeasures.cli import common
from halfmeasures.errors import HalfMeasuresError, how_to_install

if TYPE_CHECKING:
    from halfmeasures.authoring.verify import Proof
    from halfmeasures.lessons import Lesson

# `site` needs these only after minutes of running lessons, so it asks for them first.
_SITE_MODULES = (
    "myst_nb", "sphinx_book_theme", "sphinx_copybutton", "latex2mathml",
    "jupyterlite_pyodide_kernel",
)  # fmt: skip


def register(commands: common.Commands) -> None:
    verify = commands.add_parser(
        "verify",
        help="run and score the lessons; prove they converge",
        description="Run every cell of each lesson's starter and solution. It succeeds only if "
        "every starter scores 0, every solution scores in full and converges, and no other cell "
        "fails or writes to stderr. With no LESSON, those whose framework is not installed are "
        "named and skipped.",
    )
    verify.add_argument("lessons", nargs="*", metavar="LESSON", help="id or number (default all)")
    common.add_run_options(verify, out="results")
    verify.set_defaults(run=_verify)

    prove = commands.add_parser(
        "prove",
        help="run the course on a GPU, and write one report",
        description="Run the PyTorch lessons, watch and find_fix on a GPU, and try what they "
        "assume of CUDA. Each part has a process of its own and at most 5 minutes. A part that "
        "this machine cannot try is listed as 'not run', and is no pass. The report may hold "
        "tracebacks, with paths of your machine.",
    )
    prove.add_argument("--all", action="store_true", help="the core track's lessons too")
    prove.add_argument(
        "--report", type=Path, default=Path("gpu-report.json"), help="(default gpu-report.json)"
    )
    prove.set_defaults(run=_prove)

    build = commands.add_parser("build", help="regenerate the notebooks from their sources")
    build.add_argument("lessons", nargs="*", metavar="LESSON", help="id or number (default all)")
    build.add_argument("--check", action="store_true", help="write nothing; fail if any is stale")
    build.add_argument(
        "--repository",
        metavar="URL",
        help="your fork's address, for the Colab and Binder badges; an empty one clears it; "
        "name no lesson with it",
    )
    build.set_defaults(run=_build)

    site = commands.add_parser(
        "site",
        help="build the course's web site",
        description="Build a static site with every lesson, the manual and a search. It runs the "
        "lessons on the CPU, for their outputs. A lesson that is not named, or whose framework is "
        "not installed, gets its page without outputs. A broken link fails the build.",
    )
    site.add_argument("lessons", nargs="*", metavar="LESSON", help="id or number (default all)")
    site.add_argument(
        "--out",
        type=Path,
        default=Path("site"),
        metavar="DIR",
        help="a new or empty folder, or an earlier site (default site)",
    )
    site.set_defaults(run=_site)


def _lessons_to_run(
    names: list[str], with_own_kernel: Collection[str] = ()
) -> tuple[list["Lesson"], list["Lesson"]]:
    """Those that can run, and those that lack their framework. Naming one of those is an error."""
    from halfmeasures.lessons import all_lessons, find_lesson

    ids = dict.fromkeys(find_lesson(name).id for name in names)
    wanted = [find_lesson(name) for name in ids] or all_lessons()
    # A lesson with a kernel of its own runs on that kernel's packages.
    absent = [x for x in wanted if x.id not in with_own_kernel and not x.adapter.is_installed()]
    if ids and absent:
        raise HalfMeasuresError(f"{absent[0].id}: {absent[0].adapter.missing}")
    return [x for x in wanted if x not in absent], absent


def _verify(arguments: argparse.Namespace) -> int:
    settings = common.run_settings(arguments)
    lessons, absent = _lessons_to_run(arguments.lessons, settings.kernels)
    skipped = [lesson.id for lesson in absent]
    from halfmeasures.authoring.verify import gpu_speed, verify_lesson, write_report

    proofs: list[Proof] = []
    write_report(arguments.out, proofs)  # An earlier report must not outlive an interrupted run.
    with common.progress_bar() as bar:
        task = bar.add_task("", total=len(lessons))

        def advance(copy: str, share: float) -> None:
            done = len(proofs) + (share + (copy == "starter")) / 2
            bar.update(task, description=f"{lessons[len(proofs)].id} {copy}", completed=done)

        for lesson in lessons:
            proofs.append(verify_lesson(lesson, settings, arguments.out, advance))
    report = write_report(arguments.out, proofs, skipped=skipped)
    _print_proofs(proofs)
    _print_skipped(absent)
    if speed := gpu_speed(proofs):
        write_report(arguments.out, proofs, speed, skipped)
        _print_speed(speed)
    print(f"Report and executed notebooks: {report}")
    return int(any(proof.problems for proof in proofs))


def _print_proofs(proofs: list["Proof"]) -> None:
    table = common.table(
        "lesson", "device", "starter", "solution", "format", "narrow", "float32", "time", ""
    )

    def shown(value: float | None, spec: str, unit: str = "") -> str:
        return "-" if value is None else format(value, spec) + unit

    for proof in proofs:
        run = proof.convergence or {}
        table.add_row(
            proof.lesson,
            proof.device or "-",
            shown(proof.starter_score, "g"),
            shown(proof.solution_score, "g", f"/{proof.max_score:g}"),
            run.get("format", "-"),
            shown(run.get("float16"), ".3f"),
            shown(run.get("float32"), ".3f"),
            shown(proof.seconds, ".0f", " s"),
            "FAILED" if proof.problems else "ok",
        )
    common.console().print(table)
    metrics: dict[str, list[str]] = {}
    for proof in proofs:
        if proof.convergence:
            metrics.setdefault(proof.convergence["metric"], []).append(proof.lesson[:2])
    if metrics:
        names = "; ".join(f"{name} ({', '.join(ids)})" for name, ids in metrics.items())
        print(f"The narrow and float32 columns: {names}.")
    for proof in proofs:
        no_gpu = proof.why_not_gpu and f"The GPU was not used. {proof.why_not_gpu}"
        emulated = (proof.convergence or {}).get("emulated")
        for line in filter(None, [no_gpu, emulated, *proof.problems]):
            print(f"{proof.lesson}: {line}")


def _print_skipped(lessons: list["Lesson"]) -> None:
    from halfmeasures.lessons.tracks import extras_for

    for adapter in dict.fromkeys(lesson.adapter for lesson in lessons):
        own = [lesson for lesson in lessons if lesson.adapter is adapter]
        print(
            f"Skipped, since {adapter.title} is not installed: {', '.join(x.id for x in own)}. "
            + how_to_install(extras_for(own), "python3 run.py verify")
        )


def _print_speed(speed: dict[str, Any]) -> None:
    if "error" in speed:
        print(speed["error"])
        return
    print(
        "{layers} dense layers of {width}, at batch size {batch_size}:".format(**speed["workload"])
    )
    for dtype in ("float32", "float16"):
        print(
            "  {dtype} on {device}: {step_ms} ms a step, {peak_memory_mb} MB".format(**speed[dtype])
        )


def _prove(arguments: argparse.Namespace) -> int:
    from halfmeasures.authoring.gpu import parts, prove
    from halfmeasures.authoring.gpu.result import FAILED, NOT_RUN, PASSED, Result
    from halfmeasures.lessons.tracks import TRACKS

    def say(result: Result) -> None:
        print(f"{result.status:8}{result.name}", flush=True)
        if result.status != PASSED:
            print(f"{'':8}{result.seen}")

    print(*(cards := prove.require_a_card()), sep="\n")
    lessons = TRACKS["torch"].lessons + TRACKS["tensorflow"].lessons * arguments.all
    results = prove.prove(parts.parts_for(lessons), "gpu", cards, arguments.report, say)
    statuses = [result.status for result in results]
    counts = (f"{statuses.count(each)} {each.lower()}" for each in (PASSED, FAILED, NOT_RUN))
    print(f"{', '.join(counts)}. The report to send is {arguments.report}.")
    return int(FAILED in statuses)


def _build(arguments: argparse.Namespace) -> int:
    from halfmeasures.authoring.build import build, checkout
    from halfmeasures.lessons import find_lesson

    if arguments.lessons and arguments.repository is not None:
        raise HalfMeasuresError("--repository changes every notebook, so name no lesson with it.")
    root, lessons = checkout(), [find_lesson(name) for name in arguments.lessons]
    stale = build(root, lessons, check=arguments.check, repository=arguments.repository)
    for path in stale:
        print("stale:" if arguments.check else "wrote", path.relative_to(root))
    if not stale:
        print("Every notebook is up to date.")
    elif arguments.check:
        print("Run: halfmeasures build")
    return int(arguments.check and bool(stale))


def _site(arguments: argparse.Namespace) -> int:
    lessons, absent = _lessons_to_run(arguments.lessons)
    if missing := [name for name in _SITE_MODULES if not find_spec(name)]:
        raise HalfMeasuresError(
            f"this command needs {missing[0]}, which is not installed. "
            + how_to_install("classroom,site", "python3 run.py site")
        )
    from halfmeasures.website.build import build_site

    with common.progress_bar() as bar:
        task = bar.add_task("", total=1)
        build_site(
            arguments.out,
            lessons,
            lambda now, done: bar.update(task, description=now, completed=done),
        )
    _print_skipped(absent)
    print(f"Built, with the outputs of lessons {', '.join(lesson.id[:2] for lesson in lessons)}.")
    print(f"To read it, open {arguments.out / 'index.html'}")
    print(f"To serve it: python3 -m http.server -d {shlex.quote(str(arguments.out))}")
    return 0
