"""The check of `old-log-probs`. The judge makes the same updates in NumPy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halfmeasures.judges import side_effects
from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.judges.l12_rl_mismatch import policy
from halfmeasures.lessons.seen import Raised, Seen, Tensor

Case = dict[str, Any]
MOMENTUM = 0.5
TOLERANCE = 0.03
"""Of the clip for a ratio, and of the whole change for the weights."""
_MISTAKES: dict[int, list[tuple[str, float]]] = {
    1: [("sampler", 1)],
    2: [("first", wider) for wider in (0.02, 0.5, 2, np.inf)],
    3: [("each", 1), ("last", 1), ("first", 10)],
}
"""By a case's number of updates, the arguments of `_outcomes` that it must tell from the right."""


class Measured(NamedTuple):
    """Of one call: a row of ratios for each update, which were clipped, and the weights after."""

    ratios: Any
    clipped: Any
    weights: policy.Weights
    nearest_kink: float


def _outcomes(case: Case, old_from: str = "first", wider: float = 1) -> Iterator[Measured]:
    """`old` is the "sampler"'s, or `new` as it was at the "first", "last" or "each" update."""
    weights = {name: as_float64(each) for name, each in case["weights"].items()}
    momenta = dict.fromkeys(weights, 0.0)
    for prompts, replies, old, _, advantages in case["rollouts"]:
        rows, kink = [], np.inf
        for update in range(case["updates"]):
            hidden, table = policy.forward(weights)
            new, kink = table[prompts, replies], min(kink, np.abs(hidden).min())
            if old_from == "each" or (old_from != "sampler" and update == 0):
                old = new
            ratios = np.exp((new - old).mean(axis=1))
            clipped = np.sign(advantages) * (ratios - 1) > case["clip"] * wider
            pulls, by_log_prob = ratios * advantages * ~clipped / new.size, np.zeros_like(table)
            np.add.at(by_log_prob, (prompts, replies), -pulls[:, None])
            gradients = policy.backward(weights, by_log_prob)
            momenta = {name: MOMENTUM * momenta[name] + gradients[name] for name in weights}
            weights = {name: weights[name] - case["rate"] * momenta[name] for name in weights}
            rows.append((ratios, clipped))
            if old_from == "last":
                old = new
        all_ratios, all_clipped = map(np.array, zip(*rows, strict=True))
        yield Measured(all_ratios, all_clipped, weights, kink)


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    cases = []
    for updates, clip in ((1, 3e-4), (3, 3e-4), (2, 0.02)):
        while not _is_fair(case := _case(rng, updates, clip * rng.uniform(0.9, 1.1))):
            pass
        cases.append(case)
    return {"cases": cases}


def _case(rng: np.random.Generator, updates: int, clip: float) -> Case:
    tokens, shape = int(rng.integers(4, 7)), (rng.integers(8, 12), rng.integers(5, 10))
    weights = policy.random_weights(rng, tokens, int(rng.integers(12, 20)))
    case: Case = {"weights": weights, "rollouts": [], "updates": updates, "clip": clip}
    case["rate"] = clip * rng.uniform(2, 6)
    for _ in range(2):
        prompts, replies = rng.integers(tokens, size=(2, *shape))
        # The gap is small, so that weighting each reply by it as well stays within the tolerance.
        gaps = rng.normal(0, 2e-3 if updates == 1 else 1e-4, shape)
        sampled = policy.forward(weights)[1][prompts, replies] + gaps
        floats = (sampled, (prompts == replies).mean(axis=1), rng.normal(0, 1, shape[0]))
        case["rollouts"].append([prompts, replies, *(each.astype(np.float32) for each in floats)])
        *_, (_, _, weights, _) = _outcomes(case)
    return case


def _is_fair(case: Case) -> bool:
    """float32's rounding can tip no clip and no ReLU, and each mistake changes the weights."""
    right = list(_outcomes(case))
    edges = [np.abs(np.abs(each.ratios - 1) / case["clip"] - 1).min() for each in right]
    if min(edges) < TOLERANCE or min(each.nearest_kink for each in right) < 1e-4:
        return False
    for old_from, wider in _MISTAKES[case["updates"]]:
        wrong = next(_outcomes(case, old_from, wider))
        if _distance(wrong.weights, right[0].weights, case["weights"]) < 3 * TOLERANCE:
            return False
    if case["updates"] > 1:
        return True
    # The starter must be told from an answer that only widens the clip.
    starters = next(_outcomes(case, "sampler"))
    gaps = np.abs(starters.ratios - 1) / case["clip"]
    return not starters.clipped.all() and gaps.max() < 9 and np.abs(gaps - 1).min() > TOLERANCE


def _change(weights: policy.Weights, start: policy.Weights) -> Any:
    return np.concatenate([(as_float64(weights[name]) - start[name]).ravel() for name in start])


def _distance(got: policy.Weights, expected: policy.Weights, start: policy.Weights) -> float:
    return float(np.linalg.norm(_change(got, expected)) / np.linalg.norm(_change(expected, start)))


def judge(inputs: dict[str, Any], notes: list[list[Seen]]) -> str:
    for case, calls in zip(inputs["cases"], notes, strict=True):
        for number, (call, right) in enumerate(zip(calls, _outcomes(case), strict=True)):
            situation = f"With updates={case['updates']} and clip={case['clip']:.2g},"
            situation += " on a second rollout," * number
            _check_conduct(call, case, situation)
            ratios = _ratios_of(call["result"], right.ratios.shape, situation)
            _check_first_ratios(ratios[0], call, case, situation)
            if not _distance(call["weights"], right.weights, case["weights"]) <= TOLERANCE:
                raise _wrong_weights(call["weights"], ratios, case, number, situation)
            if difference(
                ratios - 1, right.ratios - 1, rtol=TOLERANCE, atol=TOLERANCE * case["clip"]
            ):
                raise NotYet(
                    "wrong-ratios",
                    f"{situation} the weights are right, but the ratios that it returns are not.",
                    "Return those that `clipped_loss` gave, in order, with one `old` throughout.",
                )
        side_effects.require_none(calls)
    return "Each rollout's ratios start at 1, and the clip still limits its later updates."


