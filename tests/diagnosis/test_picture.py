import itertools
import math

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from halfmeasures.diagnosis.render.folding import fold, merge
from halfmeasures.diagnosis.render.labels import fit_name, fit_run
from halfmeasures.diagnosis.render.picture import draw
from halfmeasures.diagnosis.trace import COLUMNS, FLOAT8_COLUMNS, FirstBreak, Row, Trace
from halfmeasures.numerics import BFLOAT16, FLOAT16, RangeSummary
from sweeps import sweep_all_but

FINE = RangeSummary.of([0.01, 1, 2])
EVERY_FATE = RangeSummary.of([1e-30, 1e-9, 1, 1e6, 1e20, np.nan])
LONG = "block1.encoder.block.6.layer.1.DenseReluDense.wo"
ACCUSED, FIRST = "accused", "first inf or NaN"
IN_16_BITS = [column for column in COLUMNS if column not in FLOAT8_COLUMNS]


def row(name, summary=FINE, columns=IN_16_BITS, **fields):
    ranges = dict.fromkeys(columns, summary)
    return Row(name, ("float16",), ("float32",), ("float16",), narrow=ranges, updates=10, **fields)


def transformer(blocks):
    parts = ["0.SelfAttention.q", "0.SelfAttention.o", "1.DenseReluDense.wi", "1.DenseReluDense.wo"]
    names = [f"block1.encoder.block.{n}.layer.{part}" for n in range(blocks) for part in parts]
    return [row(name) for name in ["", *names, "loss"]]


def small(**fields):
    return Trace(FLOAT16, [row("a"), row("b"), row("loss")], **fields)


def marked(picture, gid):
    return picture.figure.findobj(lambda artist: artist.get_gid() == gid)


def label(picture, name):
    return next(text for text in marked(picture, "row") if text.get_text() == name)


def frames(frame, text):
    box = text.get_window_extent()
    return frame.get_window_extent().contains((box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2)


def drawn_texts(picture, monkeypatch):
    """The text that reaches the page, which leaves out ticks beyond an axis."""
    drawn, draw_text = [], Text.draw
    monkeypatch.setattr(Text, "draw", lambda text, on: (drawn.append(text), draw_text(text, on)))
    FigureCanvasAgg(picture.figure).draw()
    return [text for text in drawn if text.get_visible() and text.get_text()]


def singles(runs):
    return {run[0].name for run in runs if len(run) == 1}


@pytest.mark.parametrize("blocks", [10, 38, 375])
def test_folding_keeps_the_rows_that_matter_and_every_count(blocks):
    rows = transformer(blocks)
    rows[5].raised = True
    rows[12].lost_updates = 9
    rows[20].narrow["activations"] = RangeSummary.of([1] * 999 + [1e6])
    rows[33].narrow["gradients"] = RangeSummary.of([1e-9, 1])
    runs = fold(rows, keep={LONG, "loss"})
    assert 25 <= len(runs) <= 30
    assert singles(runs) >= {LONG, "loss", *(rows[index].name for index in (5, 12, 20, 33))}
    assert [each.name for run in runs for each in run] == [each.name for each in rows]
    merged = [merge(run) for run in runs]
    assert sum(each.updates for each in merged) == sum(each.updates for each in rows)
    assert sum(each.lost_updates for each in merged) == 9
    for column in IN_16_BITS:
        before, after = (sum((r.narrow[column] for r in x), RangeSummary()) for x in (rows, merged))
        assert np.array_equal(before.histogram, after.histogram)
        assert (before.flushed, before.overflowed) == (after.flushed, after.overflowed)


def test_one_overflow_is_not_crowded_out_by_many_underflows():
    rows = [row(f"layer_{index}", RangeSummary.of([1e-9, 1])) for index in range(200)]
    rows[150] = row("rare", RangeSummary.of([1] * 9999 + [1e6]))
    runs = fold(rows)
    assert "rare" in singles(runs)
    assert len(runs) <= 30


def test_a_small_model_is_not_folded():
    assert all(len(run) == 1 for run in fold(transformer(8)))


def test_layers_in_different_formats_can_share_a_row():
    merged = merge([row("a"), row("b", RangeSummary.of([1], BFLOAT16))])
    assert merged.narrow["activations"].count == 4


@pytest.mark.parametrize("room", [12, 24, 40])
def test_a_shortened_name_keeps_its_end_and_its_block_number(room):
    name = fit_name(LONG, lambda text: len(text) <= room)
    assert len(name) <= room
    assert name.endswith("wo")
    assert "6" in name


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["net.block.9.q", "net.block.10.q", "net.block.11"], "3 layers in net.block.9–11"),
        (["net.head", "net.head.out"], "2 layers in net.head"),
        (["conv1", "bn1", "pool"], "3 layers: conv1 to pool"),
        (["", "embed"], "2 layers: (model) to embed"),
    ],
)
def test_a_run_is_labelled_with_its_count_and_prefix(names, expected):
    assert fit_run(names, lambda text: len(text) <= 40) == expected


