"""An IMITATION of CUDA's autocast on a CPU. No GPU is involved.

The lists are those of the installed `ATen/autocast_mode.h`. Each op on them is given CUDA's policy
in PyTorch's own dispatcher, so an op that is made of others, such as `F.normalize`, follows too.
An op that only a CPU's autocast lists keeps a CPU's policy, and all arithmetic is a CPU's.
"""

import re
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

HEADER = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
POLICIES = ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE")


def listed(policy):
    """The names of the ops in one list, such as "sum.dim_IntList"."""
    macro = re.search(rf"#define AT_FORALL_{policy}\(_\)((?:.*\\\n)*.*)", HEADER.read_text())[1]
    return [".".join(filter(None, op)) for op in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro)]


def _is_eligible(value):
    return torch.is_tensor(value) and value.is_floating_point() and value.dtype != torch.float64


def _kernel(op, policy, *args, **kwargs):
    dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if _is_eligible(each)}
    is_wide = policy.startswith("FP32") or (policy == "PROMOTE" and torch.float32 in dtypes)
    dtype = torch.float32 if is_wide else torch.get_autocast_dtype("cpu")
    if not any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())):
        args, kwargs = tree_map(lambda x: x.to(dtype) if _is_eligible(x) else x, (args, kwargs))
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch.DispatchKey.AutocastCPU)):
        return op(*args, **kwargs)


@contextmanager
def imitated():
    """In this block `torch.autocast("cpu")` has CUDA's lists, and its default of float16."""
    default = torch.get_autocast_dtype("cpu")
    with torch.library._scoped_library("aten", "IMPL") as library:
        for policy in POLICIES:
            for name in listed(policy):
                # What both devices list keeps its own kernel, which has the cache of weights.
                if not torch._C._dispatch_has_kernel_for_dispatch_key(
                    f"aten::{name}", "AutocastCPU"
                ):
                    packet, _, overload = name.partition(".")
                    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                    library.impl(op, partial(_kernel, op, policy), "AutocastCPU")
        torch.set_autocast_dtype("cpu", torch.float16)
        try:
            yield
        finally:
            torch.set_autocast_dtype("cpu", default)