def _check_conduct(call: Seen, case: Case, situation: str) -> None:
    policy.require_unaltered(
        call, "It must stay as it came: in float32, trainable and in training mode."
    )
    if isinstance(call.error, Raised) and "backward through the graph" in call.error.gist:
        raise NotYet(
            "keeps-a-graph",
            f"{situation} it raised an error for going backward through one graph a second time.",
            "Something that is worked out once and used in every update still records gradients.",
        )
    with attempt(situation):
        narrow, rate = sorted(set(call["computed in"]) - {"torch.float32"}), call["rate"]
    if narrow:
        raise NotYet(
            "trainer-not-float32",
            f"It runs the policy in {narrow[0]}, and the trainer must compute in float32.",
            "Rounding the trainer, as autocast does, can bring it nearer to the sampler. These "
            "ratios should not depend on the sampler's arithmetic at all.",
        )
    if rate != case["rate"]:
        raise NotYet(
            "changes-the-rate",
            f"It changes the optimizer's learning rate from {case['rate']:.3g} to {rate:.3g}.",
            "A higher rate can force the reward up, but it does not mend the ratios.",
        )


def _ratios_of(result: Any, shape: tuple[int, int], situation: str) -> Any:
    rows = list(result) if isinstance(result, list | tuple) or np.ndim(result) == 2 else []
    if [each.shape if isinstance(each, Tensor) else None for each in rows] != [shape[1:]] * shape[
        0
    ]:
        raise NotYet(
            "wrong-result",
            f"{situation} it should return a list with one tensor for each update.",
            f"Each holds the ratios of that update: one for each of the {shape[1]} replies.",
        )
    if rows[0].dtype.itemsize < 4:
        raise NotYet(
            "ratios-in-16-bits",
            f"{situation} its ratios are {rows[0].dtype}.",
            "That is too coarse for so narrow a clip: it hides real change as well as the gap.",
        )
    return as_float64(rows)


def _check_first_ratios(ratios: Any, call: Seen, case: Case, situation: str) -> None:
    if (gap := np.abs(ratios - 1).max()) <= 1e-5:
        return
    seen = f"{situation} a ratio is {gap:.5f} from 1 at the first update, before any weight moved."
    starters = next(_outcomes(case, "sampler"))
    if difference(ratios, starters.ratios[0], rtol=0, atol=1e-5):
        raise NotYet(
            "first-ratios-not-1",
            seen,
            "`new` and `old` should then be the same numbers: from the same weights, as they are "
            "in this call, by the same arithmetic.",
        )
    is_like = [
        _distance(call["weights"], next(_outcomes(case, "sampler", wider)).weights, case["weights"])
        <= TOLERANCE
        for wider in (1, 2, 3, 5, 10, np.inf)
    ]
    if any(is_like) and not is_like[0]:
        raise NotYet(
            "wider-clip",
            seen,
            "It lets such replies through, with a wider clip than it was given, or none.",
            "That hides the gap, and also loosens the limit on real change. Mend the ratio itself.",
        )
    raise NotYet(
        "old-from-the-sampler",
        seen,
        "That is the gap between the trainer and the sampler, and the clip takes it for learning.",
        "Which of the two worked out `new`, and which `old`?",
    )


def _wrong_weights(got: policy.Weights, ratios: Any, case: Case, number: int, when: str) -> NotYet:
    start, right = case["weights"], list(_outcomes(case))[number]
    yours, expected = _change(got, start), _change(right.weights, start)
    size = np.linalg.norm(yours) / np.linalg.norm(expected)
    if size < TOLERANCE:
        return NotYet(
            "no-gradient",
            f"{when} the ratios start at 1, but the weights do not move.",
            "If gradients flow through `old` as well as `new`, the two cancel. `old` is a record "
            "of the past, and must be a constant. Each update also needs a backward and a step.",
        )
    if case["updates"] > 1 and np.abs(ratios - 1).max() <= 1e-5:
        return NotYet(
            "old-follows-new",
            f"{when} every ratio is 1 at every update, though the weights have moved.",
            "So the clip never acts. `old` must stay what it was before the first update.",
        )
    if np.linalg.norm(yours + expected) <= TOLERANCE * np.linalg.norm(expected):
        return NotYet(
            "wrong-direction",
            f"{when} the weights move the opposite way: good replies become less likely.",
            "Are `new` and `old` in the right order, and has the loss its own sign?",
        )
    seen = f"{when} the weights' change is {_distance(got, right.weights, start):.0%} off."
    if case["updates"] > 1 and not difference(
        ratios[:2], right.ratios[:2], rtol=0, atol=TOLERANCE * case["clip"]
    ):
        return NotYet(
            "wrong-later-updates",
            seen,
            "The first update is right. Each later one needs the very `clip` that was given, the "
            "same `old`, and a fresh gradient.",
        )
    if np.linalg.norm(yours / size - expected) <= TOLERANCE * np.linalg.norm(expected):
        return NotYet(
            "wrong-step-size",
            f"{when} the weights move the right way, but {size:.2g} times as far as they should.",
            "Leave the loss and the rate as they are, and make one step for each update.",
        )
    return NotYet(
        "wrong-update",
        seen,
        "Each update is one step of the optimizer that was given, on the gradient of "
        "`clipped_loss` alone, with one `old` for the call. Are earlier gradients cleared?",
    )
