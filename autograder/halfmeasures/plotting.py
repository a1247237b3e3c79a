"""One look for every figure: colour-blind-safe, on its own white card so that any theme suits."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The Okabe-Ito palette.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#666666"

DTYPE_COLOURS = {"float16": ORANGE, "float32": BLUE, "bfloat16": GREEN, "float64": PURPLE}

# JupyterLab ignores a PNG's alt text, and in an untrusted notebook it drops an image given as HTML.
# So the text follows the PNG as a caption, which moves itself into the image where scripts run.
_CAPTION = """<small>{}</small><script>(script => {{
  const row = script?.closest(".jp-OutputArea-child");
  const image = row?.previousElementSibling?.querySelector("img");
  if (image) [image.alt, row.style.display] = [script.previousSibling.textContent, "none"];
}})(document.currentScript)</script>"""


class Image:
    """A PNG and its description. A notebook shows it as a cell's last line, or through `show`."""

    def __init__(self, png: bytes, alt: str) -> None:
        self.png, self.alt = png, alt

    def _repr_png_(self) -> tuple[bytes, dict[str, str]]:
        return self.png, {"alt": self.alt}

    def _ipython_display_(self) -> None:
        from IPython.display import display

        for data, metadata in self.displays():
            display(data, metadata=metadata, raw=True)

    def displays(self) -> list[tuple[dict[str, str], dict[str, Any]]]:
        """The data and metadata of its two outputs in a notebook: the image, and its caption."""
        image = {"image/png": base64.b64encode(self.png).decode(), "text/plain": repr(self)}
        caption = {"text/html": _CAPTION.format(html.escape(self.alt))}
        return [(image, {"image/png": {"alt": self.alt}}), (caption, {})]

    def __repr__(self) -> str:
        return f"<Picture: {self.alt}>"

    def show(self) -> None:
        """Display the picture in a notebook. Anywhere else this does nothing."""
        try:
            from IPython import get_ipython
            from IPython.display import display
        except ImportError:
            return
        if get_ipython() is not None:
            display(self)


class Picture(Image):
    """A finished figure."""

    def __init__(self, figure: "Figure", alt: str) -> None:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100, facecolor="white")
        super().__init__(buffer.getvalue(), alt)
        self.figure = figure


def new_figure(
    title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (8, 3.4), **grid: Any
) -> tuple["Figure", Any]:
    """A figure whose title states its point, and its axes. It touches no pyplot state."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained", facecolor="white")
    # Wrapping measures the text as mathematics even so, and can fail on a dollar sign.
    figure.suptitle(title, fontsize=12, fontweight="bold", wrap="$" not in title, parse_math=False)
    axes = figure.subplots(rows, columns, **grid)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(color="#E6E6E6", linewidth=0.8)
        each.set_axisbelow(True)
    return figure, axes


def loss_curves(title: str, runs: Mapping[str, Sequence[float]]) -> Picture:
    """Up to three runs' training losses, smoothed. The first is the one to compare with."""
    figure, axes = new_figure(title, size=(8, 3))
    looks = ((SKY, "-", 4), (RED, "--", 1.5), ("black", ":", 1.5))  # The first shows under another.
    for (name, losses), (colour, style, width) in zip(runs.items(), looks, strict=False):
        window = max(1, len(losses) // 20)
        smooth = np.convolve(losses, np.ones(window) / window, mode="valid")
        axes.plot(
            np.arange(len(smooth)) + window,
            smooth,
            style,
            color=colour,
            label=name,
            linewidth=width,
        )
    axes.set(xlabel="training step", ylabel="training loss (smoothed)", ylim=(0, None))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, title)
