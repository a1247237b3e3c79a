"""What TensorFlow's ops do, which files are the framework's, and how to run an op by name."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry

from halfmeasures.diagnosis.measure.evidence import Role
from halfmeasures.diagnosis.measure.sources import Sources
from halfmeasures.numerics import BFLOAT16, FLOAT16

FORMATS = {tf.float16.as_datatype_enum: FLOAT16, tf.bfloat16.as_datatype_enum: BFLOAT16}
FLOAT32 = tf.float32.as_datatype_enum

_LAYER_FOLDERS = (
    "activations attention convolutional core merging normalization pooling preprocessing "
    "regularization reshaping rnn"
)
SOURCES = Sources(
    framework=("/keras/src/", "/tensorflow/python/", "/optree/", "/__autograph_generated_"),
    stock=(
        *(f"/keras/src/layers/{folder}/" for folder in _LAYER_FOLDERS.split()),
        "/keras/src/losses/losses.py",
        "/keras/src/metrics/",
        "/keras/src/optimizers/",
    ),
    loops=(
        "/keras/src/backend/tensorflow/trainer.py",
        "/keras/src/models/functional.py",
        "/keras/src/models/sequential.py",
        "/diagnosis/keras/session.py",
    ),
)

_OPS = {
    Role.CAST: "Cast",
    Role.CONSTANT: "constant Fill Range",
    Role.MOVE: "Identity Reshape Squeeze ExpandDims Transpose StridedSlice Slice ConcatV2 Pack "
    "Unpack Split SplitV Tile BroadcastTo",
    Role.STEEP: "Sqrt Rsqrt Log Log1p RealDiv Reciprocal DivNoNan Acos Asin Atanh",
    Role.GROWTH: "Exp Expm1 Cosh Sinh Square Pow SquaredDifference Sum Cumsum AddN L2Loss "
    "MatMul BatchMatMulV2 BatchMatMulV3 Einsum Conv2D Conv3D",
    Role.MULTIPLY: "Mul",
    Role.CHOICE: "ArgMin ArgMax TopKV2",
}
_ROLES = {op: role for role, ops in _OPS.items() for op in ops.split()}


def role(op: str) -> Role:
    return _ROLES.get(op, Role.OTHER)


def run(op: str, inputs: Sequence[Any], attrs: Sequence[Any], outputs: int = 1) -> Any:
    """Run an op unseen by gradient tapes."""
    return execute.quick_execute(op.encode(), outputs, inputs, tuple(attrs), context.context())


def run_with_xla(op: str, inputs: Sequence[Any], attrs: Sequence[Any]) -> list[Any]:
    """Run an op that has no eager kernel, as Keras runs grouped convolutions."""
    named = tuple(
        (name, tuple(value) if isinstance(value, list) else value)
        for name, value in zip(attrs[::2], attrs[1::2], strict=True)
        if name not in _describe(op)[1]
    )
    specs = tuple(tf.TensorSpec(each.shape, each.dtype) for each in inputs)
    return [_compiled(op, named, specs)(*inputs)]


@functools.lru_cache(maxsize=256)
def _compiled(op: str, attrs: tuple[tuple[str, Any], ...], specs: tuple[Any, ...]) -> Any:
    names = [each.name for each in op_def_registry.get(op).input_arg]

    def call(*inputs: Any) -> Any:
        return getattr(tf.raw_ops, op)(**dict(zip(names, inputs, strict=True)), **dict(attrs))

    return tf.function(call, jit_compile=True, autograph=False).get_concrete_function(*specs)


def cast(tensor: Any, dtype: int) -> Any:
    attrs = ("SrcT", tensor._datatype_enum(), "DstT", dtype, "Truncate", False)
    return run("Cast", [tensor], attrs)[0]


def widen(tensor: Any) -> Any:
    """A narrow tensor as float32. Any other is returned as it is."""
    return cast(tensor, FLOAT32) if tensor._datatype_enum() in FORMATS else tensor


def is_repeatable(op: str) -> bool:
    return _describe(op)[0]


@functools.cache
def _describe(op: str) -> tuple[bool, frozenset[str]]:
    """Whether an op can be run again, and which of its attributes are dtypes."""
    definition = op_def_registry.get(op)
    if definition is None:
        return False, frozenset()
    draws = any(word in op for word in ("Random", "Truncated", "Multinomial", "Sampler"))
    repeatable = not (definition.is_stateful or draws or op == "Bitcast")
    return repeatable, frozenset(attr.name for attr in definition.attr if attr.type == "type")


def wide_attrs(op: str, attrs: Sequence[Any] | None) -> list[Any]:
    """An op's attributes, with float32 for each narrow dtype."""
    widened = list(attrs or ())
    for index in range(0, len(widened), 2):
        value = widened[index + 1]
        if widened[index] in _describe(op)[1] and getattr(value, "_type_enum", value) in FORMATS:
            widened[index + 1] = FLOAT32
    return widened
