"""What the picture shows: each layer's dtypes and ranges, and the loss scale over time."""

from dataclasses import dataclass, field

from halfmeasures.numerics import FLOAT8_E4M3, FLOAT8_E5M2, Format, RangeSummary

FLOAT8_COLUMNS = {"cast to E4M3": FLOAT8_E4M3, "cast to E5M2": FLOAT8_E5M2}
"""Each is drawn against its own format, and every other column against the trace's."""
COLUMNS = ("activations", "gradients", "updates", "optimizer state", *FLOAT8_COLUMNS)


@dataclass
class Row:
    """One layer, or the loss. Ranges hold the values that float32 gives."""

    name: str
    """In PyTorch it is dotted, as `named_modules` gives it, and "" for the model's own code."""
    input_dtypes: tuple[str, ...] = ()
    weight_dtypes: tuple[str, ...] = ()
    output_dtypes: tuple[str, ...] = ()
    compute_dtype: str = ""
    """What a Keras layer casts its inputs and weights to."""
    raised: bool = False
    narrow: dict[str, RangeSummary] = field(default_factory=dict)
    """For each of `COLUMNS`, the values that the model keeps in 16 bits or fewer."""
    wide: dict[str, RangeSummary] = field(default_factory=dict)
    """The values that it keeps in float32, to which the format's limits do not apply."""
    updates: int = 0
    lost_updates: int = 0
    """How many of `updates` left their weight where it was."""
    stretch: float = 0.0
    """The most by which a step on these weights was longer than in float32, as a factor."""

    def add(self, column: str, summary: RangeSummary, *, narrow: bool) -> None:
        ranges = self.narrow if narrow else self.wide
        ranges[column] = ranges[column] + summary if column in ranges else summary

    @property
    def dtypes(self) -> tuple[str, str, str]:
        """The input, weight and output dtypes as text."""
        output = "raised" if self.raised else "+".join(self.output_dtypes)
        return "+".join(self.input_dtypes), "+".join(self.weight_dtypes), output


@dataclass(frozen=True)
class FirstBreak:
    """Where an inf or a NaN first appeared, leaving out those that a loss scaler skips over."""

    row: str
    """A row's name, or "optimizer"."""
    column: str
    """One of `COLUMNS`."""
    step: int
    """Counting from 1."""


@dataclass
class Trace:
    """The rows in the order in which the layers first ran."""

    format: Format
    rows: list[Row]
    losses: list[float] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    stride: int = 1
    """How many steps each point covers: it is their mean loss, or their lowest scale."""
    first_break: FirstBreak | None = None

    def format_of(self, column: str) -> Format:
        return FLOAT8_COLUMNS.get(column, self.format)


def dtype_table(rows: list[Row]) -> list[list[str]]:
    """A heading, then each row's dtypes. Only Keras has a compute dtype."""
    table = [["input", "weights", "output"], *(list(row.dtypes) for row in rows)]
    if any(row.compute_dtype for row in rows):
        computes = ["compute", *(row.compute_dtype for row in rows)]
        for cells, compute in zip(table, computes, strict=True):
            cells.insert(2, compute)
    return table
