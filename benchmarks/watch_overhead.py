"""What `watch` costs a long run, beside `torch.autograd.detect_anomaly`, and what one probe costs.

    python benchmarks/watch_overhead.py [long | probe | keras] [--steps 3000] [--repeats 3]

Each measurement runs in a fresh process, on one thread. Time is CPU time, and the least of the
repeats. Memory is the most that the process held. `probe` downloads distilgpt2.
"""

import argparse
import contextlib
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import halfmeasures

Task = tuple[Any, Callable[[int], None]]
"""A model, and a function that trains it for a number of steps."""


def torch_task(model: Any, loss_of: Callable[[int], Any]) -> Task:
    import torch

    optimizer, scaler = (
        torch.optim.AdamW(model.parameters(), 1e-4),
        torch.amp.GradScaler("cpu", 256),
    )

    def train(steps: int) -> None:
        for step in range(steps):
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(step)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

    return model, train


def mlp(depth: int) -> Task:
    import torch
    from torch import nn

    blocks = [(nn.Linear(32, 32), nn.LayerNorm(32), nn.Tanh()) for _ in range(depth)]
    model = nn.Sequential(*(part for block in blocks for part in block), nn.Linear(32, 10))
    for linear, *_ in blocks:
        nn.init.orthogonal_(linear.weight)
    x = torch.randn(64, 32, 32)
    labels = x[..., :10].argmax(-1)
    return torch_task(
        model, lambda n: nn.functional.cross_entropy(model(x[n % 64]), labels[n % 64])
    )


def transformer() -> Task:
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoder(layer, 2), nn.Linear(32, 50))
    ids = torch.randint(50, (64, 4, 8))
    labels = ids.roll(1, -1)
    return torch_task(
        model, lambda n: nn.functional.cross_entropy(model(ids[n % 64]).mT, labels[n % 64])
    )


def distilgpt2() -> Task:
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").train()
    ids = 1000 + torch.arange(16)[None]
    return torch_task(model, lambda _: model(ids, labels=ids).loss)


def keras_cnn() -> Task:
    import tensorflow as tf
    from diagnose_scaling import build

    from halfmeasures.training.data import digits

    model, (x, y) = build(0), digits()[:2]
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(32, drop_remainder=True).repeat()
    return model, lambda steps: model.fit(data, steps_per_epoch=steps, verbose=0, shuffle=False)


TASKS: dict[str, Callable[[], Task]] = {
    "MLP, 1 block": lambda: mlp(1),
    "MLP, 4 blocks": lambda: mlp(4),
    "MLP, 40 blocks": lambda: mlp(40),
    "Transformer, 2 layers": transformer,
    "distilgpt2": distilgpt2,
    "Keras CNN under fit": keras_cnn,
}


def measure(task: str, tool: str, steps: int) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    warnings.simplefilter("ignore")
    if "Keras" not in task:
        import torch

        torch.set_num_threads(1)
        torch.manual_seed(0)
    model, train = TASKS[task]()
    train(2)
    watching = halfmeasures.watch(model)
    started = time.process_time()
    if tool == "detect_anomaly":
        context: Any = torch.autograd.detect_anomaly()
    else:
        context = watching if tool == "watch" else contextlib.nullcontext()
    with context:
        train(steps)
    seconds = time.process_time() - started
    if tool == "watch" and watching.report.status != "healthy":
        raise SystemExit(f"{task}: {watching.report}")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def compare(task: str, tools: list[str], steps: int, repeats: int) -> None:
    context, runs = multiprocessing.get_context("spawn"), {tool: [] for tool in tools}
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for tool in tools * repeats:
            runs[tool].append(pool.submit(measure, task, tool, steps).result())
    plain = min(runs["plain"])
    for tool in tools:
        seconds, memory = min(runs[tool])
        print(
            f"{task:24}{tool:16}{steps:6}{seconds:8.2f}{seconds / plain[0]:7.2f}"
            f"{memory:8.0f}{memory - plain[1]:+8.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["long", "probe", "keras"], default="long")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'model':24}{'tool':16}{'steps':>6}{'CPU s':>8}{'ratio':>7}{'MB':>8}{'extra':>8}")
    if arguments.part == "long":
        for task in ("MLP, 1 block", "MLP, 4 blocks", "Transformer, 2 layers"):
            compare(task, ["plain", "watch", "detect_anomaly"], arguments.steps, arguments.repeats)
    elif arguments.part == "probe":
        for task in ("MLP, 4 blocks", "MLP, 40 blocks", "distilgpt2"):
            compare(task, ["plain", "watch"], 1, arguments.repeats)
    else:
        compare("Keras CNN under fit", ["plain", "watch"], arguments.steps, arguments.repeats)


if __name__ == "__main__":
    main()
