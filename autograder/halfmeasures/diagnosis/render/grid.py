"""Draw the rows of the picture: a name over its dtypes, then a note over each histogram."""

from collections.abc import Collection, Sequence

from halfmeasures.diagnosis.render.folding import LONG_STEP, merge
from halfmeasures.diagnosis.render.labels import fit_name, fit_run
from halfmeasures.diagnosis.render.marks import ACCUSED, FIRST_BREAK, OPTIMIZER
from halfmeasures.diagnosis.render.sheet import LINE, MARGIN, WIDE, Sheet, text_width, wrap
from halfmeasures.diagnosis.render.strips import draw_strips, losses, percent, tick_decades
from halfmeasures.diagnosis.trace import Row, Trace, dtype_table
from halfmeasures.plotting import DTYPE_COLOURS, GREY, RED

_BARS, _ROOMY_BARS, _STUB, _GAP, _PADDING = 18, 26, 4, 8, 3
_NAMES, _ROOMY_NAMES = 312, 380
_MANY_ROWS = 12  # Past this, bars are lower, and magnitudes are labelled above the rows too.
_BRIEF = {"bfloat": "bf", "float": "f", "int": "i", "complex": "c"}
_OPTIMIZER_COLUMNS = ("updates", "optimizer state")
_SHORT_TITLES = {"optimizer state": "state", "cast to E4M3": "to E4M3", "cast to E5M2": "to E5M2"}


def notes(row: Row, column: str) -> list[str]:
    """What the format does to one layer's values of one kind."""
    if column == "updates" and row.stretch > LONG_STEP:
        factor = f"{row.stretch:,.0f}" if row.stretch < 1e9 else f"{row.stretch:.0e}"
        return [f"up to {factor} × float32's"]
    if column == "updates" and row.lost_updates:
        return [f"{percent(row.lost_updates / row.updates)} lost"]
    if column in row.narrow:
        return losses(row.narrow[column])
    wide = row.wide.get(column)
    return [note for note in losses(wide) if "NaN" in note] if wide else []


def _note_lines(row: Row, column: str, width: float) -> list[str]:
    told = notes(row, column)
    summary = row.narrow.get(column) or row.wide.get(column)
    if not told and summary and summary.count == summary.zeros:
        return ["all 0"]
    return wrap([f"{note}," for note in told[:-1]] + told[-1:], width)


def _fit_dtypes(text: str, width: float) -> str:
    brief = text
    for long, short in _BRIEF.items():
        brief = brief.replace(long, short)
    choices = [brief, f"{text.count('+') + 1} dtypes"] if "+" in text else [text, brief]
    fitting = (choice for choice in choices if text_width(choice) <= width)
    return next(fitting, None) or fit_name(brief, lambda cut: text_width(cut) <= width)


