"""Where a class is graded, this machine or a cluster, and what it has: isolation and GPUs."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from halfmeasures.classroom.workers import cache, cards, machine
from halfmeasures.classroom.workers.cluster import Cluster
from halfmeasures.classroom.workers.container.engine import PROGRAMS, Engine
from halfmeasures.classroom.workers.container.pool import ContainerPool
from halfmeasures.classroom.workers.isolation import advice, sandbox
from halfmeasures.classroom.workers.jobs import Job, JobOutcome, WorkerPlan
from halfmeasures.classroom.workers.pool import LocalPool
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.tracks import extras_for

_NO_GPU = (
    "A GPU was asked for, but nvidia-smi lists none on this machine. It needs an NVIDIA card and "
    "its driver. --device cpu grades every lesson."
)
_NO_SANDBOX = (
    "No sandbox: it was turned off. The notebooks' code will run with your rights: it can read and "
    "change your files and reach the network. The limits on time, memory and disk still hold."
)


class Backend:
    """Raises `HalfMeasuresError` if the plan asks for isolation, and there is none to be had.

    `traits` are what can change a score here: whether there is a GPU, and the packages' versions.
    `is_own` means that the notebook is the user's, who needs no warning about it.
    """

    def __init__(
        self,
        plan: WorkerPlan,
        scheduler: str | None,
        stack: ExitStack,
        say: Callable[[str], None],
        is_own: bool = False,
    ) -> None:
        self.plan, self.stack, self.say = plan, stack, say
        self.cluster: Cluster | None = None
        self.engine: Engine | None = None
        self.pool: LocalPool | None = None
        self.cards: list[str] = []
        self.traits: object
        if scheduler:
            self.cluster = stack.enter_context(closing(Cluster(scheduler, plan, say)))
            self.traits = sorted(self.cluster.traits)
        elif plan.sandbox and (cause := sandbox.why_unusable()):
            self.engine = self._find_engine(cause)
            self.traits = self.engine.traits
        else:
            self.cards = [] if plan.settings.device == "cpu" else machine.gpus()
            if plan.settings.device == "gpu" and not self.cards:
                raise HalfMeasuresError(_NO_GPU)
            self.traits = [(bool(self.cards), cache.versions())]
        if not (plan.sandbox or is_own):
            say(_NO_SANDBOX)

    def _find_engine(self, why_no_bubblewrap: str) -> Engine:
        causes, settings = [why_no_bubblewrap], self.plan.settings
        if settings.device == "gpu" or settings.kernels:
            causes.append("a container can use neither --device gpu nor --kernel")
            raise advice.no_isolation(causes)
        for program in PROGRAMS:
            try:
                return Engine(program, self.plan.limits, self.say)
            except HalfMeasuresError as error:
                causes.append(str(error))
        raise advice.no_isolation(causes)

    def hide(self, paths: Iterable[Path]) -> None:
        hidden = (*self.plan.hidden, *(str(path.resolve()) for path in paths))
        self.plan = replace(self.plan, hidden=hidden)

    def start(
        self,
        jobs: Callable[[Collection[str]], Iterable[Job]],
        counts: Counter[str],
        at_once: int | None,
    ) -> Iterator[tuple[str, JobOutcome]]:
        """Set the work going. `counts` has each lesson's number of jobs, and `jobs` reads them.

        Lessons that run on the same devices share a pool of workers, and the pools take turns.
        """
        if self.cluster:
            return self.cluster.run(self.plan, jobs(counts))
        if self.engine:
            images = {each: self.engine.image(extras_for([find_lesson(each)])) for each in counts}
            pool = ContainerPool(self.plan, self.engine, images, at_once or self.engine.jobs)
            return self.stack.enter_context(closing(pool)).run(jobs(counts))
        settings = self.plan.settings
        groups: dict[cards.Placement, list[str]] = defaultdict(list)
        for lesson in counts:
            kernel = settings.kernels.get(lesson)
            placed = cards.place(lesson, kernel, settings.device, tuple(self.cards))
            if placed.reason and not placed.refused:
                self.say(f"{lesson} is graded on the CPU. {placed.reason}")
                placed = cards.Placement()
            groups[placed].append(lesson)
        turns = (
            self._run(placed, jobs(lessons), sum(counts[each] for each in lessons), at_once)
            for placed, lessons in groups.items()
        )
        first = next(
            turns, ()
        )  # Its workers start now, and not when the first outcome is asked for.
        return itertools.chain(first, itertools.chain.from_iterable(turns))

    def _run(
        self, placed: cards.Placement, jobs: Iterable[Job], count: int, at_once: int | None
    ) -> Iterator[tuple[str, JobOutcome]]:
        """By default there is one worker a card, or else one a core."""
        if placed.refused:
            return ((job.cache_key, JobOutcome(refusal=placed.reason)) for job in jobs)
        if self.pool:
            self.pool.close()
        size = min(count, at_once or len(placed.cards) or machine.default_jobs())
        gpus = list(itertools.islice(itertools.cycle(placed.cards or [None]), size))
        self.pool = self.stack.enter_context(closing(LocalPool(self.plan, gpus)))
        return self.pool.run(jobs)
