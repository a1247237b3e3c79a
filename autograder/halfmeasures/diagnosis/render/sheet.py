"""A white figure, laid out in pixels from its top left corner."""

import warnings
from functools import lru_cache
from typing import Any

WIDE, NARROW, MARGIN = 900, 580, 12
FONT = 8.5
"""The smallest type, in points: nearly 12 pixels."""
LINE = 16
"""The height of a line of that type."""
INK = "#1A1A1A"
_DPI = 100  # As `Picture` saves it.
_TAG_PADDING = 4


@lru_cache(maxsize=4096)
def text_width(text: str, *, size: float = FONT, bold: bool = False) -> float:
    """How many pixels one line of plain text takes."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    font = FontProperties(size=size, weight="bold" if bold else "normal")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        width, _, _ = RendererAgg(1, 1, _DPI).get_text_width_height_descent(text, font, False)
    return float(width)


def wrap(pieces: list[str], width: float, *, size: float = FONT, bold: bool = False) -> list[str]:
    """Join pieces with spaces into lines. A piece is broken only if it is wider than a line."""

    def fits(text: str) -> bool:
        return text_width(text, size=size, bold=bold) <= width

    lines: list[str] = []
    for piece in pieces:
        if lines and fits(f"{lines[-1]} {piece}"):
            lines[-1] += f" {piece}"
        elif fits(piece) or len(piece) == 1:
            lines.append(piece)
        else:
            half = len(piece) // 2
            parts = piece.split() if " " in piece else [piece[:half], piece[half:]]
            lines += wrap(parts, width, size=size, bold=bold)
    return lines


class Sheet:
    """Draw from the top down, and call `cut` once the height is known."""

    def __init__(self, width: int) -> None:
        from matplotlib.figure import Figure

        self.width, self.room = width, width - 2 * MARGIN
        self.figure = Figure(dpi=_DPI, facecolor="white")
        self.figure.set_layout_engine("none")
        self._front = self.figure.add_axes((0, 0, 1, 1), zorder=1)
        self._front.set_axis_off()
        self._boxes: list[tuple[Any, float, float, float, float]] = []

    def text(self, x: float, top: float, text: str, *, bold: bool = False, **style: Any) -> None:
        """One line of text, drawn as it is and never as mathematics."""
        style = {"size": FONT, "color": INK, "weight": "bold" if bold else "normal", **style}
        baseline = top + LINE - 4
        self._front.text(x, baseline, text, va="baseline", parse_math=False, usetex=False, **style)

    def box(self, left: float, top: float, width: float, height: float, **style: Any) -> None:
        from matplotlib.patches import Rectangle

        style.setdefault("linewidth", 0)
        self._front.add_artist(Rectangle((left, top), width, height, **style))

    def tag(self, left: float, top: float, text: str, *, fill: str, ink: str) -> float:
        """Bold words on a block of colour. Returns its right edge."""
        width = text_width(text, bold=True) + 2 * _TAG_PADDING
        self.box(left, top, width, LINE, facecolor=fill, zorder=2)
        self.text(left + _TAG_PADDING, top, text, bold=True, color=ink)
        return left + width

    def axes(self, left: float, top: float, width: float, height: float) -> Any:
        """Axes that lie behind the sheet's own text and boxes."""
        axes = self.figure.add_axes((0, 0, 1, 1), facecolor="white")
        axes.tick_params(labelsize=FONT, colors=INK, length=3, pad=2)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(INK)
        axes.grid(visible=False)
        self._boxes.append((axes, left, top, width, height))
        return axes

    def cut(self, bottom: float) -> None:
        """End the sheet here."""
        bottom = round(bottom)
        self.figure.set_size_inches(self.width / _DPI, bottom / _DPI)
        self._front.set(xlim=(0, self.width), ylim=(bottom, 0))
        for axes, left, top, width, height in self._boxes:
            axes.set_position(
                (
                    left / self.width,
                    1 - (top + height) / bottom,
                    width / self.width,
                    height / bottom,
                )
            )
