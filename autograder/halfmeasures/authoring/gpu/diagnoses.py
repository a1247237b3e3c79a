"""`watch` and `find_fix` on small runs whose faults are known. Importing this imports PyTorch."""

import subprocess
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from halfmeasures.authoring.gpu.assumptions import waits_noted
from halfmeasures.authoring.gpu.result import NotRun, Trial
from halfmeasures.diagnosis import Report, find_fix, watch
from halfmeasures.lessons.l11_serving.net import pretrained
from halfmeasures.training.torch_runs import small_digits

_SCRIPT = """
import sys, torch
layer = torch.nn.Linear(8, 8).to(sys.argv[1], torch.float16)
h = 1000 * layer(torch.ones(4, 8, dtype=torch.float16, device=sys.argv[1]))
print((h * h).mean().sqrt().item())
"""


class _Applies(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, h: Any) -> Any:
        return self.function(h)


def _net(device: str, middle: Callable[[Any], Any] = torch.tanh) -> Any:
    torch.manual_seed(0)
    parts = {"first": nn.Linear(8, 64), "middle": _Applies(middle), "head": nn.Linear(64, 1)}
    return nn.Sequential(OrderedDict(parts)).to(device)


def _overflows(h: Any) -> Any:
    large = h * 1000
    return large * large / 1e6


def _batches(device: str, steps: int) -> list[tuple[Any, Any]]:
    x = torch.randn(32, 8, generator=torch.Generator().manual_seed(1)).to(device)
    return [(x, x[:, :1] * x[:, 1:2])] * steps


def _fit(
    model: Any,
    batches: Iterable[tuple[Any, Any]],
    *,
    unscales: bool = True,
    loss_of: Callable[[Any, Any], Any] = F.mse_loss,
) -> list[float]:
    device, losses = next(model.parameters()).device.type, []
    optimizer, scaler = (
        torch.optim.Adam(model.parameters(), 0.01),
        torch.amp.GradScaler(device, 256),
    )
    for x, y in batches:
        with torch.autocast(device, torch.float16):
            guess = model(x)
        loss = loss_of(guess.float(), y)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        if unscales:
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


def _cross_entropy(guess: Any, truth: Any) -> Any:
    return F.binary_cross_entropy(guess.sigmoid(), (truth > 0).float())


def _cap_memory_after(run: Callable[[], Any], device: str) -> Any:
    """Leave this process a tenth more of the card than `run` needs, and give what it returned."""
    if device == "cpu":
        raise NotRun("Only a card's memory can be capped.")
    result, card = run(), torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(1.1 * torch.cuda.max_memory_reserved() / card)
    return result


def _watched(model: Any, run: Callable[[], object]) -> Report:
    with watch(model) as watching:
        run()
    return watching.report


def _names(report: Report, cause: str, where: str) -> tuple[bool, str]:
    found = [(each.cause, each.where) for each in report.findings]
    return found[:1] == [(cause, where)], f"{report.headline} {report.remark}"


def sound_run(device: str) -> tuple[bool, str]:
    """`watch` calls a sound run healthy and changes no loss, and `find_fix` offers it nothing."""
    plain, model = _fit(_net(device), _batches(device, 40)), _net(device)
    with watch(model) as watching:
        is_same = _fit(model, _batches(device, 40)) == plain
    searched = find_fix(lambda: _fit(_net(device), _batches(device, 40)))
    statuses = [watching.report.status, searched.status]
    return is_same and statuses == ["healthy"] * 2, f"{statuses}. The same losses: {is_same}."


def overflow_in_training(device: str) -> tuple[bool, str]:
    """`watch` names an overflow in training."""
    model = _net(device, _overflows)
    report = _watched(model, lambda: _fit(model, _batches(device, 5)))
    return _names(report, "forward-overflow", "middle")


def overflow_in_inference(device: str) -> tuple[bool, str]:
    """`watch` names the overflow of lesson 11's net."""
    model, images = pretrained(device).half(), small_digits(device).x_test[:32]
    report = _watched(model, torch.no_grad()(lambda: model(images)))
    return _names(report, "forward-overflow", "blocks.0.down")


def _cures(run: Callable[[], Any]) -> tuple[bool, str]:
    def is_finite() -> bool:
        return bool(torch.as_tensor(run()).isfinite().all())

    report = find_fix(run)
    own = [each for each in report.remedies if not each.changes_format]
    if not own:
        return False, f"No remedy keeps float16. {report.headline} {report.remark}"
    with own[0].applied():
        is_cured = is_finite()
    share = own[0].low_precision_share
    seen = f"{own[0].summary} {share:.0%} stays in float16, after {report.trials} trials."
    return is_cured and not is_finite() and share > 0.4, seen


