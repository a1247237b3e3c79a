"""The check of `adam-moments`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.lessons.seen import Seen

BETA_1, BETA_2 = 0.9, 0.999
RTOL, ATOL = 0.01, 0.002
_SOME_ZERO = "With one weight's gradients 0, the others near 1e-5"


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    def case(situation: str, size: float, epsilon: float, steps: int, axes: int = 2) -> Any:
        shape = (steps, *rng.integers(2, 5, axes - 1), rng.integers(5, 9))
        values = size * rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape, p=[0.3, 0.7])
        if situation == _SOME_ZERO:
            values[:, 0, 0] = 0
        return {"situation": situation, "gradients": values.astype(np.float16), "epsilon": epsilon}

    return [
        case("With gradients near 1", 1.0, 1e-8, int(rng.integers(3, 9))),
        case("With gradients near 1e-5", 1e-5, 1e-8, int(rng.integers(3, 9))),
        case("With gradients near 1e-5", 1e-5, float(f"{rng.uniform(1e-5, 9e-5):.1g}"), 1),
        case("With gradients near 0.01", 1e-2, round(rng.uniform(2e-3, 9e-3), 4), 40, axes=4),
        case("With gradients of 0", 0.0, 1e-8, 2, axes=1),
        case(_SOME_ZERO, 1e-5, 1e-8, 3),
    ]


def judge(inputs: list[dict[str, Any]], outputs: list[Seen]) -> str:
    for case, call in zip(inputs, outputs, strict=True):
        situation = f"{case['situation']} and epsilon={case['epsilon']:g},"
        with attempt(situation):
            returned = call["result"]
        if returned is None or isinstance(returned, tuple | dict):
            raise NotYet("not-an-array", f"It returned {type(returned).__name__}, not an array.")
        _require_direction(as_float64(returned), case["gradients"], case["epsilon"], situation)
    return "Right at every size: the moments were wide enough to hold the squares."


def _directions(gradients: NDArray[np.float16], epsilon: float) -> dict[str, NDArray[np.float64]]:
    """Both right forms, and what each common wrong turn would give."""
    m = v = np.zeros(gradients.shape[1:])
    for g in gradients.astype(np.float64):
        m, v = BETA_1 * m + (1 - BETA_1) * g, BETA_2 * v + (1 - BETA_2) * g**2
    first, second = (1 - beta ** len(gradients) for beta in (BETA_1, BETA_2))
    paper = m / first / (np.sqrt(v / second) + epsilon)
    return {
        "paper": paper,
        "keras": m / first * np.sqrt(second) / (np.sqrt(v) + epsilon),
        "no-bias-correction": m / (np.sqrt(v) + epsilon),
        "epsilon-under-root": m / first / np.sqrt(v / second + epsilon),
        "wrong-sign": -paper,
        "no-epsilon": m / first / np.where(v, np.sqrt(v / second), 1),
        "squares-underflow": m / first / epsilon,
    }


ADVICE = {
    "no-bias-correction": "Both averages start at 0, so early on they must be scaled up.",
    "epsilon-under-root": "Epsilon is under the square root, where it swamps a small square.",
    "wrong-sign": "The sign is reversed. The direction is what the optimizer subtracts.",
    "no-epsilon": "Epsilon is left out, or is not the one given. Add it to the square root.",
    "squares-underflow": "The second moment is 0. In which dtype is the square taken, and kept?",
}


def _require_direction(
    got: NDArray[np.float64], gradients: NDArray[np.float16], epsilon: float, situation: str
) -> None:
    known = _directions(gradients, epsilon)
    gap = difference(got, known["paper"], RTOL, ATOL)
    if not gap or not difference(got, known["keras"], RTOL, ATOL):
        return
    saw = f"{situation} after {len(gradients)} of them: {gap}."
    if got.shape != gradients.shape[1:]:
        raise NotYet("wrong-shape", saw, "Return the last direction, shaped like one gradient.")
    if not np.isfinite(got).all():
        advice = "Something was divided by 0. In float16, both a small square and 1e-8 are 0."
        raise NotYet("not-finite", saw, advice)
    for turn, advice in ADVICE.items():
        if not difference(got, known[turn], RTOL, ATOL):
            raise NotYet(turn, saw, advice)
    advice = "Hold it against the formula. Is epsilon used as given, and every product wide?"
    raise NotYet("wrong-values", saw, advice)
