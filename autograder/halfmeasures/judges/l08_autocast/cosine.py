"""The check of `cosine`. It passes an answer that is right under either device's autocast."""

from typing import Any

import numpy as np

from halfmeasures.judges import side_effects
from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.lessons.seen import Seen, Tensor

TOLERANCE = 0.02
"""Wide enough that an answer in bfloat16 always passes, and never only by luck."""
_LOSS_SCALE = 1024
_SIZES = ((1,), (100,), (1000,), (0.01,), (1000, 0.01))
_RIGHT = "The cosines are right inside autocast, for large values and for small."


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    half, single = "float16", "float32"
    cases = [
        _case(rng, dtypes, sizes, sizes)
        for dtypes in ((half, half), (single, single), (single, half), (half, single))
        for sizes in _SIZES
    ]
    return {
        "cases": [
            *cases,
            _case(rng, (half, half), (1000,), (0.01,)),
            _case(rng, (half, half), (0.01,), (1000,)),
            _case(rng, (half, half), (1,), (1,), rows=(1, 1)),
            _case(rng, (half, half), (1000,), (1000,), rows=(70, 70)),
        ]
    }


def _case(
    rng: np.random.Generator,
    dtypes: tuple[str, str],
    a_sizes: tuple[float, ...],
    b_sizes: tuple[float, ...],
    rows: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Each row of a lies near one of b's. The rows take their sizes in turn."""
    rows, width = rows or (12, int(rng.integers(5, 9))), int(rng.integers(24, 40))
    b = rng.uniform(-1, 1, (rows[1], width))
    a = b[np.arange(rows[0]) % len(b)] * 0.8 + rng.uniform(-0.2, 0.2, (rows[0], width))
    of_a, of_b = (
        f"{dtype} rows of values up to " + ", and others up to ".join(f"{n:g}" for n in sizes)
        for dtype, sizes in zip(dtypes, (a_sizes, b_sizes), strict=True)
    )
    case = {
        "a": (a * np.resize(a_sizes, (len(a), 1))).astype(dtypes[0]),
        "b": (b * np.resize(b_sizes, (len(b), 1))).astype(dtypes[1]),
        "sizes": a_sizes + b_sizes,
        "situation": f"With {of_a}," if of_a == of_b else f"With {of_a} in a, and {of_b} in b,",
    }
    if a_sizes == (100,):
        case["upstream"] = (rng.normal(size=rows) * _LOSS_SCALE).astype(np.float32)
    return case


def judge(inputs: dict[str, Any], outputs: dict[str, list[Seen]]) -> str:
    on_gpu, on_cpu = (_fault(inputs["cases"], outputs[rules]) for rules in ("cuda", "cpu"))
    if on_gpu and on_cpu:
        raise on_gpu  # A GPU's autocast forgives more, so its fault is likelier to show on both.
    if fault := on_gpu or on_cpu:
        works, fails = ("CPU", "GPU") if on_gpu else ("GPU", "CPU")
        return (
            f"The cosines are right under a {works}'s autocast, which is enough to pass. "
            f"A {fails}'s casts other ops, so take care there:\n{str(fault).splitlines()[0]}"
        )
    return _RIGHT


def _fault(cases: list[dict[str, Any]], calls: list[Seen]) -> NotYet | None:
    try:
        for case, call in zip(cases, calls, strict=True):
            _require_values(case, call)
            if "upstream" in case:
                _require_gradients(case, call)
        side_effects.require_none(calls)
    except NotYet as fault:
        return fault
    return None


def _directions(rows: Any) -> tuple[Any, Any]:
    """The rows at length 1, and the lengths that they had."""
    lengths = np.linalg.norm(as_float64(rows), axis=1, keepdims=True)
    return as_float64(rows) / lengths, lengths


def _require_values(case: dict[str, Any], call: Seen) -> None:
    situation, expected = case["situation"], _directions(case["a"])[0] @ _directions(case["b"])[0].T
    with attempt(situation):
        result = call["result"]
    if not isinstance(result, Tensor):
        raise NotYet("not-a-tensor", f"It returned {type(result).__name__}, and not a tensor.")
    if not (gap := difference(result, expected, rtol=0, atol=TOLERANCE)):
        return
    seen = f"{situation} it is wrong inside autocast: {gap}."
    if result.shape != expected.shape:
        raise NotYet("wrong-shape", seen, "It should have a row for each row of a.")
    if _is_right(call["without autocast"], expected):
        raise NotYet(
            "autocast-casts-back",
            seen,
            "Outside autocast it is right. Inside, a matrix product casts its inputs to float16, "
            "whatever they were.",
        )
    is_near = not difference(result, expected, rtol=0, atol=0.2)
    is_harmless = max(case["sizes"]) <= 1
    if min(case["sizes"]) < 1 or (is_harmless and is_near):
        raise NotYet(
            "fails-when-small",
            seen,
            "What makes room for large values pushes small ones towards 0.",
        )
    if is_harmless:
        raise NotYet("wrong-values", seen, "These values are harmless, so look at the formula.")
    raise NotYet(
        "overflows",
        seen,
        "No cosine is larger than 1, but something on the way to it passes 65,504.",
        "Look at the dtype of both the matrix product and the product of the two lengths.",
    )


def _is_right(call: Seen, expected: Any) -> bool:
    result = call.get("result")
    return isinstance(result, Tensor) and not difference(result, expected, 0, TOLERANCE)


def _require_gradients(case: dict[str, Any], call: Seen) -> None:
    situation, upstream = case["situation"], as_float64(case["upstream"])
    with attempt(situation):
        call["recorded"]
    with attempt("When its gradient was taken,", turn="no-gradient"):
        gradients = call["gradients"]
    for name, other, flow, got in zip("ab", "ba", (upstream, upstream.T), gradients, strict=True):
        (own, lengths), pull = _directions(case[name]), flow @ _directions(case[other])[0]
        right = (pull - own * (pull * own).sum(axis=1, keepdims=True)) / lengths
        if gap := difference(got, right, rtol=0.05, atol=0.02 * np.abs(right).max()):
            raise NotYet(
                "wrong-gradient",
                f"{situation} its values are right, but not its gradient by {name}: {gap}.",
            )
