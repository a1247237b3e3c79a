"""Sphinx's settings for the site. No page loads anything from another address."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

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
    "footer_content_items": [],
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
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
