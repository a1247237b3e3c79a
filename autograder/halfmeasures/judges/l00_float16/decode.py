"""The check of `decode`."""

import numpy as np

from halfmeasures.judges.judging import NotYet, attempt
from halfmeasures.lessons.seen import Seen


def inputs(rng: np.random.Generator) -> list[tuple[int, int, int]]:
    return [
        (sign, exponent, mantissa)
        for exponent in (*range(1, 31), 0)
        for mantissa in (*map(int, rng.integers(2, 1023, 3)), 1023, 1, 0)
        for sign in (0, 1)
    ]


def judge(inputs: list[tuple[int, int, int]], outputs: list[Seen]) -> str:
    for (sign, exponent, mantissa), seen in zip(inputs, outputs, strict=True):
        call = f"decode({sign}, {exponent}, {mantissa})"
        with attempt(f"For {call}"):
            got = float(seen["result"])
        expected = float(np.uint16(sign << 15 | exponent << 10 | mantissa).view(np.float16))
        if got != expected:
            turn, advice = _mistake(got, expected, exponent)
            raise NotYet(turn, f"{call} gave {got:.8g}; NumPy reads {expected:.8g}.", advice)
    return "Exact for normal numbers, subnormals and zero."


def _mistake(got: float, expected: float, exponent: int) -> tuple[str, str]:
    if got == -expected:
        return "loses-sign", "The size is right. Every kind of number has a sign."
    if exponent:
        return "wrong-normal", "The starter was right for exponents 1 to 30: keep that formula."
    if got == 0:
        return "flushes-subnormals", "Exponent 0 holds more than zero: it holds the subnormals."
    if got == expected / 2:
        return (
            "subnormals-halved",
            "That is half. Subnormals are spaced as exponent 1's values are.",
        )
    if abs(got) >= 2**-15 * (1 + abs(expected) * 2**14):
        return "keeps-leading-one", "With a leading 1 in every number, which pattern would be 0?"
    return "wrong-subnormal", "Exponent 0 should step evenly from 0 up to the smallest normal."
