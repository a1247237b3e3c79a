"""What PyTorch's ops do, and which files are the framework's."""

import enum
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import Role
from halfmeasures.diagnosis.measure.sources import Sources

TORCH_FOLDER = Path(torch.__file__).parent.as_posix()
SOURCES = Sources(
    framework=(
        f"{TORCH_FOLDER}/",
        *(f"-packages/{name}/" for name in ("accelerate", "lightning", "pytorch_lightning")),
        "-packages/transformers/trainer",
    ),
    loops=("/diagnosis/torch/replay.py",),
)

_OPS = {
    Role.CAST: "_to_copy copy",
    Role.CONSTANT: "arange linspace full full_like new_full scalar_tensor fill masked_fill",
    Role.MOVE: "clone cat stack index index_select gather embedding repeat flip roll",
    Role.STEEP: "sqrt rsqrt log log2 log10 log1p logit div reciprocal acos asin atanh atan2 xlogy",
    Role.GROWTH: "mm addmm bmm baddbmm mv addmv dot convolution sum cumsum nansum index_add "
    "scatter_add pow exp exp2 expm1 cosh sinh",
    Role.MULTIPLY: "mul",
    Role.DIFFERENCE: "sub dist mse_loss smooth_l1_loss huber_loss",
    Role.CHOICE: "argmin argmax topk min max sort",
}
_ROLES = {op: role for role, ops in _OPS.items() for op in ops.split()}
_COMPUTES_NOTHING = re.compile(r"_unsafe_view|record_stream|^is_|^sym_|^equal$|^_assert")
_DRAWS = re.compile(r"^(rand|bernoulli|uniform|normal|exponential|multinomial|poisson|cauchy)")
# These keep a workspace whose layout depends on the dtype, so float32 must not be given it.
_HAS_WORKSPACE = re.compile(r"rnn.*backward|cudnn_rnn|miopen_rnn|_cell")
_READS_ONLY_SHAPES = re.compile(r"_like$|^new_")
_OVERWRITES = ("copy", "fill", "zero")


class Treatment(enum.Enum):
    FOLLOW = enum.auto()
    """Run it again in float32."""
    IGNORE = enum.auto()
    """A view, or the like: shadows hang on storage, so it needs none of its own."""
    DRAW = enum.auto()
    """Random numbers, which the shadow shares."""
    OPAQUE = enum.auto()
    """Running it again is not safe, so the shadow goes on from its real result."""


@dataclass(frozen=True)
class Op:
    name: str
    role: Role
    treatment: Treatment
    arguments: tuple[str, ...]
    written: frozenset[str]
    """The arguments that it changes in place."""
    unread: frozenset[str]
    """The tensor arguments whose values it never reads."""
    is_blank: bool
    """It makes a tensor that is empty or all zeros."""
    is_random: bool
    is_listwise: bool
    """It takes lists of tensors, and works on each position by itself."""
    communicates: bool
    may_use_tf32: bool


@functools.cache
def describe(func: Any) -> Op:
    schema = func._schema
    namespace, name = schema.name.split("::")
    plain = name.removeprefix("_foreach_").removesuffix("_")
    arguments = tuple(each.name for each in schema.arguments)
    written = {a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write}
    if "batch_norm" in name and "backward" not in name:  # Its schema does not own up to these.
        written |= {"running_mean", "running_var"} & set(arguments)
    unread = {each.name for each in schema.arguments if each.is_out}
    if plain in _OVERWRITES or _READS_ONLY_SHAPES.search(name):
        unread.add("self")
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    if namespace == "profiler" or is_view or _COMPUTES_NOTHING.search(name):
        treatment = Treatment.IGNORE
    elif namespace != "aten" or _HAS_WORKSPACE.search(name):
        treatment = Treatment.OPAQUE
    else:
        treatment = Treatment.DRAW if _DRAWS.search(name) else Treatment.FOLLOW
    return Op(
        name={"_to_copy": "cast"}.get(name, name),
        role=_ROLES.get(plain, Role.OTHER),
        treatment=treatment,
        arguments=arguments,
        written=frozenset(written),
        unread=frozenset(unread),
        is_blank=bool(re.search("empty|zeros", name)) and not written,
        is_random=is_random,
        is_listwise=name.startswith(("_foreach_", "_fused_", "_amp_foreach_")),
        communicates="c10d" in namespace,
        may_use_tf32=bool(re.search("mm$|convolution|attention", name)),
    )


def is_the_users(node: Any) -> bool:
    """Whether an autograd node's backward is written outside PyTorch."""
    function = getattr(node, "_forward_cls", None)
    return function is not None and not function.__module__.startswith("torch.")


def differentiated_by(node: Any) -> tuple[str, Role]:
    """The forward op of an autograd node, such as "sqrt" for SqrtBackward0, and its role."""
    name = re.sub(r"Backward\d*$", "", node.name().rpartition("::")[2])
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return name, Role.OTHER
    name = re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower()
    is_steep = "norm" in name or name in ("pow", "std")
    return name, Role.STEEP if is_steep else _ROLES.get(name, Role.OTHER)
