"""Where a class is graded, this machine or a cluster, and what it has: a sandbox and GPUs."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from halfmeasures.classroom.workers import cache, cards, machine
from halfmeasures.classroom.workers.cluster import Cluster
from halfmeasures.classroom.workers.isolation import sandbox
from halfmeasures.classroom.workers.jobs import Job, Outcome, Plan
from halfmeasures.classroom.workers.pool import LocalPool
from halfmeasures.errors import HalfMeasuresError

_NO_GPU = (
    "A GPU was asked for, but nvidia-smi lists none {where}. It needs an NVIDIA card and its "
    "driver. --device cpu grades every lesson."
)
_NO_SANDBOX = (
    "No sandbox: {cause}. The notebooks' code will run with your rights: it can read and change "
    "your files and reach the network. The limits on time, memory and disk still hold."
)


class Backend:
    """`plan` has the sandbox turned off if some worker lacks one.

    `traits` are what can change a score here: whether there is a GPU, and the packages' versions.
    """

    def __init__(
        self,
        plan: Plan,
        scheduler: str | None,
        stack: ExitStack,
        say: Callable[[str], None],
        is_own: bool = False,
    ) -> None:
        self.stack, self.say, device = stack, say, plan.settings.device
        self.cluster = stack.enter_context(closing(Cluster(scheduler))) if scheduler else None
        self.pool: LocalPool | None = None
        self.cards = [] if self.cluster or device == "cpu" else machine.gpus()
        if self.cluster:
            places = {f"on {name}": found for name, found in self.cluster.workers.items()}
        else:
            here = {"no_sandbox": sandbox.why_unusable(), "versions": cache.versions()}
            places = {"on this machine": here | {"gpu": bool(self.cards)}}
        causes = [] if plan.sandbox else ["it was turned off"]
        for where, found in places.items():
            if device == "gpu" and not found["gpu"]:
                raise HalfMeasuresError(_NO_GPU.format(where=where))
            if found["no_sandbox"]:
                causes.append(f"{where}, {found['no_sandbox']}")
        if causes and not is_own:
            say(_NO_SANDBOX.format(cause=causes[0]))
        self.plan = replace(plan, sandbox=not causes)
        traits = {(each["gpu"] and device != "cpu", each["versions"]) for each in places.values()}
        self.traits = sorted(traits)

    def hide(self, paths: Iterable[Path]) -> None:
        hidden = (*self.plan.hidden, *(str(path.resolve()) for path in paths))
        self.plan = replace(self.plan, hidden=hidden)

    def start(
        self,
        jobs: Callable[[Collection[str]], Iterable[Job]],
        counts: Counter[str],
        at_once: int | None,
    ) -> Iterator[tuple[str, Outcome]]:
        """Set the work going. `counts` has each lesson's number of jobs, and `jobs` reads them.

        Lessons that run on the same devices share a pool of workers, and the pools take turns.
        """
        if self.cluster:
            return self.cluster.run(self.plan, jobs(counts))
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
    ) -> Iterator[tuple[str, Outcome]]:
        """By default there is one worker a card, or else one a core."""
        if placed.refused:
            return ((job.cache_key, Outcome(refusal=placed.reason)) for job in jobs)
        if self.pool:
            self.pool.close()
        size = min(count, at_once or len(placed.cards) or machine.default_jobs())
        gpus = list(itertools.islice(itertools.cycle(placed.cards or [None]), size))
        self.pool = self.stack.enter_context(closing(LocalPool(self.plan, gpus)))
        return self.pool.run(jobs)
