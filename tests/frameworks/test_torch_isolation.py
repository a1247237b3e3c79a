"""A check starts from PyTorch's defaults, whatever a learner has set, and puts those back."""

import pytest
import torch

from halfmeasures.frameworks.devices import Device, isolated

CPU = Device("torch")
MATMUL = torch.backends.cuda.matmul
has_new_setting = pytest.mark.skipif(not hasattr(MATMUL, "fp32_precision"), reason="new in 2.9")


@pytest.fixture(autouse=True)
def _restore_precision():
    with isolated(CPU, 0):
        yield


@has_new_setting
def test_tf32_set_in_the_new_way():
    MATMUL.fp32_precision = "tf32"
    with isolated(CPU, 0):
        assert (MATMUL.fp32_precision, torch.get_float32_matmul_precision()) == ("ieee", "highest")
    assert MATMUL.fp32_precision == "tf32"


@has_new_setting
def test_tf32_set_for_every_backend_can_still_be_unset():
    MATMUL.fp32_precision = "none"
    with torch.backends.flags(fp32_precision="tf32"):
        with isolated(CPU, 0):
            assert MATMUL.fp32_precision == "ieee"
        assert MATMUL.fp32_precision == "tf32"
    assert MATMUL.fp32_precision == "none"


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_tf32_set_in_the_old_way(precision):
    torch.set_float32_matmul_precision(precision)
    with isolated(CPU, 0):
        assert not MATMUL.allow_tf32
    assert (torch.get_float32_matmul_precision(), MATMUL.allow_tf32) == (precision, True)


def sees_its_updates():
    layer, one = torch.nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    for value in (1.0, 5.0):
        torch.nn.init.constant_(layer.weight, value)
        with torch.autocast("cpu", torch.float16):
            output = layer(one).item()
    return output == 5


def test_the_callers_autocast_block_does_not_reach_in():
    with torch.autocast("cpu", torch.float16):
        with isolated(CPU, 0):
            assert not torch.is_autocast_enabled("cpu")
            assert sees_its_updates()
        assert torch.is_autocast_enabled("cpu")
        assert not sees_its_updates()


def test_a_block_that_is_left_open_does_not_reach_out():
    with isolated(CPU, 0):
        torch.autocast("cpu", torch.float16).__enter__()
    assert not torch.is_autocast_enabled("cpu")
    assert sees_its_updates()
