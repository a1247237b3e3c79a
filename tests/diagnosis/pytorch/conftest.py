import pytest
import torch


@pytest.fixture(autouse=True)
def _watch_leaves_nothing_behind():
    def hooks():
        scaler, optimizers = torch.amp.GradScaler, torch.optim.Optimizer.step.__globals__
        return (
            [torch.nn.Module.__call__, torch.Tensor.backward, torch.autograd.backward],
            [scaler.scale, scaler.step, scaler.update, torch.inference_mode.__enter__],
            [len(optimizers[f"_global_optimizer_{each}_hooks"]) for each in ("pre", "post")],
            [torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()],
        )

    torch.set_num_threads(1)
    before = hooks()
    yield
    assert hooks() == before
