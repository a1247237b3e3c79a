"""Say briefly what an answer raised, and on which of the learner's lines."""

import re
import site
import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
_ANSI = re.compile(r"\x1b\[[0-9;]*m")
# The wrapping that Keras, TensorFlow and MXNet put around the sentence that matters.
_WRAPPING = re.compile(
    r"Exception encountered when calling .*|in user code:|Graph execution error:|"
    r"Traceback \(most recent call last\):|Stack trace:|File \".*|\[bt\] .*|\[\[.*\]\].*"
)
_LONGEST = 300


def plain(text: str) -> str:
    """Text without terminal colours."""
    return _ANSI.sub("", text)


def brief(error: BaseException) -> str:
    """An error's type and the gist of its message, on one line."""
    text = plain(str(error)).partition("Arguments received by")[0]
    text = text.rpartition("Error encountered:")[2]  # Keras, when a layer raises as it is built.
    kept, after_file = [], False
    for line in filter(None, map(str.strip, text.splitlines())):
        is_source = after_file and not re.match(r"\w*(Error|Exception)\b", line)
        after_file = line.startswith('File "') and "in user code" in text
        if not (is_source or _WRAPPING.fullmatch(line)):
            kept.append(
                re.sub(r"\{\{function_node .*?\}\} |\[[\d:]+\] \S+:\d+: | name:$", "", line)
            )
    name = type(error).__name__
    gist = " ".join(kept).removeprefix(f"{name}: ")
    gist = gist if len(gist) <= _LONGEST else gist[:_LONGEST] + " ..."
    return f"{name}: {gist}" if gist else name


def own_lines(error: BaseException) -> list[str]:
    """The learner's lines on the way to an error, outermost first."""
    return [
        frame.line
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line
        and not frame.filename.startswith(_LIBRARIES)
        and "__autograph_generated" not in frame.filename
    ]
