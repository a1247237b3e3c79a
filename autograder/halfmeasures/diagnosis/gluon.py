"""The dtype trace and activation ranges of one forward pass through an MXNet Gluon net."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import Row, Trace
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import mx as mxnet
from halfmeasures.numerics import FLOAT16, RangeSummary

_LESSON = "02-gluon-cast"
_CAST_INPUTS = (
    "Cast every batch to the dtype of the net's weights, in evaluation as in training, and give "
    "constants the dtype of the array that they meet."
)


def _blocks(block: Any) -> Iterator[Any]:
    yield block
    for child in block._children.values():
        yield from _blocks(child)


def _arrays(structure: Any) -> list[Any]:
    if isinstance(structure, list | tuple):
        return [array for item in structure for array in _arrays(item)]
    return [structure] if hasattr(structure, "asnumpy") else []


def _dtypes(items: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(np.dtype(item.dtype).name for item in items))


def _message(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    told = [line for line in lines if "Error" in line or "Check failed" in line] or lines or [""]
    return re.sub(r"^\w*Error: ", "", told[-1])[:400]


@contextmanager
def _in_float32(net: Any) -> Iterator[None]:
    """Lend each parameter a float32 copy, leaving its own arrays and gradients untouched."""
    with ExitStack() as stack:
        for parameter in net.collect_params().values():
            if parameter._data is not None and np.dtype(parameter.dtype) == np.float16:
                wide = [data.astype("float32") for data in parameter._data]
                stack.enter_context(patch.object(parameter, "_data", wide))
                stack.enter_context(patch.object(parameter, "_dtype", "float32"))
        yield


class _Pass:
    """One forward pass, block by block."""

    def __init__(self, net: Any, inputs: list[Any]) -> None:
        self.rows: dict[int, Row] = {}
        self.ranges: dict[int, RangeSummary] = {}
        self.error: Exception | None = None
        self.running: list[Any] = []
        with ExitStack() as stack:
            stack.callback(mxnet.drain)
            for block in {id(block): block for block in _blocks(net)}.values():
                stack.callback(block.register_forward_pre_hook(self._enter).detach)
                stack.callback(block.register_forward_hook(self._leave).detach)
                if getattr(block, "_active", False):  # A hybridized block would skip the hooks.
                    stack.callback(vars(block).update, _active=True)
                    vars(block)["_active"] = False
            try:
                net(*inputs)
            except Exception as error:
                self.error = error
                block = self.running[-1] if self.running else net
                self.rows.setdefault(id(block), Row(block.name)).raised = True

    def _enter(self, block: Any, inputs: Any) -> None:
        for array in _arrays(inputs):
            array.wait_to_read()  # An error pending here is the enclosing block's.
        self.running.append(block)
        if block.params.keys() or not block._children:
            row = self.rows.setdefault(id(block), Row(block.name))
            row.input_dtypes = _dtypes(_arrays(inputs))
            row.weight_dtypes = _dtypes(block.params.values())

    def _leave(self, block: Any, inputs: Any, outputs: Any) -> None:
        ranges = [RangeSummary.of(array.asnumpy()) for array in _arrays(outputs)]
        self.running.pop()
        if row := self.rows.get(id(block)):
            row.output_dtypes = _dtypes(_arrays(outputs))
            self.ranges[id(block)] = sum(ranges, self.ranges.get(id(block), RangeSummary()))


def _inputs(net: Any, x: Any) -> list[Any]:
    mx = mxnet.load()
    parameters = net.collect_params().values()
    device = next((p.list_ctx()[0] for p in parameters if p._data is not None), None)
    inputs = []
    for item in x if isinstance(x, tuple) else (x,):
        if not isinstance(item, mx.nd.NDArray | np.ndarray) or not item.size:
            raise HalfMeasuresError("x must be a batch: an NDArray or NumPy array, not empty.")
        if isinstance(item, np.ndarray):
            item = mx.nd.array(item, device, "float32" if item.dtype == "f8" else item.dtype)
        inputs.append(item)
    return inputs


def trace_gluon(net: Any, x: Any) -> Report:
    """Pass the batch `x` (a tuple, for several inputs) through a Gluon net, and trace its dtypes.

    The report is complete even if the pass raises. Weights that were waiting for their shapes get
    initialised, as in any first pass; nothing else changes.
    """
    mx = mxnet.load()
    if not isinstance(net, mx.gluon.Block):
        raise HalfMeasuresError(f"trace_gluon needs a Gluon Block, not {type(net).__name__}.")
    inputs = _inputs(net, x)
    mxnet.drain()
    with warnings.catch_warnings(action="ignore"), mx.autograd.pause():
        ours = _Pass(net, inputs)
        widened = [each.astype("float32") if each.dtype == np.float16 else each for each in inputs]
        # A pass that raised may leave weights to be made, in float16, by the next one.
        for _ in range(len(net.collect_params().keys()) + 1):
            waiting = sum(p._data is None for p in net.collect_params().values())
            with _in_float32(net):
                wide = _Pass(net, widened)
            if waiting == sum(p._data is None for p in net.collect_params().values()):
                break
    rows = {key: Row(row.name) for key, row in wide.rows.items() if not row.raised} | ours.rows
    for block in _blocks(net):
        if row := rows.get(id(block)):
            row.weight_dtypes = _dtypes(block.params.values())
            if summary := wide.ranges.get(id(block)) or ours.ranges.get(id(block)):
                narrow = "float16" in (row.output_dtypes or row.weight_dtypes)
                row.add("activations", summary, narrow=narrow)
    trace = Trace(FLOAT16, list(rows.values()))
    if ours.error:
        return Report([_refusal(ours, ours.error)], trace, 0)
    for key, summary in ours.ranges.items():
        shadow, name = wide.ranges.get(key), ours.rows[key].name
        if shadow and shadow.infs + shadow.nans:
            return Report([], trace, 0, f"In float32, {name} gives inf or NaN too.")
        if shadow and summary.infs + summary.nans:
            evidence = (
                f"{summary.infs + summary.nans:,} of its {summary.count:,} outputs are inf or NaN. "
                f"In float32 all are finite, and reach {shadow.largest:.3g}. float16 ends at 65504."
            )
            finding = Finding.of("forward-overflow", name, evidence, framework="gluon")
            return Report([finding], trace, 0)
    return Report([], trace, 0)


def _refusal(failed: _Pass, error: Exception) -> Finding:
    where, text = next(row for row in failed.rows.values() if row.raised), _message(error)
    if len(set(re.findall(r"float\d\d", text))) < 2:
        needs_gpu = "FP16 gemm" in text or "CuDNN" in text
        hint = " MXNet has no float16 matrix product on a CPU." if needs_gpu else ""
        raise HalfMeasuresError(
            f"The forward pass cannot run. In {where.name!r}: {text}{hint}"
        ) from error
    finding = Finding.of("dtype-mismatch", where.name, f"The forward pass raises: {text}")
    return replace(finding, fix=_CAST_INPUTS, lesson=_LESSON)
