"""`watch` under other people's trainers, several processes and the compiler."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from device import DEVICE
from diagnosis.pytorch.kit import SQUARING_LINE, batches, causes, fit, net, watched
from sweeps import sweep

TESTS = Path(__file__).parents[2]
IN_TWO_PROCESSES = """
import json, sys, torch
from diagnosis.pytorch.kit import batches, causes, fit, net, watched
rank, store = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
def train(model, large):
    data = [(x + rank, y) for x, y in batches(40, large if rank else None)]
    return fit(torch.nn.parallel.DistributedDataParallel(model), data)
results = []
for large in (None, 30):
    model = net()
    report, losses = watched(model, lambda: train(model, large))
    results.append([report.status, causes(report), repr(losses) == repr(train(net(), large))])
print(json.dumps([results, "tensorflow" in sys.modules]))
"""


def test_two_processes_of_which_one_meets_a_bad_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    commands = [[sys.executable, "-c", IN_TWO_PROCESSES, rank, tmp_path / "store"] for rank in "01"]
    workers = [subprocess.Popen(each, cwd=TESTS, stdout=subprocess.PIPE) for each in commands]
    try:
        first, second = (json.loads(each.communicate(timeout=240)[0]) for each in workers)
    finally:
        for worker in workers:
            worker.kill()
    healthy = ["healthy", [], True]
    assert first == [[healthy, healthy], False]
    assert second[0] == [healthy, ["precision-fault", [["forward-overflow", "squares"]], True]]


@pytest.mark.parametrize("large", [None, sweep(1), 30])
@pytest.mark.parametrize("compiled", ["model", "in place", "function"])
def test_under_compile_it_works_and_says_what_it_could_not_see(compiled, large):
    torch.compiler.reset()
    model, calls = net(), []

    def backend(graph, inputs):
        return lambda *args: (calls.append(1), graph(*args))[1]

    def train():
        if compiled == "in place":
            model.compile(backend=backend)
            run = model
        else:
            run = torch.compile(
                model if compiled == "model" else lambda x: model(x), backend=backend
            )
        return fit(run, batches(40, large), optimizer=torch.optim.Adam(model.parameters(), 1e-2))

    report, losses = watched(model, train)
    assert repr(losses) == repr(fit(net(), batches(40, large)))
    assert len(calls) > 30
    assert "torch.compile was switched off" in report.remark
    if (compiled, large) == ("function", 30):  # Such a pass cannot be run again.
        assert report.status == "inconclusive"
    else:
        assert causes(report) == ([("forward-overflow", "squares")] if large else []), report
        assert report.status != "inconclusive"


@pytest.mark.parametrize(
    ("dtype", "expected"), [sweep("float32", []), ("bfloat16", ["lost-update"])]
)
def test_the_trainer_of_transformers(tmp_path, dtype, expected):
    import transformers  # Here, since it takes seconds, and every worker collects every file.

    def make():
        torch.manual_seed(0)
        sizes = {"vocab_size": 32, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 8}
        config = transformers.GPT2Config(**sizes, initializer_range=0.3)
        model = transformers.GPT2LMHeadModel(config).to(getattr(torch, dtype))
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (32, 8))]
        settings = transformers.TrainingArguments(
            tmp_path,
            max_steps=20,
            learning_rate=2e-5,
            gradient_accumulation_steps=2,
            bf16=True,
            use_cpu=DEVICE == "cpu",
            eval_strategy="steps",
            eval_steps=10,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, settings, train_dataset=rows, eval_dataset=rows)
        return model, lambda: trainer.train().training_loss

    report, loss = watched(*make())
    assert loss == make()[1]()
    assert [finding.cause for finding in report.findings] == expected, report
    assert (report.steps, report.doubt) == (20, "")
    for finding in report.findings:
        assert finding.source.startswith(__file__)
        assert "the whole model" in finding.place
        assert "TrainingArguments" in finding.fix


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("in_training", "in_validation"), [(None, None), (25, None), (None, 4)])
def test_lightning(tmp_path, in_training, in_validation):
    import lightning

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net()

        def training_step(self, batch):
            return F.mse_loss(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 1e-2)

    def train(model):
        scaler = torch.amp.GradScaler(DEVICE, 256.0)
        trainer = lightning.Trainer(
            accelerator=DEVICE,
            plugins=[lightning.pytorch.plugins.MixedPrecision("16-mixed", DEVICE, scaler)],
            max_epochs=2,
            barebones=True,
            default_root_dir=tmp_path,
        )
        data = batches(30, in_training), batches(6, in_validation)
        trainer.fit(model, *(torch.utils.data.DataLoader(each, None) for each in data))
        return model.state_dict()

    model = Lit()
    report, state = watched(model, lambda: train(model))
    torch.testing.assert_close(state, train(Lit()), rtol=0, atol=0)
    assert (report.steps, report.doubt) == (60, "")
    found = [(each.cause, each.where, each.source) for each in report.findings]
    fault = [("forward-overflow", "net.squares", SQUARING_LINE)]
    assert found == (fault if in_training or in_validation else []), report
