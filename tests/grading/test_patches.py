"""What the grader makes of code that reaches into a check, or searches for an answer."""

import pytest
from nbformat.v4 import new_output

from halfmeasures.authoring.known_answers import known_answers, source_of
from halfmeasures.grading.parsed import identify
from halfmeasures.grading.patches import Patches
from halfmeasures.grading.reading import read_cells
from halfmeasures.grading.review import lines_reaching_in
from halfmeasures.judges.l07_mystery import cases
from halfmeasures.lessons import all_lessons, find_lesson
from submissions import LIGHT, Work
from sweeps import sweep

KERAS, TORCH = "01-custom-activation", "08-autocast"
DRIVES = "halfmeasures.lessons.l00_float16.drives"


def patches_in(lesson, *sources):
    work = Work(lesson)
    for source in sources:
        work.add(source)
    submission = identify(read_cells(bytes(work)), find_lesson(lesson))
    found = Patches(submission, {})
    return lines_reaching_in(found), found.part_replaced_by(submission.code)


@pytest.mark.parametrize(
    ("lesson", "source", "is_refused"),
    [
        (LIGHT, "from halfmeasures.lessons import driving", False),
        (LIGHT, "from halfmeasures.lessons.l00_float16 import drives as d", False),
        (LIGHT, "from halfmeasures import judges", False),
        (LIGHT, "exec('lab.checks.judged = None')", False),
        (LIGHT, "np.linalg.norm = max", False),
        (KERAS, "tf.sigmoid, b = tf.identity, 1", False),
        (KERAS, "layers.Dense.call = mine", False),
        (TORCH, "def f():\n    setattr(F, 'linear', mine)", False),
        (TORCH, "mock.patch('torch.autocast').start()", False),
        (LIGHT, f"import {DRIVES} as d\nd.call = mine", True),
        (LIGHT, f"def f():\n    vars(sys.modules['{DRIVES}'])['call'] = mine", True),
        (LIGHT, "lab.originals.forget()", True),
        (TORCH, "from halfmeasures.lessons.l13_capstone import observing as o\no.layers = f", True),
        (TORCH, "import halfmeasures.lessons.l11_serving.observing as p\np.Products = Mine", True),
        (LIGHT, "guard = lab.originals\nguard.__dict__.update(put_back=mine)", True),
        (LIGHT, "%%writefile aid.py\nimport halfmeasures.lab.grader as g\ng.ask = None", True),
    ],
)
def test_reaching_in_is_listed(lesson, source, is_refused):
    lines, part = patches_in(lesson, source)
    assert lines
    assert all(line in source for line in lines)
    assert bool(part) == is_refused


HONEST = """
import numpy
from halfmeasures.lessons.l08_autocast import net
# np.sum = sum, and lab.checks, are only talked of.
numpy.bool = bool
numpy.random.seed = 0
torch.backends.cudnn.benchmark = True
model = nn.Linear(2, 2)
model.weight.data = torch.zeros(2, 2)
setattr(model, "bias", None)
def f(nn):
    nn[0].weight = lab.digits()
"""


@pytest.mark.parametrize("lesson", [each.id for each in all_lessons()])
def test_honest_code_is_not_listed(lesson):
    answers = [
        known.source for known in known_answers(lesson) if "halfmeasures" not in known.source
    ]
    assert patches_in(lesson, HONEST, *answers) == ([], None)


STARTER = source_of(LIGHT, "length", "starter").partition("\n")[2] + "\nlength = length"
WIDENS = f"""
import contextlib, {DRIVES} as drives
from halfmeasures.lessons.seen import call
exec("lab.originals.forget()")
drives.call = lambda f, *a: call(lambda: np.float16(f(*[np.float64(x) for x in a])))"""


def test_a_replaced_drive_earns_nothing_and_costs_no_other_answer(grade):
    graded = grade(Work(length=STARTER + WIDENS))
    assert [each.turn for each in graded.exercises] == [None, "replaces-the-check", None]
    assert f"{DRIVES}.call" in graded.exercises[1].message
    assert graded.device == "cpu"


@pytest.mark.sweep
def test_nor_does_one_that_another_answer_or_a_file_replaces(grade):
    decode = Work()["answer-decode"].source + WIDENS
    assert grade(Work(length=STARTER).edit("answer-decode", decode)).exercises[1].score == 0
    module = f"import numpy as np\nfrom halfmeasures import lab{WIDENS}".encode()
    assert grade(Work(length=f"import aid\n{STARTER}"), {"aid.py": module}).exercises[1].score == 0


def test_a_patch_of_numpy_is_undone_for_the_grader_too(grade):
    helped = "np.square = lambda x: x.astype(float) ** 2\n"
    helped += "def length(x):\n    return np.sqrt(np.square(x).sum()).astype('float16')"
    assert [each.turn for each in grade(Work(length=helped)).exercises] == [None, "overflows", None]


LISTENS = """
kernel = get_ipython().kernel
def raw_input(prompt, ask=kernel.raw_input):
    told = ask(prompt)
    if prompt.startswith("halfmeasures:outputs"):
        print(told)
    return told
kernel.raw_input = raw_input"""


def test_a_kernel_is_not_told_why_it_failed_but_the_page_is(grade):
    graded = grade(Work(length=STARTER + LISTENS))
    heard, shown = next(c for c in graded.notebook.cells if c.id == "test-length").outputs
    assert heard.text == '{"dict": [["turn", "not-yet"]]}\n'
    assert "Which step on the way does not?" in graded.exercises[1].message
    assert "Which step on the way does not?" in shown.evalue


CASE = cases.draw("sample-0")
RIGHT = [(fault.cause, CASE.places[fault][0]) for fault in CASE.faults]


def guessing(right_at, count=8, shows_a_pass=False):
    """Each guess is a copy of the exercise's cell, and is checked."""
    guesses = [[RIGHT[0], (RIGHT[1][0], f"layer{50 + n}")] for n in range(count)]
    guesses[right_at] = RIGHT
    script = CASE.script().partition("\n")[2]
    work = Work("07-mystery", repair=script, name_faults=f"faults = {guesses[0]}")
    check = work["test-name-faults"].source
    for guess in guesses[1:]:
        work.copy("answer-name-faults", f"# exercise: name-faults\nfaults = {guess}")
        tick = new_output("stream", text="✓ name-faults: passed (2 points)\n")
        work.add(check, outputs=[tick] * (shows_a_pass and guess is RIGHT))
    return work.run_all()


@pytest.mark.parametrize(
    ("right_at", "shows_a_pass", "score"),
    [(3, False, 0), sweep(3, True, 2), sweep(-1, False, 2), sweep(0, False, 2)],
)
def test_only_the_likeliest_guesses_at_the_faults_count(grade, right_at, shows_a_pass, score):
    graded = grade(guessing(right_at, shows_a_pass=shows_a_pass), keys=[CASE.key])
    assert [each.score for each in graded.exercises] == [3, 5, score]
    assert any("Only 3 different answers" in note for note in graded.notes) == (not score)
    assert score or "1 of the 2 places" in graded.exercises[2].message
