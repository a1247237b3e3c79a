"""Know which module, which part of the step and which line an op is running for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import OPTIMIZER, STEP, Phase, Place, Site
from halfmeasures.diagnosis.torch import ops

_LONGEST_GAP = 64
"""Views make autograd nodes between two ops that we follow, but never this many."""


def backward_pass() -> int:
    """Which backward pass is running, or -1. A checkpoint calls modules inside one."""
    return int(torch._C._current_graph_task_id())


class _Thread(threading.local):
    """Each thread calls its own modules, and autograd numbers each one's nodes separately."""

    def __init__(self) -> None:
        self.running: list[tuple[Place, int]] = []
        self.next_node = 0


class Sites:
    def __init__(self) -> None:
        self.phase: Phase = "forward"
        """What the loop is doing outside any module."""
        self.source = ""
        """The line to name where none of the user's is on the stack, as in a replay."""
        self._thread = _Thread()
        self._nodes: dict[int, Site] = {}
        self._earlier_nodes: dict[int, Site] = {}

    @property
    def caller(self) -> Place | None:
        return self._thread.running[-1][0] if self._thread.running else None

    def begin_probe(self) -> None:
        # A generator's graph outlives the discriminator's step, so one probe's sites are kept.
        self._earlier_nodes, self._nodes = self._nodes, {}
        self._thread.next_node = torch.autograd._get_sequence_nr()
        self.phase = "forward"

    @contextmanager
    def inside(self, place: Place) -> Iterator[None]:
        self._thread.running.append((place, backward_pass()))
        try:
            yield
        finally:
            self._thread.running.pop()

    def of_node(self, node: Any) -> Site:
        """The site of the op that an autograd node differentiates."""
        number = node._sequence_nr()
        site = self._nodes.get(number) or self._earlier_nodes.get(number) or Site(STEP, "backward")
        name, role = ops.differentiated_by(node)
        return replace(site, phase="backward", forward_op=name, forward_role=role)

    def here(self) -> Site:
        """The site of the op that is running, which is also noted for its autograd node."""
        place, entered_in = self._thread.running[-1] if self._thread.running else (STEP, -1)
        if backward_pass() != entered_in:
            node = torch._C._current_autograd_node()
            site = self.of_node(node) if node else Site(STEP, "backward")
            if ops.is_the_users(node):
                site = replace(site, source=ops.SOURCES.here())
        else:
            phase = "forward" if self._thread.running else self.phase
            place = OPTIMIZER if phase == "optimizer" else place
            site = Site(place, phase, source=ops.SOURCES.here() or self.source)
        made = torch.autograd._get_sequence_nr()
        for number in range(max(self._thread.next_node, made - _LONGEST_GAP), made):
            self._nodes[number] = site
        self._thread.next_node = made
        return site
