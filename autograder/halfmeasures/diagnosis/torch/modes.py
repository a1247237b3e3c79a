"""Keep PyTorch's dispatcher in step with the probes, and float32 as exact as its name says."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_KEYS = torch._C.DispatchKey


def route_ops(*, is_probing: bool) -> None:
    """Set the dispatch keys to suit the modes that are on.

    `inference_mode` and compiled functions put the keys back as they found them, though a probe
    may have begun or ended inside. `inference_mode` also skips the layer that takes an op such as
    `einsum` apart, and a mode that is handed the whole op would run its parts without autocast.
    """
    include = torch._C._dispatch_tls_set_dispatch_key_included
    for key in (_KEYS.Python, _KEYS.PythonTLSSnapshot):
        include(key, bool(torch._C._len_torch_dispatch_stack()))
    is_inferring = torch.is_inference_mode_enabled()
    takes_apart = is_probing and is_inferring and not torch.is_grad_enabled()
    include(_KEYS.AutogradFunctionality, takes_apart)
    if is_inferring:
        torch._C._dispatch_tls_set_dispatch_key_excluded(
            _KEYS.AutogradFunctionality, not takes_apart
        )


def on_this_thread() -> Any:
    """On a GPU, a backward pass has its own thread, whose nodes' numbers clash with ours."""
    return torch.autograd.set_multithreading_enabled(False)


@contextmanager
def full_float32() -> Iterator[None]:
    """Switch off TF32, which has float16's digits and is a GPU's default for convolutions."""
    backends = torch.backends
    with ExitStack() as stack:
        for owner in (backends.cuda.matmul, getattr(backends.cudnn, "conv", None)):
            if owner and getattr(owner, "fp32_precision", "") == "tf32":
                stack.callback(_restore_tf32, owner)
                owner.fp32_precision = "ieee"
        yield


def _restore_tf32(owner: Any) -> None:
    owner.fp32_precision = "none"  # It may only have followed `torch.backends`.
    if owner.fp32_precision != "tf32":
        owner.fp32_precision = "tf32"
