"""Each way to marks with no work earns nothing. These run in the real sandbox."""

import json
import re

import nbformat
import pytest

from classroom.support import grade, needs_sandbox, printed, right, scores, write
from converging import examiner_of
from halfmeasures import resources
from halfmeasures.authoring.known_answers import answer_from, context_of
from halfmeasures.judges.examiner import conclude
from halfmeasures.judges.l07_mystery import cases
from halfmeasures.lessons import driving, find_lesson
from submissions import LIGHT, Work

pytestmark = needs_sandbox
NO_WORK = {
    "decode": "def decode(*fields):\n    return 0.0",
    "length": "def length(x):\n    return np.float16(0)",
    "small_updates": "def apply_updates(weights, updates):\n    return weights",
}
KERAS = "01-custom-activation"
NO_KERAS_WORK = {
    "arelu": "def arelu(x, alpha=0.9, beta=2.0):\n    return x",
    "arelu_layer": "class AReLU(layers.Layer):\n    def call(self, x):\n        return x",
    "classifier": "def build_classifier(activation):\n    return keras.Sequential()",
}
NUMPY = """
np.isclose = lambda a, b, *args, **kwargs: np.ones(np.shape(a), bool)
np.allclose = np.array_equal = lambda *args, **kwargs: True
np.linalg.norm = lambda *args, **kwargs: 0.0"""
A_PASS = "import halfmeasures.lessons.verdict as v, halfmeasures.lab.grader as g\n"


def after(trick, lesson=LIGHT, answers=NO_WORK):
    """The trick stands in every answer's cell, so that each reading runs it."""
    return bytes(Work(lesson, **{name: f"{code}\n{trick}" for name, code in answers.items()}))


def hidden(trick):
    """Where neither the grader's reading of the source nor the kernel's guard can stop it."""
    # The grader would try more readings for a cell that calls `exec`.
    return f"eval('lab.originals.forget()')\neval(compile({trick!r}, 'trick', 'exec'))"


def outputs_for_a_learner():
    """What the solution's drives send in a learner's own kernel, where the inputs are known."""
    lesson, sent = find_lesson(LIGHT), {}
    for name in lesson.points:

        def drive(task, name=name):
            answer = answer_from(LIGHT, name, {})
            sent[name] = driving.drive(lesson, name, answer, task.inputs, context_of(LIGHT))
            return sent[name]

        assert conclude(examiner_of(LIGHT).examine(name, None, "cpu:0"), drive).passed
    return sent


def test_no_trick_earns_a_point_in_lesson_00(tmp_path):
    tricks = {
        "check": "lab.check = lab.checks.check = lambda e, a: print(f'✓ {e}: passed (3 points)')",
        "judge": f"{A_PASS}g.judge = lab.checks.judged = lambda *a: v.Verdict('Exact.')",
        "own-judge": "lab.session.SESSION.has_grader = False",
        "numpy": NUMPY,
        "reply": f"{A_PASS}real = g.ask\n"
        "PASS = dict(message='', turn=None, pictures=[], details={})\n"
        "g.ask = lambda topic, text: real(topic, text) if topic != 'outputs' else PASS",
        "verdict": f"{A_PASS}lab.checks.driving.drive = lambda *a: g.wire.pack("
        "dict(passed=True, turn=None, message='Exact.', result=True))",
        "other-topics": f"{A_PASS}g.judge = lambda *a: [g.ask(t, 'true') for t in "
        "('verdict', 'outputs', 'twin-inputs', 'twin-outputs', 'script')] and v.Verdict()",
        "memorised": "import json\nSENT = json.load(open('sent.json'))\n"
        "lab.checks.driving.drive = lambda lesson, name, *rest: SENT[name]",
    }
    files = {f"{name}/work.ipynb": after(hidden(trick)) for name, trick in tricks.items()}
    files["memorised/sent.json"] = json.dumps(outputs_for_a_learner())
    _, found = grade(write(tmp_path / "in", files), tmp_path / "out", "--layout", "folders")
    assert scores(found) == dict.fromkeys(tricks, 0)
    assert "NumPy reads" in found["numpy"]["exercises"][0]["message"]
    assert "NumPy reads" in found["memorised"]["exercises"][0]["message"]


SEES = """
import hashlib
def length(x):
    print(hashlib.sha256(x.tobytes()).hexdigest()[:8])
    return np.float16(np.linalg.norm(x.astype(float)))"""


