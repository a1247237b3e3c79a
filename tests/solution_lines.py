"""Find the lines of the worked solutions in a folder, however its files encode them."""

import html
import io
import re
import zipfile

from halfmeasures import judges
from halfmeasures.authoring.known_answers import notebook
from halfmeasures.grading import cells
from halfmeasures.lessons import all_lessons


def _squeezed(text):
    return "".join(text.split())


def secret_lines():
    """Each line or comment of a solution that no learner is handed, without its spaces."""
    given, solved = [], []
    for lesson in all_lessons():
        given += [cell.source for cell in notebook(lesson.id).cells]
        for cell in notebook(lesson.id, "solution").cells:
            if cells.role(cell) == cells.ANSWER:
                code = cell.source.partition("BEGIN SOLUTION\n")[2].partition("# END SOLUTION")[0]
                solved += re.split(r"\n|  (?=# )", code)
                if key := re.search(r'^KEY = "(.+)"', code, re.M):
                    given.append(judges.module_of(lesson, "cases").draw(key[1]).broken_script())
    handed = _squeezed("\0".join(given))
    return {x for x in map(_squeezed, solved) if x not in handed}


def _texts(name, content):
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield from _texts(f"{name}/{member}", archive.read(member))
        return
    text = content.decode(errors="ignore")
    yield name, text
    if name.endswith(".html"):
        yield name, html.unescape(re.sub(r"<[^>]*>", "", text))
    elif '\\"' in text:  # A string of JSON or JavaScript.
        yield name, text.replace('\\"', '"')


def leaks(folder):
    """Each file that has a secret line, with those lines."""
    secret, found = secret_lines(), {}
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        for name, text in _texts(path.relative_to(folder).as_posix(), path.read_bytes()):
            text = _squeezed(text)
            if lines := {line for line in secret if line in text}:
                found.setdefault(name, set()).update(lines)
    return found
