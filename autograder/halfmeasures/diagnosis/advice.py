"""A finding, and for each cause what to try and the lesson that teaches it."""

import enum
from dataclasses import asdict, dataclass, field, replace

from halfmeasures.diagnosis.measure.evidence import Framework, Role
from halfmeasures.diagnosis.measure.sources import text_in_a_cell


class Cause(enum.StrEnum):
    DTYPE_MISMATCH = "dtype-mismatch"
    FORWARD_OVERFLOW = "forward-overflow"
    EPSILON_UNDERFLOW = "epsilon-underflow"
    GRADIENT_UNDERFLOW = "gradient-underflow"
    LOST_UPDATE = "lost-update"
    OPTIMIZER_STATE = "optimizer-state"
    PRECISION_LOSS = "precision-loss"
    LOSS_SCALE_MISUSE = "loss-scale-misuse"
    STALE_CAST = "stale-cast"


_IN_FLOAT32 = {
    "keras": 'compute this in float32: give the layer or loss dtype="float32", or cast the op\'s '
    "inputs to float32.",
    "torch": "run the whole module in float32, with its weights and inputs, and with autocast off. "
    "Keep its result in float32 until that is back in range.",
    "gluon": 'compute this in float32, with astype("float32").',
}
_UNTRIED = "A suggestion, which was not run:"
_TO_PROVE = {"torch": " halfmeasures.find_fix looks for a fix, and proves it by running it."}

ADVICE: dict[str, tuple[str, dict[str, str]]] = {
    Cause.DTYPE_MISMATCH: (
        "01-custom-activation",
        {
            "keras": "Make constants, random numbers and states in the dtype of the tensor that "
            "they meet: dtype=x.dtype, or tf.cast(value, x.dtype). If the op has no 16-bit form, "
            'give the layer dtype="float32".',
            "torch": "Cast one side to the other's dtype at this line: value.to(other.dtype). "
            "Autocast does not cast for in-place ops, and it is off in a custom backward unless "
            "that has torch.amp.custom_bwd. If the op has no 16-bit form, give it .float() inputs "
            "inside torch.autocast(device, enabled=False).",
        },
    ),
    Cause.FORWARD_OVERFLOW: ("06-overflow", {}),
    Cause.EPSILON_UNDERFLOW: ("06-overflow", {}),
    Cause.PRECISION_LOSS: ("06-overflow", {}),
    Cause.GRADIENT_UNDERFLOW: (
        "05-amp-optimizer",
        {
            "keras": "Scale the loss: wrap the optimizer in keras.optimizers.LossScaleOptimizer "
            "and, in a step of your own, differentiate optimizer.scale_loss(loss). If there is a "
            "scale already, raise it.",
            "torch": "Scale the loss with torch.amp.GradScaler: scaler.scale(loss).backward(), "
            "scaler.step(optimizer), scaler.update(). If there is a scale already, raise it. "
            "bfloat16 needs no scale.",
        },
    ),
    Cause.LOST_UPDATE: (
        "02-gluon-cast",
        {
            "keras": 'Keep this variable in float32: use a "mixed_" policy, and for a variable '
            "that a layer updates itself, add_weight(..., autocast=False) and a float32 update.",
            "torch": "Keep what is updated in float32: load weights in float32 and let "
            "torch.autocast make the 16-bit copies, as TrainingArguments(bf16=True) does under "
            "Trainer. Call .float() on averages and totals.",
        },
    ),
    Cause.OPTIMIZER_STATE: (
        "04-adam-nan",
        {
            "keras": 'Keep the weights and the optimizer\'s state in float32, as a "mixed_" policy '
            "does. With float16 state, an epsilon near 1e-4 is a stopgap.",
            "torch": "Keep trainable weights in float32, since the optimizer's state takes their "
            "dtype, and save that state in float32 too. With float16 state, eps=1e-4 is a stopgap.",
        },
    ),
    Cause.LOSS_SCALE_MISUSE: (
        "05-amp-optimizer",
        {
            "keras": "Scale once and unscale once: differentiate optimizer.scale_loss(loss), and "
            "hand the gradients unchanged to the same LossScaleOptimizer, whose scale adapts. To "
            "clip, set clipnorm on the inner optimizer.",
            "torch": "Keep one GradScaler, and call scaler.scale(loss).backward() for every loss. "
            "Then, once an update: scaler.unscale_(optimizer) before you clip or change gradients, "
            "scaler.step(optimizer) for each optimizer, and last scaler.update().",
        },
    ),
    Cause.STALE_CAST: (
        "02-gluon-cast",
        {
            "torch": "Put only the forward pass and the loss inside torch.autocast, so that the "
            "block ends before each update, or pass cache_enabled=False.",
        },
    ),
}

