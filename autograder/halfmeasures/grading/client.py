"""Talk to one kernel: run a cell, keep its output within bounds, and answer what it asks."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Any

from jupyter_core.utils import run_sync
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode, ValidationError
from nbformat.v4 import new_output
from papermill.clientwrap import PapermillNotebookClient

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.runs import CellRun
from halfmeasures.lab.grader import TO_THE_GRADER
from halfmeasures.lessons import wire

OUTPUT_LIMIT = 1_000_000  # Characters of output kept from one cell.
START_SECONDS = 300

Reply = Callable[[CellRun, str, str], object]
"""From the run that asks, its topic and its `wire` text, to what it is told."""

_END_OF_FILE = "\x04"  # It makes a learner's own input() raise EOFError.
_OUTPUTS = ("stream", "display_data", "update_display_data", "execute_result", "error")


class GradingClient(PapermillNotebookClient):
    """`room` is how much more output the running cell may keep."""

    ran: CellRun
    room = OUTPUT_LIMIT
    exiting = False

    async def connect(self) -> None:
        """Wait until the kernel answers on both channels, without `wait_for_ready`'s pauses."""
        self.kc = self.km.client()
        self.kc.start_channels(stdin=False, hb=False)
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.kc.kernel_info()
            with suppress(Empty):
                await self.kc.shell_channel.get_msg(timeout=1)
                await self.kc.iopub_channel.get_msg(timeout=0.05)
                # Only now, so that it connects at once: a prompt sent before that would be lost.
                self.kc.stdin_channel.start()
                self.kc.allow_stdin = True
                return
            if not await self.kc.is_alive():
                raise RuntimeError("it died at once. Is ipykernel installed there?")
        raise RuntimeError(f"it gave no answer in {START_SECONDS} s.")

    def run(self, ran: CellRun, index: int, before: str, reply: Reply) -> bool:
        """Run `before` unseen, then the cell, and fill in `ran`. False if the kernel died."""
        self.ran, cell = ran, ran.cell
        cell.outputs = []
        self.nb_man.cell_start(cell, index)
        try:
            if before:
                sent = self.kc.execute(before, silent=True, allow_stdin=False, stop_on_error=False)
                self.wait_for_reply(sent, cell)
            self._execute(index, reply)
        except CellTimeoutError:
            raise HalfMeasuresError(
                "The machine was too busy to give a cell its time. Try again with fewer --jobs."
            ) from None
        except DeadKernelError:
            return False
        finally:
            self.nb_man.cell_complete(cell, cell_index=index)
        return True

    def _execute(self, index: int, reply: Reply) -> None:
        """The event loop is left for each reply, since one may have to run another kernel."""

        async def start() -> "asyncio.Task[Any]":
            return asyncio.create_task(self.async_execute_cell(self.ran.cell, index))

        async def next_prompt() -> str | None:
            asked = asyncio.create_task(self.kc.stdin_channel.get_msg())
            await asyncio.wait([running, asked], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                asked.cancel()
                return None
            return str(asked.result()["content"].get("prompt"))

        running = run_sync(start)()
        try:
            while (prompt := run_sync(next_prompt)()) is not None:
                topic, _, text = prompt.removeprefix(TO_THE_GRADER).partition(" ")
                is_ours = prompt.startswith(TO_THE_GRADER)
                self.kc.input(wire.pack(reply(self.ran, topic, text)) if is_ours else _END_OF_FILE)
        finally:
            running.cancel()
        running.result()

    async def _check_raise_for_error(self, cell: NotebookNode, index: int, reply: Any) -> None:
        """An error never stops the run. A reply does tell when the kernel is about to exit."""
        content = reply["content"] if reply else {}
        self.exiting = any(each.get("source") == "ask_exit" for each in content.get("payload", []))
        self.ran.raised = content.get("status") != "ok"

    def process_message(self, message: dict[str, Any], cell: NotebookNode, index: int) -> Any:
        content = message["content"]
        if message["msg_type"].startswith("comm"):
            return None  # Widgets: nobody is there to see them, and their state has no bound.
        if message["msg_type"] in _OUTPUTS:
            had_room = self.room >= 0
            self.room -= len(json.dumps(content, default=str)) + 200
            if self.room < 0:
                if had_room:
                    cell.outputs.append(new_output("stream", text="\n[Further output is cut.]\n"))
                return None
        try:
            return super().process_message(message, cell, index)
        except ValidationError:
            return None  # An output that no notebook can hold.