def fix_for_training(device: str) -> tuple[bool, str]:
    """`find_fix` cures a training run within float16, and its remedy works again."""
    return _cures(lambda: _fit(_net(device, _overflows), _batches(device, 20)))


def fix_for_inference(device: str) -> tuple[bool, str]:
    """`find_fix` cures lesson 11's net within float16, and its remedy works again."""
    model, images = pretrained(device).half(), small_digits(device).x_test[:32]
    return _cures(torch.no_grad()(lambda: model(images)))


def scaler_behind_attention(device: str) -> tuple[bool, str]:
    """`watch` sees a misused loss scaler through the device's own attention."""

    def attends(h: Any) -> Any:
        heads = h.view(2, 1, 16, 64)
        return F.scaled_dot_product_attention(heads, heads, heads).view_as(h)

    model = _net(device, attends)
    report = _watched(model, lambda: _fit(model, _batches(device, 6), unscales=False))
    return _names(report, "loss-scale-misuse", "optimizer")


def layer_under_checkpoint(device: str) -> tuple[bool, str]:
    """`watch` names the layer of a bad gradient under both kinds of checkpointing."""
    kept = (torch.arange(64, device=device) > 0).half()

    def found(reentrant: bool) -> tuple[bool, str]:
        body = _net(device, lambda h: (h * kept * h + 1e-9).sqrt())
        model = _Applies(
            lambda x: checkpoint(body, x.clone().requires_grad_(), use_reentrant=reentrant)
        )
        model.body = body
        report = _watched(model, lambda: _fit(model, _batches(device, 3)))
        return _names(report, "epsilon-underflow", "body.middle")

    results = [found(False), found(True)]
    return all(holds for holds, _ in results), " ".join(seen for _, seen in results)


def shadow_without_tf32(device: str) -> tuple[bool, str]:
    """`watch` measures a convolution against true float32."""
    torch.manual_seed(0)
    model, x = nn.Conv2d(64, 64, 3, bias=False), torch.randn(1, 64, 8, 8)
    with torch.no_grad():
        exact = model(x)
        with watch(model.to(device)) as watching, torch.autocast(device, torch.float16):
            outputs = model(x.to(device))
    told, true = watching.report.error or 0, float((outputs.cpu() - exact).norm() / exact.norm())
    return abs(told / true - 1) < 0.1, f"It says {told:.2g}, and the true distance is {true:.2g}."


def waits_between_probes(device: str) -> tuple[bool, str]:
    """Between probes, `watch` adds one wait a step."""

    def waits(is_watched: bool) -> int:
        events, counts, model = list[str](), list[int](), _net(device)

        def batches() -> Iterator[tuple[Any, Any]]:
            for batch in data:
                counts.append(len(events))
                yield batch

        data = _batches(device, 12)
        with waits_noted(device, events), watch(model) if is_watched else nullcontext():
            _fit(model, batches())
        return counts[-1] - counts[-2]

    plain, watched = waits(False), waits(True)
    return 0 < plain <= watched <= plain + 1, f"A step waits {plain} times, and {watched} watched."


def tight_memory(device: str) -> tuple[bool, str]:
    """A probe that runs out of memory is given up, and the run goes on unharmed."""
    x = torch.randn(500_000, 8, device=device)
    batches = [(x, x[:, :1] * x[:, 1:2])] * 3
    plain = _cap_memory_after(lambda: _fit(_net(device), batches), device)
    with watch(model := _net(device)) as watching:
        is_same = _fit(model, batches) == plain
    if is_same and "out of memory" not in watching.report.remark:
        raise NotRun("The probe fitted into a tenth more memory than the run's.")
    return is_same, f"The same losses: {is_same}. {watching.report.remark}"


def report_after_an_assert(device: str) -> tuple[bool, str]:
    """`watch` still reports when NaN has tripped an assert on the device."""
    model = _net(device, _overflows)
    with suppress(RuntimeError), watch(model) as watching:
        _fit(model, _batches(device, 3), loss_of=_cross_entropy)
        return False, "NaN in a binary cross-entropy raised nothing."
    return _names(watching.report, "forward-overflow", "middle")


def fix_before_an_assert(device: str) -> tuple[bool, str]:
    """`find_fix` cures a run whose NaN would trip an assert, in a loss or in sampling."""
    model, x = _net(device, _overflows), _batches(device, 1)[0][0]

    @torch.no_grad()
    def samples() -> Any:
        with torch.autocast(device, torch.float16):
            chances = model(x).flatten().softmax(0)
        return chances, torch.multinomial(chances, 1) * 0

    runs = (lambda: _fit(model, _batches(device, 3), loss_of=_cross_entropy), samples)
    reports = list(map(find_fix, runs))
    return all(each.remedies for each in reports), " ".join(each.headline for each in reports)


