"""Tell PyTorch's functions apart, and keep a mode at work during backward passes."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch

FLOAT8 = {each for name, each in vars(torch).items() if name.startswith("float8_")}
NARROW = {torch.float16, torch.bfloat16, *FLOAT8}
_COMPUTES_NOTHING = re.compile(
    r"__(get|set|delete|len|iter|repr|format|hash|bool|int|float|index|array|deepcopy|reduce_ex)__"
    r"|size|dim|numel|stride|item|tolist|numpy|data_ptr|untyped_storage|element_size|is_\w+|_parse_to"
    r"|view|view_as|reshape|reshape_as|flatten|unflatten|(un)?squeeze|expand|expand_as|permute|t"
    r"|transpose|movedim|swapaxes|split|chunk|unbind|narrow|select|unfold|diagonal|as_strided|detach_?"
    r"|contiguous|cpu|cuda|backward|grad|register_\w+|re(quires|tain)_grad_?|_has_compatible\w+"
    r"|_set_grad_enabled|_record_function\w+|_make_subclass|_use_count|result_type|frombuffer|asarray"
)
_IN_PLACE = re.compile(r"\w*[^_]_|__(i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or)|setitem)__")
_WRITES_OTHERS = re.compile(r"_(fused|amp)_\w+|(batch|instance)_norm")
_PRODUCTS = re.compile(
    r"(bi)?linear|(__r?)?matmul(__)?|(add|badd)?b?mm|(add)?mv|einsum|tensordot|conv(_transpose)?\dd"
    r"|scaled_dot_product_attention|multi_head_attention_forward|lstm|gru|rnn_(tanh|relu)"
)
_DRAWS = re.compile(r"randn?(_like)?|normal_?|uniform_|exponential_")


@dataclass(frozen=True)
class Function:
    name: str
    computes: bool
    is_in_place: bool
    writes_others: bool
    """It may change any of its tensors, whatever its name says."""
    is_product: bool
    draws: bool


def describe(function: Any) -> Function:
    return _named(getattr(function, "__name__", "").partition(".")[0])


@functools.cache
def _named(name: str) -> Function:
    patterns = (_COMPUTES_NOTHING, _IN_PLACE, _WRITES_OTHERS, _PRODUCTS, _DRAWS)
    is_idle, *others = (bool(each.fullmatch(name)) for each in patterns)
    return Function(name, not is_idle, *others)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Arguments with `change` applied to each tensor and each dtype."""
    if isinstance(value, torch.Tensor | torch.dtype):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([mapped(each, change) for each in value])
    if type(value) is dict:
        return {name: mapped(each, change) for name, each in value.items()}
    return value


def address(tensor: Any) -> int:
    """Its storage's, which its views share. 0 for a tensor that has none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (RuntimeError, NotImplementedError):
        return 0


@contextmanager
def everywhere(mode: Any) -> Iterator[None]:
    """PyTorch suspends a mode during `backward`, where a checkpoint runs layers again."""
    engine = torch.autograd._engine_run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with mode:
            return engine(*args, **kwargs)

    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", run_backward))
        stack.enter_context(mode)
        yield
