from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.text import Text

import browser
from diagnosis.failures import FAILURES
from halfmeasures.diagnosis import Finding, Remedy, Report, diagnose, range_picture
from halfmeasures.diagnosis.advice import ADVICE
from halfmeasures.diagnosis.trace import Row, Trace
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import BFLOAT16, FLOAT16, RangeSummary

ODD_NAME = '<b>"$\\frac{$ & é'


def texts(picture):
    return [text.get_text() for text in picture.figure.findobj(Text) if text.get_visible()]


def report_of(names):
    ranges = {"activations": RangeSummary.of([1e-9, 1, 2, 1e5])}
    rows = [Row(name, ("float16",), (), ("float16",), narrow=dict(ranges)) for name in names]
    return Report([Finding.of("forward-overflow", names[0], names[0])], Trace(FLOAT16, rows), 1)


def test_names_stay_text_in_the_page_and_the_picture(tmp_path):
    report, tags, words = report_of([ODD_NAME]), [], []
    code = f"if a {ODD_NAME}:\n    pass  # </pre><b>"
    report.proved, report.notes = [Remedy(ODD_NAME, [], code, None)], [f"See `{ODD_NAME}`."]
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed(report.save(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {ODD_NAME, code, f"Fix: {ODD_NAME}", "See "} <= set(words)
    assert "b" not in dict(tags)
    assert dict(tags)["img"]["src"].startswith("data:image/png;base64,")
    assert ODD_NAME in dict(tags)["img"]["alt"]
    assert texts(report.picture(ODD_NAME)).count(ODD_NAME) == 2
    assert "<html" not in report._repr_html_()


def test_the_models_own_row_has_a_name():
    assert ">(model)</th>" in report_of(["", "a"])._repr_html_()


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs Chromium")
def test_a_narrow_pane_keeps_numbers_whole_and_the_picture_legible():
    inference, training = report_of(["a"]), report_of(["a"])
    training.trace.losses = [2, 1]
    training.notes = [" ".join(f"{'x' * (n % 7)} -1.5e-08" for n in range(60))]
    training.proved = [Remedy("Widen it.", [], "a_long_line = 1; " * 20, None)]
    notebook = "<style>td { white-space: normal; max-width: 3em }</style>"
    lines_of_each_number = """() => {
      const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), lines = [];
      while (texts.nextNode()) for (const found of texts.currentNode.data.matchAll(/\\S+e-\\d+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, found.index);
        range.setEnd(texts.currentNode, found.index + found[0].length);
        lines.push(range.getClientRects().length);
      }
      return lines;
    }"""
    with browser.chromium_page(width=570) as page:
        for report in (inference, training):
            page.set_content(notebook + report._repr_html_().replace("<details", "<details open"))
            assert set(page.evaluate(lines_of_each_number)) == {1}
            image = page.locator("img")
            assert image.evaluate("image => image.width / image.naturalWidth") > 0.9
            assert (image.bounding_box()["width"] < 570) == (report is inference)
            assert page.evaluate("document.documentElement.scrollWidth") == 570


def test_saving_to_a_missing_folder_says_so(tmp_path):
    with pytest.raises(HalfMeasuresError, match="Cannot write"):
        report_of(["a"]).save(tmp_path / "missing" / "report.html")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("softmax_by_hand", "→ inf"),
        ("static_scale_too_small", "→ 0"),
        ("small_steps_on_large_weights", "100% lost"),
        ("recurrent_state", "raised"),
    ],
)
def test_the_picture_shows_the_fault_but_gives_no_verdict(name, shown):
    report = diagnose(*FAILURES[name].build(), steps=4)
    picture = report.picture()
    everything = " ".join([*texts(picture), picture.alt])
    assert shown in everything
    assert not any(cause in everything for cause in ADVICE)
    assert all(part in str(report) for part in (FAILURES[name].cause, report.findings[0].lesson))


def test_range_picture_gives_each_arrays_share():
    arrays = {ODD_NAME: [1e-9, 1, 1, 0, 1e6], "fine": np.ones(3), "none": [], "nan": [np.nan]}
    shown = texts(range_picture(arrays, title="Ranges"))
    assert {ODD_NAME, "25% → 0, 25% → inf", "all fit", "empty", "100% NaN"} <= set(shown)
    assert "all fit" in range_picture({"a": [1e-9, 1e6]}, BFLOAT16, title="Ranges").alt


@pytest.mark.parametrize("arguments", [({},), ([1.0],), ({"a": "text"},), ({"a": 1}, "float16")])
def test_range_picture_refuses_bad_input(arguments):
    with pytest.raises(HalfMeasuresError):
        range_picture(*arguments, title="Ranges")
