"""The pages' templates. They escape all that a student wrote."""

import base64
import functools
import hashlib
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

_TEMPLATES = Path(__file__).with_name("templates")
# No raw HTML, and no image, which would tell a stranger's server that the page was opened.
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}).disable("image")


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters["number"] = lambda value: f"{round(value, 2):g}"
    environment.filters["markdown"] = lambda text: Markup(_MARKDOWN.render(text))
    script = (_TEMPLATES / "class.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"class_script": Markup(script), "class_script_digest": digest}
    return environment.get_template(name)


@functools.cache
def edition() -> str:
    """Changes with the templates, so that an upgrade writes the pages again."""
    content = b"".join(path.read_bytes() for path in sorted(_TEMPLATES.iterdir()))
    return hashlib.sha256(content).hexdigest()
