"""Sphinx's settings for the site. No page loads anything from another address."""

import json

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

from halfmeasures import __version__

project = html_title = "Half Measures"
extensions = ["myst_nb", "sphinx_copybutton", "sphinx.ext.githubpages"]
exclude_patterns = ["lessons/starters"]
highlight_language = "none"
suppress_warnings = ["misc.highlighting_failure"]  # Such a block is shown as plain text.
smartquotes = False  # It would change the quotes and dashes in an error message.

myst_enable_extensions = ["attrs_block", "colon_fence", "dollarmath"]
myst_dmath_allow_digits = False
myst_heading_anchors = 4
nb_execution_mode = "off"
nb_render_markdown_format = "myst"
copybutton_selector = "div:not(.output, .highlight-text, .highlight-pycon) > div.highlight pre"

html_theme = "sphinx_book_theme"
html_theme_options = {
    "use_download_button": False,
    "use_fullscreen_button": False,
    "navbar_persistent": [],
    "footer_content_items": ["extra-footer"],
    "extra_footer": f"Half Measures {__version__}. The code and lessons are under the MIT licence.",
    "search_bar_text": "Search, or paste an error message",
    "pygments_light_style": "a11y-high-contrast-light",
    "pygments_dark_style": "github-dark",
    "logo": {"text": project, "alt_text": ""},
}
html_context = {"default_mode": "auto"}
html_logo = html_favicon = "static/logo.svg"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["site.js"]
html_copy_source = html_use_index = False
html_math_renderer = "mathml"


def _write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    if isinstance(node, nodes.math_block):
        writer.body.append(f'<div class="equation">{convert(node.astext(), display="block")}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def _list_symptoms(app: Sphinx, page: str, *_: object) -> None:
    """Give the search page each heading of Symptoms, for site.js to hold against a query."""
    if page == "search":
        sections = app.env.get_doctree("docs/symptoms").findall(nodes.section)
        leaves = (each for each in sections if not each.next_node(nodes.section))
        headings = {each["ids"][0]: each[0].astext() for each in leaves}
        listed = json.dumps(headings).replace("<", "\\u003c")
        app.add_js_file(None, body=f"window.SYMPTOMS = {listed};")


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
    app.connect("html-page-context", _list_symptoms)
