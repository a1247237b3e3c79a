"""Sound code that takes values where a shadow cannot follow them, which must accuse nobody."""

import ctypes

import pytest
import torch
from torch import nn

from diagnosis.pytorch.kit import batches, fit, net, watched


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, h):
        return self.function(h)


def doubling(backward):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            return 2 * h

    Double.backward = staticmethod(lambda ctx, gradient: backward(gradient))
    return Apply(lambda h: Double.apply(h.float()))


def by_a_kernel(gradient):
    source, target = 2 * gradient, torch.empty_like(gradient)
    addresses = [torch._C.TensorBase.data_ptr(each) for each in (target, source)]
    ctypes.memmove(*addresses, source.nbytes)
    return target


def changed_by_numpy(h):
    ones = h.detach().float() * 2
    ones.numpy()[:] = 1
    return h * ones


def as_complex(h):
    turned = torch.view_as_complex(h.float().unflatten(1, (8, 2))) * 1j
    return torch.view_as_real(turned).flatten(1)


LAYERS = {
    "complex numbers": lambda: Apply(as_complex),
    "a Fourier transform": lambda: Apply(lambda h: torch.fft.irfft(torch.fft.rfft(h.float()))),
    "float8": lambda: Apply(lambda h: h + (h.to(torch.float8_e4m3fn).to(h.dtype) - h).detach()),
    "a write by NumPy": lambda: Apply(changed_by_numpy),
    "a backward in NumPy": lambda: doubling(lambda g: torch.from_numpy(2 * g.numpy())),
    "a backward by a kernel": lambda: doubling(by_a_kernel),
    "vmap": lambda: Apply(torch.vmap(torch.tanh)),
    "empty tensors": lambda: Apply(lambda h: h + h[:0].sum() + h[h > 1e4].sum()),
    "a lazy layer": lambda: nn.LazyLinear(16),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16)),
    "TorchScript": lambda: torch.jit.script(nn.Linear(16, 16)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_it_is_healthy_and_undisturbed(name):
    def make():
        torch.manual_seed(0)
        return net(odd=LAYERS[name]())

    model = make()
    report, losses = watched(model, lambda: fit(model, batches(6)))
    assert report.status == "healthy", report
    assert losses == fit(make(), batches(6))
