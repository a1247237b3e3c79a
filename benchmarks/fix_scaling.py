"""How the trials and the memory of `find_fix` grow with a model's depth.

    python benchmarks/fix_scaling.py

Each case runs in a fresh process, on a float16 model with one fault two thirds of the way in.
"Unaided" withholds `watch`'s findings, so that the search must bisect. Memory is the most that the
process held, above what it held before the model was built, over the same for one plain run.
"""

import io
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stderr
from typing import Any
from unittest.mock import patch

import psutil
import torch
from torch import nn

from halfmeasures import find_fix
from halfmeasures.diagnosis.experiment.search import Search


class Block(nn.Module):
    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        self.mix, self.norm = nn.Linear(width, width), Norm(gain)

    def forward(self, h: Any) -> Any:
        return h + self.norm(self.mix(h)) / 8


class Norm(nn.Module):
    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, h: Any) -> Any:
        h = h * self.gain
        return h * h / (h * h).mean(-1, keepdim=True)


def build(depth: int, width: int, trains: bool) -> Any:
    torch.manual_seed(0)
    gains = [2000.0 if n == 2 * depth // 3 else 1.0 for n in range(depth)]
    model = nn.Sequential(
        *(Block(width, gain).to(None if trains else torch.half) for gain in gains)
    )
    x = torch.randn(4, width)

    def train() -> list[float]:
        optimizer, losses = torch.optim.Adam(model.parameters(), 1e-4), []
        for _ in range(4):
            with torch.autocast("cpu", torch.float16):
                loss = (model(x) - x).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return train if trains else torch.no_grad()(lambda: model(x.half()))


def measure(depth: int, width: int, trains: bool, how: str) -> tuple[int, list[str], float]:
    """Trials, the places of the remedy in float16, and peak bytes."""
    torch.set_num_threads(1)
    with redirect_stderr(io.StringIO()):
        find_fix(build(2, 8, trains))  # What is imported on first use is no part of the cost.
        start, run = psutil.Process().memory_info().rss, build(depth, width, trains)
        with (
            patch.object(Search, "_is_suspect", lambda *_: False)
            if how == "unaided"
            else nullcontext()
        ):
            report = find_fix(run) if how != "plain" else run() is None
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start
    if isinstance(report, bool):
        return 0, [], peak
    return report.trials, next(r for r in report.remedies if not r.changes_format).places, peak


def afresh(*case: Any) -> tuple[int, list[str], float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *case).result()


def main() -> None:
    print("depth  trials  unaided  remedy")
    for depth in (6, 60, 600):
        aided, unaided = (afresh(depth, 16, False, how) for how in ("aided", "unaided"))
        print(f"{depth:5}  {aided[0]:6}  {unaided[0]:7}  {', '.join(unaided[1])}", flush=True)
    for what, depth, trains in (("inference", 60, False), ("training", 12, True)):
        plain, fixing = (afresh(depth, 1024, trains, how)[2] for how in ("plain", "aided"))
        print(
            f"{what}: {plain / 1e6:.0f} MB plain, and {fixing / plain:.2f} times that in find_fix"
        )


if __name__ == "__main__":
    main()