_PYTORCH_LESSONS = {
    Cause.DTYPE_MISMATCH: "08-autocast",
    Cause.FORWARD_OVERFLOW: "08-autocast",
    Cause.GRADIENT_UNDERFLOW: "08-autocast",
    Cause.OPTIMIZER_STATE: "08-autocast",
    Cause.LOSS_SCALE_MISUSE: "08-autocast",
    Cause.STALE_CAST: "08-autocast",
    Cause.LOST_UPDATE: "09-bfloat16",
    Cause.PRECISION_LOSS: "09-bfloat16",
}
_SCALE_FIRST = (
    "Before the cast, divide by a scale that takes the largest magnitude to the format's largest "
    "value, and multiply the product by it afterwards."
)
_IN_FLOAT8 = {
    Cause.FORWARD_OVERFLOW: f"{_SCALE_FIRST} If the scale comes from earlier steps, also clamp to "
    "the format's range.",
    Cause.EPSILON_UNDERFLOW: "Put a floor, such as 1e-30, under the scale or the largest magnitude "
    "that it is made from.",
}
_MORE_SCALES = (
    "One scale cannot serve these values. Use one for each row, or for each block of a row."
)

_FOR_THE_CAUSE = {
    Cause.EPSILON_UNDERFLOW: "Use a guard that survives rounding: in float16, 1e-4 beside 0 and "
    "1e-3 beside 1; in bfloat16, 1e-2 beside 1.",
}
_FOR_THE_ROLE = {
    Role.RESULT: "The output itself is too large for the format. If it is meant to be, divide the "
    "targets by a constant, and multiply the output by it in float32.",
    Role.BUFFER: "Keep this tensor in float32. Casting a model casts its buffers too.",
    Role.STORED: "The value was too large when it was made, so store it in float32.",
    Role.CAST: "Cast these values later, or not at all. Keep ids and positions as integers.",
    Role.CONSTANT: "Use a constant that the format holds. Keep ids and positions as integers.",
}
"""Where running the op in float32 would come too late."""


@dataclass(frozen=True)
class Finding:
    """One fault: its cause, the layer (or "loss" or "optimizer") where it starts, and why."""

    cause: str
    where: str
    evidence: str
    fix: str
    lesson: str
    source: str = ""
    """The `file:line` of the op, in the model's or the user's code."""
    label: str = ""
    """`where` in words, if the name alone says too little."""
    role: Role = field(default=Role.OTHER, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        cause: str,
        where: str,
        evidence: str,
        *,
        framework: Framework = "keras",
        role: Role = Role.OTHER,
        source: str = "",
        fix: str = "",
    ) -> "Finding":
        """A finding with the advice for its cause, its framework and the kind of op at fault."""
        cause = Cause(cause)
        lesson, fixes = ADVICE[cause]
        is_a_mask = (cause, role) == (Cause.FORWARD_OVERFLOW, Role.CONSTANT)
        if framework == "torch" and not is_a_mask:
            lesson = _PYTORCH_LESSONS.get(cause, lesson)
        fix = fix or fixes.get(framework) or next(iter(fixes.values()), "")
        if not fix:
            first = _FOR_THE_ROLE.get(role) or _FOR_THE_CAUSE.get(cause)
            wide = _IN_FLOAT32[framework]
            fix = f"{first} Or {wide}" if first else wide[0].upper() + wide[1:]
        fix = f"{_UNTRIED} {fix[0].lower()}{fix[1:]}{_TO_PROVE.get(framework, '')}"
        if framework == "torch" and lesson not in _PYTORCH_LESSONS.values():
            fix += " The lesson on this is in TensorFlow, and its arithmetic is the same."
        return cls(cause.value, where, evidence, fix, lesson, source, role=role)

    @classmethod
    def of_float8(
        cls, cause: Cause, where: str, evidence: str, source: str, is_scaled: bool
    ) -> "Finding":
        """A finding at a cast to float8, where the cure is a scale and not a wider dtype."""
        fix = _MORE_SCALES if is_scaled else _IN_FLOAT8.get(cause, _SCALE_FIRST)
        return cls(
            cause.value,
            where,
            evidence,
            f"{_UNTRIED} {fix[0].lower()}{fix[1:]}",
            "10-float8",
            source,
        )

    def in_inference(self) -> "Finding":
        """With the lesson on serving, where that teaches it."""
        is_taught = self.cause in (Cause.FORWARD_OVERFLOW, Cause.PRECISION_LOSS)
        is_taught &= self.role is not Role.CONSTANT
        is_pytorchs = self.lesson in _PYTORCH_LESSONS.values()
        return replace(self, lesson="11-serving") if is_taught and is_pytorchs else self

    def as_dict(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if name != "role"}

    @property
    def edit(self) -> str:
        """`fix`, as it is shown beside remedies."""
        return self.fix.replace(_TO_PROVE["torch"], "")

    @property
    def line(self) -> str:
        """`source`, and in a notebook the line's text too."""
        return f"{self.source}  {text_in_a_cell(self.source)}".strip()

    @property
    def place(self) -> str:
        """`where`, in words also for a PyTorch model's own code, whose name is ""."""
        return self.label or self.where or "the model's own forward"