def test_the_first_break_is_marked_in_its_cell_and_on_the_history(monkeypatch):
    picture = draw(small(losses=[1, 1, math.nan], first_break=FirstBreak("b", "gradients", 3)))
    texts = {text.get_text(): text for text in drawn_texts(picture, monkeypatch)}
    (frame,) = marked(picture, FIRST)
    box = frame.get_window_extent()
    assert [c for c in IN_16_BITS if box.containsx(texts[c].get_window_extent().x0)] == [
        "gradients"
    ]
    assert [n for n in "ab" if box.containsy(label(picture, n).get_window_extent().y0)] == ["b"]
    (line,) = marked(picture, "first break")
    assert set(line.get_xdata()) == {3}
    assert "at step 3, in the gradients of b" in picture.alt
    assert ACCUSED not in " ".join([*texts, picture.alt]).lower()


def test_nothing_is_marked_without_a_break_or_an_accusation():
    picture = draw(small(losses=[2, 1]))
    assert not any(marked(picture, gid) for gid in (ACCUSED, FIRST, "first break"))
    assert picture.alt == "Each layer's values against float16. No value is out of range."


@pytest.mark.parametrize("name", ["b", "loss"])
def test_only_the_accused_row_is_framed(name):
    picture = draw(small(), accused=[name, name])
    (frame,) = marked(picture, ACCUSED)
    assert [text.get_text() for text in marked(picture, "row") if frames(frame, text)] == [name]
    assert "Accused" in picture.alt


def test_the_optimizer_is_marked_in_its_columns(monkeypatch):
    trace = small(first_break=FirstBreak("optimizer", "updates", 1))
    picture = draw(trace, accused=["optimizer"])
    headings = [text for text in drawn_texts(picture, monkeypatch) if text.get_text() in COLUMNS]
    for gid, expected in ((ACCUSED, ["updates", "optimizer state"]), (FIRST, ["updates"])):
        (frame,) = marked(picture, gid)
        assert [text.get_text() for text in headings if frames(frame, text)] == expected


def test_marks_survive_folding_and_the_models_own_code_is_named():
    trace = Trace(FLOAT16, transformer(40), first_break=FirstBreak("", "activations", 1))
    picture = draw(trace, accused=[LONG])
    (frame,) = marked(picture, ACCUSED)
    (name,) = [text.get_text() for text in marked(picture, "row") if frames(frame, text)]
    assert "block.6" in name
    assert name.endswith("DenseReluDense.wo")
    assert label(picture, "(model)")
    assert marked(picture, FIRST)


def test_the_histories_span_the_whole_run_in_real_steps():
    picture = draw(small(losses=[1.0] * 1000, scales=[1024.0] * 1000, stride=64))
    for name in ("loss", "loss scale"):
        (line,) = marked(picture, name)
        assert 1 <= line.get_xdata()[0] <= 64
        assert 64_000 - 64 < line.get_xdata()[-1] <= 64_000
        assert line.axes.get_xlim() == (0.5, 64_000.5)
        assert "60,000" in [text.get_text() for text in line.axes.get_xticklabels()]


def crowded():
    rows = [row(name, EVERY_FATE, stretch=3e8) for name in ("$\\frac{$", "W" * 300, LONG, "")]
    rows[0].compute_dtype = "bfloat16"
    rows[0].input_dtypes = ("bfloat16", "bool", "float32", "int64")
    rows[1].input_dtypes = ("float8_e4m3fn",)
    losses, scales = [1, 1e30, math.inf] * 300, [2.0**40, 2.0**-40, 0, math.nan] * 225
    return Trace(FLOAT16, rows, losses, scales, 16_384, FirstBreak(LONG, "updates", 14_745_600))


TRACES = {
    "crowded": crowded,
    "folded": lambda: Trace(FLOAT16, transformer(300), [3, 2], [8, 8]),
    "with float8": lambda: Trace(BFLOAT16, [row(name, EVERY_FATE, COLUMNS) for name in "ab"]),
    "narrow": lambda: Trace(
        FLOAT16, [row(LONG, EVERY_FATE, ["activations"], compute_dtype="int8")]
    ),
    "empty": lambda: Trace(BFLOAT16, []),
    "never finite": lambda: small(losses=[math.nan] * 3, scales=[math.inf] * 3),
    "negative": lambda: small(losses=[-1, -250_000], first_break=FirstBreak("x", "updates", 9)),
    "zero": lambda: small(losses=[0, 0], scales=[0, 0]),
    "optimizer": lambda: small(first_break=FirstBreak("optimizer", "optimizer state", 1)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sweep_all_but(["crowded", "narrow"], TRACES))
def test_all_text_is_legible_whole_and_apart(name, monkeypatch):
    picture = draw(TRACES[name](), "A long title " * 12, accused=[LONG, "W" * 300, "optimizer"])
    page, texts = picture.figure.bbox, drawn_texts(picture, monkeypatch)
    assert min(text.get_fontsize() for text in texts) / 72 * picture.figure.dpi > 11
    assert page.height < 1700
    boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in texts]
    assert not [text for text, box in boxes if page.count_contains(box.corners()) < 4]
    assert not [(a, b) for (a, x), (b, y) in itertools.combinations(boxes, 2) if x.overlaps(y)]
