"""Talk to one kernel: run a cell, keep its output within bounds, and catch its check's receipt."""

import json
import secrets
import time
from contextlib import suppress
from queue import Empty
from typing import Any

from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode, ValidationError
from nbformat.v4 import new_output
from papermill.clientwrap import PapermillNotebookClient

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.grading.runs import CellRun
from halfmeasures.lab.checks import RECEIPT

OUTPUT_LIMIT = 1_000_000  # Characters of output kept from one cell.
START_SECONDS = 300
PROCTOR = '__import__("halfmeasures.lab.proctor").lab.proctor'

_OUTPUTS = ("stream", "display_data", "update_display_data", "execute_result", "error")


class Client(PapermillNotebookClient):
    """`room` is how much more output the running cell may keep."""

    ran: CellRun
    token: str | None = None
    room = OUTPUT_LIMIT
    exiting = False

    async def connect(self) -> None:
        """Wait until the kernel answers on both channels, without `wait_for_ready`'s pauses."""
        self.kc = self.km.client()
        self.kc.start_channels(stdin=False, hb=False)  # So that input() fails at once.
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.kc.kernel_info()
            with suppress(Empty):
                await self.kc.shell_channel.get_msg(timeout=1)
                await self.kc.iopub_channel.get_msg(timeout=0.05)
                return
            if not await self.kc.is_alive():
                raise RuntimeError("it died at once. Is ipykernel installed there?")
        raise RuntimeError(f"it gave no answer in {START_SECONDS} s.")

    def run(self, ran: CellRun, index: int, before: str) -> bool:
        """Run `before` unseen, then the cell, and fill in `ran`. False if the kernel died."""
        cell, source = ran.cell, ran.cell.source
        self.ran, self.token, cell.outputs = ran, None, []
        if cells.role(cell) == cells.TEST:
            self.token = secrets.token_hex(16)
            cell.source = f'lab = {PROCTOR}.arm("{self.token}")\n{source}'
        self.nb_man.cell_start(cell, index)
        try:
            if before:
                self.wait_for_reply(self.kc.execute(before, silent=True, stop_on_error=False), cell)
            self.execute_cell(cell, index)
        except CellTimeoutError:
            raise HalfMeasuresError(
                "The machine was too busy to give a cell its time. Try again with fewer --jobs."
            ) from None
        except DeadKernelError:
            return False
        finally:
            cell.source = source
            self.nb_man.cell_complete(cell, cell_index=index)
        return True

    async def _check_raise_for_error(self, cell: NotebookNode, index: int, reply: Any) -> None:
        """An error never stops the run. A reply does tell when the kernel is about to exit."""
        content = reply["content"] if reply else {}
        self.exiting = any(each.get("source") == "ask_exit" for each in content.get("payload", []))
        self.ran.raised = content.get("status") != "ok"

    def process_message(self, message: dict[str, Any], cell: NotebookNode, index: int) -> Any:
        content = message["content"]
        if message["msg_type"] == "display_data" and RECEIPT in content["data"]:
            receipt = content["data"][RECEIPT]
            genuine = (
                isinstance(receipt, dict) and self.token and receipt.get("token") == self.token
            )
            if genuine and receipt.get("exercise") == cells.exercise(cell):
                self.ran.receipt, self.token = receipt, None
            return None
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