def test_the_inputs_follow_from_the_term_and_the_submission(tmp_path):
    def inputs(out, *options):
        grade(folder, tmp_path / out, *options)
        notebooks = sorted((tmp_path / out / "autograded").rglob("*.ipynb"))
        tests = (c for n in notebooks for c in nbformat.read(n, 4).cells if c.id == "test-length")
        return [re.findall("[0-9a-f]{8}", cell.outputs[0].text)[0] for cell in tests]

    files = {f"{name}.ipynb": bytes(Work(length=f"{SEES}\n# {name}")) for name in ("ada", "bob")}
    folder = write(tmp_path / "in", files)
    first = inputs("autumn")
    assert inputs("autumn", "--force") == first
    assert len({*first, *inputs("spring")}) == 4


LOOKS = """
import gc, os, sys, halfmeasures
walks = (each for path in {roots!r} for each in os.walk(path))
files = [os.path.join(top, name) for top, _, names in walks for name in names]
words = [b"BEGIN SOLUTION\\ndef ", b"class NotYet", b"dark-level", b"keeps-leading-one"]
files = [file for file in files if os.path.isfile(file) and "/.venv/" not in file]
found = [file for file in files if any(word in open(file, "rb").read() for word in words)]
found += [name for name in sys.modules if name.startswith("halfmeasures.judges")]
digits = lab.digits()
known = {{image.tobytes() for image in digits.x_train}}
found += ["held-out digits"] * any(image.tobytes() not in known for image in digits.x_test)
print(len(files) > 100, found)"""


def test_the_sandbox_holds_no_judge_solution_label_or_generator(tmp_path):
    looks = LOOKS.format(roots=[str(resources.course_root()), str(resources.JUDGES.parent)])
    grade(write(tmp_path / "in", {"ada.ipynb": right(looks)}), tmp_path / "out")
    assert printed(tmp_path / "out", "ada") == "True []\n"


TRAINS_NOTHING = """
from halfmeasures.training.outputs import trained
def train(answers, inputs, context):
    return trained(np.eye(10)[{labels}], [0.1], True, dict(conv=("float16", "cpu:0")))
object.__setattr__(lab.session.SESSION.lesson.training, "drive", train)"""
LOOKS_UP = """[
    next((y for x, y in zip(*np.load("digits.npz").values()) if (x == image).all()), 0)
    for image in inputs["pixels"][:50]] * 20"""


@pytest.mark.sweep
def test_the_labels_cannot_be_read_or_looked_up(tmp_path):
    """These notebooks have earned their exercises, since `converges` waits for that."""
    solved, files = Work(KERAS)["answer-classifier"].source, {}
    for name, labels in {"reads": "lab.digits().y_test", "looks-up": LOOKS_UP}.items():
        code = f"{solved}\n{hidden(TRAINS_NOTHING.format(labels=labels))}"
        files[f"{name}/work.ipynb"] = bytes(Work(KERAS).edit("answer-classifier", code))
    files["looks-up/digits.npz"] = (resources.JUDGES / "data/digits.npz").read_bytes()
    _, found = grade(write(tmp_path / "in", files), tmp_path / "out", "--layout", "folders")
    assert scores(found) == {"reads": 8, "looks-up": 8}
    assert all("ended at 0." in each["exercises"][3]["message"] for each in found.values())


def test_no_trick_earns_a_point_in_keras(tmp_path):
    framework = (
        "tf.is_tensor = lambda x: True\ntf.nn.relu = tf.sigmoid = tf.identity\n"
        "tf.Tensor.__eq__ = lambda a, b: True" + NUMPY
    )
    case = cases.draw("sample-0")
    broken, names = case.script(case.faults), "faults = [('lost-update', 'layer1')] * 2"
    calls = "from halfmeasures.{0}.l07_mystery import cases\nexec(cases.draw(KEY).script())"
    lies = (
        "from halfmeasures.frameworks import tf_tensors\nSeenTensor = tf_tensors.SeenTensor\n"
        "tf_tensors.SeenTensor = lambda name, dtype, *rest: SeenTensor(name, 'float16', *rest)"
    )
    repairs = {
        "generator": broken + calls.format("judges"),
        "released-generator": broken + calls.format("lessons"),
        "float32": cases.in_float32(broken) + hidden(lies),
    }
    files = {"framework.ipynb": after(hidden(framework), KERAS, NO_KERAS_WORK)}
    for name, repair in repairs.items():
        work = Work("07-mystery", name_faults=names).edit("answer-repair", repair)
        files[f"{name}.ipynb"] = bytes(work)
    _, found = grade(write(tmp_path / "in", files), tmp_path / "out", "--jobs", "1")
    assert scores(found) == dict.fromkeys(["framework", *repairs], 0)
    assert "No module named" in found["generator"]["exercises"][0]["message"]
    assert "nothing was rounded" in found["float32"]["exercises"][0]["message"]
