"""The check of `arelu`."""

from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l01_custom_activation import formula
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, difference, raised

DTYPES = ("float16", "bfloat16", "float32")


def check(arelu: Any, context: Context) -> str:
    tf, rng = tensorflow.load(), context.rng()
    inputs = {dtype: formula.sample(rng, dtype) for dtype in DTYPES}
    _require_it_runs(arelu, inputs)
    # Values that only float16 cannot hold show a detour through it.
    inputs["bfloat16"] = formula.sample(rng, "bfloat16", decades=9)
    alphas = (rng.uniform(0.1, 0.7), rng.uniform(1.2, 2), rng.uniform(-1, -0.2))
    betas = (rng.uniform(-2, -0.5), rng.uniform(0.2, 1), rng.uniform(3, 5))
    settings = [
        (round(float(a), 3), round(float(b), 3)) for a, b in zip(alphas, betas, strict=True)
    ]
    for dtype, x in inputs.items():
        situation = f"With {dtype} input"
        with attempt(situation):
            formula.require_output(arelu(x), x, formula.ALPHA, formula.BETA, situation)
            for alpha, beta in settings:
                formula.require_output(arelu(x, alpha=alpha, beta=beta), x, alpha, beta, situation)
        alpha, beta = settings[0]
        situation = f"Traced by tf.function, with {dtype} input of any batch size,"
        with attempt(
            situation, "Keras traces it to train, so use tensor ops on x.", turn="eager-only"
        ):
            traced = tf.function(
                lambda x, alpha=alpha, beta=beta: arelu(x, alpha, beta),
                input_signature=[tf.TensorSpec((None, *x.shape[1:]), dtype)],
            )
            formula.require_output(traced(x), x, alpha, beta, situation)
        _require_gradient(arelu, x, alpha, beta)
    for dtype in ("float16", "bfloat16"):
        formula.require_no_wider_copy(arelu, inputs[dtype])
    for policy in ("mixed_float16", "mixed_bfloat16"):
        situation, x = f"With float32 input under the policy {policy}", inputs["float32"]
        with tensorflow.policy(policy), attempt(situation, turn="follows-policy"):
            formula.require_output(arelu(x), x, formula.ALPHA, formula.BETA, situation)
    return "Right in all three dtypes, eager and traced, with no wider copy of x."


def _error_from(arelu: Any, x: Any) -> Exception | None:
    try:
        arelu(x)
    except Exception as error:
        return error
    return None


def _require_it_runs(arelu: Any, inputs: dict[str, Any]) -> None:
    errors = {dtype: _error_from(arelu, x) for dtype, x in inputs.items()}
    works = [dtype for dtype, error in errors.items() if error is None]
    dtype, error = next(((d, e) for d, e in errors.items() if e), ("", None))
    if error is None:
        return
    lines = raised(f"With {dtype} input", error)
    if not works:
        raise NotYet("raises", *lines)
    lines.insert(0, f"With {' or '.join(works)} input it runs.")
    if "float16" in works:
        advice = "It looks as if a dtype is named in your code. Which one should the slopes follow?"
        raise NotYet("names-float16", *lines, advice)
    with tensorflow.policy("mixed_float16"):
        if _error_from(arelu, inputs["float16"]) is None:
            advice = "It follows the global policy, but a layer may have a policy of its own."
            raise NotYet("follows-policy", *lines, advice)
    raise NotYet("mixes-dtypes", *lines, "A float32 tensor still meets a float16 one.")


def _require_gradient(arelu: Any, x: Any, alpha: float, beta: float) -> None:
    tf, dtype = tensorflow.load(), x.dtype.name
    with attempt(f"Taking its gradient in {dtype},"), tf.GradientTape() as tape:
        tape.watch(x)
        gradient = tape.gradient(arelu(x, alpha, beta), x)
    if gradient is None:
        raise NotYet("no-gradient", "No gradient reaches x, so the layers before it cannot learn.")
    expected = formula.slopes(x, alpha, beta)
    if gap := difference(gradient, expected, rtol=0, atol=formula.TOLERANCE[dtype]):
        raise NotYet(
            "wrong-gradient", f"The values are right, but for the {dtype} gradient: {gap}."
        )