class Grid:
    """The runs of rows, one line each, against the columns."""

    def __init__(
        self,
        sheet: Sheet,
        trace: Trace,
        runs: Sequence[Sequence[Row]],
        columns: Sequence[str],
        accused: Collection[str],
    ) -> None:
        self.sheet, self.trace, self.runs, self.columns = sheet, trace, runs, columns
        self.rows = [merge(run) for run in runs]
        self.is_tall = len(runs) > _MANY_ROWS
        self.bars = _BARS if self.is_tall else _ROOMY_BARS
        self.names_width = _NAMES if len(columns) > 2 or sheet.width < WIDE else _ROOMY_NAMES
        pitch = (self.sheet.room - self.names_width) / max(len(columns), 1)
        self.width = pitch - _GAP
        self.lefts = {
            column: MARGIN + self.names_width + _GAP + index * pitch
            for index, column in enumerate(columns)
        }
        singles = {index: run[0].name for index, run in enumerate(runs) if len(run) == 1}
        self.accused_rows = {index for index, name in singles.items() if name in accused}
        self.accused_columns = [
            column for column in columns if OPTIMIZER in accused and column in _OPTIMIZER_COLUMNS
        ]
        self.broken_cell: tuple[int, str] | None = None
        self.broken_column: str | None = None
        if first := trace.first_break:
            # Nested Keras models can repeat a name. A row with something to show is the likelier.
            named = [index for index, name in singles.items() if name == first.row]
            named.sort(key=lambda index: not notes(self.rows[index], first.column))
            if named:
                self.broken_cell = named[0], first.column
            elif first.row == OPTIMIZER:
                self.broken_column = first.column

    def draw(self, top: float) -> float:
        """Returns the lower edge."""
        broken_top = top + (LINE + _PADDING if self.accused_columns else 0)
        heading_top = broken_top + (LINE if self.broken_column else 0)
        heading, *dtypes = dtype_table(self.rows)
        self._draw_dtypes(heading, heading_top + LINE * self.is_tall, chips=False)
        for column, left in self.lefts.items():
            title = _SHORT_TITLES.get(column, column) if len(self.columns) > 4 else column
            self.sheet.text(left + self.width / 2, heading_top, title, bold=True, ha="center")
        edges = [heading_top + LINE * (1 + self.is_tall) + _PADDING]
        for index, cells in enumerate(dtypes):
            edges.append(self._draw_row(index, cells, edges[-1]))
        for column in self.columns:
            self._draw_histograms(column, edges)
        bottom = edges[-1] + LINE + 2 * _PADDING
        if self.columns:
            words = "magnitude"
            self.sheet.text(MARGIN + self.names_width, edges[-1] + 2, words, ha="right", color=GREY)
        if self.accused_columns:
            left, right = self.lefts[self.accused_columns[0]], self.lefts[self.accused_columns[-1]]
            span = right + self.width - left + _GAP
            ACCUSED.frame(self.sheet, left - _GAP / 2, top, span, bottom - top + _PADDING)
            ACCUSED.tag(self.sheet, left - _GAP / 2, top)
        if self.broken_column:
            left = self.lefts[self.broken_column]
            FIRST_BREAK.frame(self.sheet, left, broken_top, self.width, bottom - broken_top)
            FIRST_BREAK.tag(self.sheet, left, broken_top)
        return bottom + 2 * _PADDING

    def _draw_row(self, index: int, dtypes: list[str], top: float) -> float:
        """All but the histograms. A row grows to hold its notes. Returns its lower edge."""
        row, is_accused = self.rows[index], index in self.accused_rows
        cells = {
            column: _note_lines(row, column, self.width - 2 * _PADDING) for column in self.lefts
        }
        broken = [column for column in cells if (index, column) == self.broken_cell]
        lines = max([1 + is_accused, *(len(cells[c]) + (c in broken) for c in cells)])
        bars_top = top + _PADDING + lines * LINE
        bottom = bars_top + self.bars + _PADDING
        self.sheet.box(MARGIN, top, self.sheet.room, 1, facecolor="#D0D0D0")
        self._draw_name(index, bars_top - LINE)
        self._draw_dtypes(dtypes, bars_top + 1, chips=True)
        for column, cell in cells.items():
            for above, line in enumerate(reversed(cell), 1):
                self.sheet.text(self.lefts[column] + _PADDING, bars_top - above * LINE, line)
        if is_accused:
            ACCUSED.frame(self.sheet, MARGIN / 2, top, self.sheet.width - MARGIN, bottom - top)
            ACCUSED.tag(self.sheet, MARGIN / 2, top)
        for column in broken:
            FIRST_BREAK.frame(self.sheet, self.lefts[column], top, self.width, bottom - top)
            FIRST_BREAK.tag(self.sheet, self.lefts[column], top)
        return bottom

    def _draw_name(self, index: int, top: float) -> None:
        names = [row.name for row in self.runs[index]]
        bold = index in self.accused_rows

        def fits(text: str) -> bool:
            return text_width(text, bold=bold) <= self.names_width

        if len(names) == 1:
            self.sheet.text(MARGIN, top, fit_name(names[0], fits), bold=bold, gid="row")
        else:
            self.sheet.text(
                MARGIN, top, fit_run(names, fits), style="italic", color=GREY, gid="row"
            )

    def _draw_dtypes(self, cells: list[str], top: float, *, chips: bool) -> None:
        pitch = self.names_width / len(cells)
        width = pitch - 2 * _PADDING
        for index, text in enumerate(cells):
            left, raised = MARGIN + index * pitch, text == "raised"
            if text and chips:
                colour = RED if raised else DTYPE_COLOURS.get(text, GREY)
                alpha = 0.7 if raised else 0.22
                self.sheet.box(left, top, width, LINE, facecolor=colour, alpha=alpha)
            if text:
                words = _fit_dtypes(text, width - 2)
                self.sheet.text(left + width / 2, top, words, ha="center", bold=raised or not chips)

    def _draw_histograms(self, column: str, edges: list[float]) -> None:
        axes = self.sheet.axes(self.lefts[column], edges[0], self.width, edges[-1] - edges[0])
        draw_strips(
            axes,
            [row.narrow.get(column) or row.wide.get(column) for row in self.rows],
            self.trace.format_of(column),
            bases=[edge - _PADDING for edge in edges[1:]],  # Clear of a frame round the row.
            height=self.bars,
            stub=_STUB,
            spared={index for index, row in enumerate(self.rows) if column not in row.narrow},
        )
        axes.set(ylim=(edges[-1], edges[0]), yticks=[])
        tick_decades(axes, self.width)
        axes.tick_params(labeltop=self.is_tall)
        axes.spines["left"].set_visible(False)
        axes.grid(visible=True, axis="x", color="#ECECEC", linewidth=0.7)
        axes.set_axisbelow(True)