def fix_after_an_assert(device: str) -> tuple[bool, str]:
    """`find_fix` blames nothing when an assert that it did not foresee has ended the trials."""
    model, x = _net(device), _batches(device, 1)[0][0]
    past_the_end = torch.ones(len(x), dtype=torch.long, device=device)
    report = find_fix(
        torch.autocast(device, torch.float16)(lambda: F.nll_loss(model(x), past_the_end))
    )
    return "device-side assert" in report.doubt, f"{report.headline} {report.remark}"


def fix_for_a_script(device: str) -> tuple[bool, str]:
    """`halfmeasures diagnose --fix` reaches the device, though it keeps a script from writing."""
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "serve.py")).write_text(_SCRIPT)
        command = [sys.executable, "-m", "halfmeasures", "diagnose", "--fix", str(script), device]
        said = subprocess.run(command, capture_output=True, text=True, cwd=folder).stdout
    return "forward-overflow" in said and "Fix: " in said, " ".join(said.split())[:300]


def fix_with_tight_memory(device: str) -> tuple[bool, str]:
    """`find_fix` does not take a float32 run that is out of memory for one that fails."""
    model, x = _net(device, _overflows), torch.randn(2_000_000, 8, device=device)
    run = torch.no_grad()(torch.autocast(device, torch.float16)(lambda: model(x).mean()))
    _cap_memory_after(run, device)
    report = find_fix(run)
    holds = report.status != "fails-in-float32" and "out of memory" in report.remark
    return holds, f"{report.headline} {report.remark}"


def compiled(device: str) -> tuple[bool, str]:
    """`watch` calls a compiled model healthy, with CUDA graphs too, and names a late overflow."""
    data = _batches(device, 24)
    data[-2] = data[-2][0] * 1e6, data[-2][1]
    seen = []
    for mode in ("default", "reduce-overhead"):
        for batches in (data[:-2], data):
            model = torch.compile(_net(device, nn.Identity()), mode=mode)
            report = _watched(model, partial(_fit, model, batches))
            seen.append(report.findings[0].cause if report.findings else report.status)
    return seen == ["healthy", "forward-overflow"] * 2, f"{seen}."


def captured_graph(device: str) -> tuple[bool, str]:
    """A loop can capture and replay a CUDA graph under `watch`, which says that it saw less."""
    if device == "cpu":
        raise NotRun("Only a card has graphs.")
    model, x = _net(device).half(), _batches(device, 1)[0][0].half()

    @torch.no_grad()
    def run() -> Any:
        graph, given = torch.cuda.CUDAGraph(), torch.zeros_like(x)
        model(given)
        with torch.cuda.graph(graph):
            outputs = model(given)
        given.copy_(x)
        graph.replay()
        return outputs.clone()

    plain = run()
    with watch(model) as watching:
        is_same = torch.equal(run(), plain)
    said = f"{watching.report.headline} {watching.report.remark}"
    searched = find_fix(run)
    said += f" `find_fix`: {searched.headline} {searched.remark}"
    holds = is_same and all("CUDA graph" in each.doubt for each in (watching.report, searched))
    return holds, f"The same outputs: {is_same}. {said}"


def sharded(device: str) -> tuple[bool, str]:
    """`watch` works under DistributedDataParallel and FSDP, in a group of one process."""
    from torch.distributed.fsdp import fully_shard

    def shard(model: Any) -> Any:
        return fully_shard(model, mesh=torch.distributed.init_device_mesh(device, (1,)))

    backend, seen = "gloo" if device == "cpu" else "nccl", []
    torch.distributed.init_process_group(
        backend, store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    for wrap in (nn.parallel.DistributedDataParallel, shard):
        for middle in (torch.tanh, _overflows):
            model = wrap(_net(device, middle))
            report = _watched(model, partial(_fit, model, _batches(device, 5)))
            seen.append(report.findings[0].cause if report.findings else report.status)
    return seen == ["healthy", "forward-overflow"] * 2, f"{seen}."


def data_parallel(device: str) -> tuple[bool, str]:
    """`watch` sees into the threads of `DataParallel`."""
    if device == "cpu" or torch.cuda.device_count() < 2:
        raise NotRun("It takes two cards.")
    model = nn.DataParallel(_net(device, _overflows))
    report = _watched(model, lambda: _fit(model, _batches(device, 5)))
    return _names(report, "forward-overflow", "module.middle")


TRIALS: list[Trial] = [
    sound_run,
    overflow_in_training,
    overflow_in_inference,
    fix_for_training,
    fix_for_inference,
    scaler_behind_attention,
    layer_under_checkpoint,
    shadow_without_tf32,
    waits_between_probes,
    tight_memory,
    report_after_an_assert,
    fix_before_an_assert,
    fix_after_an_assert,
    fix_for_a_script,
    fix_with_tight_memory,
    compiled,
    captured_graph,
    sharded,
    data_parallel,
]
