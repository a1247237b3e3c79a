"""The two marks. Each has its own words and shape, so that neither rests on colour."""

from dataclasses import dataclass

from halfmeasures.diagnosis.render.sheet import INK, Sheet
from halfmeasures.plotting import PURPLE

OPTIMIZER, LOSS = "optimizer", "loss"


@dataclass(frozen=True)
class Mark:
    words: str
    fill: str
    ink: str
    thickness: float

    def tag(self, sheet: Sheet, left: float, top: float) -> float:
        """Write the mark's words. Returns their right edge."""
        return sheet.tag(left, top, self.words, fill=self.fill, ink=self.ink)

    def frame(self, sheet: Sheet, left: float, top: float, width: float, height: float) -> None:
        style = {"edgecolor": self.fill, "linewidth": self.thickness, "gid": self.words}
        sheet.box(left, top, width, height, fill=False, zorder=1.5, **style)


FIRST_BREAK = Mark("first inf or NaN", INK, "white", 1.3)
ACCUSED = Mark("accused", PURPLE, "black", 2.4)
