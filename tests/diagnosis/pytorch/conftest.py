import warnings

import pytest
import torch

from device import DEVICE


@pytest.fixture(autouse=True)
def _new_tensors_are_on_the_device():
    """Unlike `set_default_device`, this puts no mode on PyTorch's stack, where ours go."""
    if DEVICE == "cpu":
        yield
        return
    with warnings.catch_warnings(action="ignore"):
        torch.set_default_tensor_type(f"torch.{DEVICE}.FloatTensor")
    torch.backends.cudnn.deterministic = True
    yield
    torch.set_default_tensor_type("torch.FloatTensor")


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
