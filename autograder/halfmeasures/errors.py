"""The errors whose message is written for the user."""

import textwrap


def wrapped(text: str) -> str:
    """Long lines broken between words, since a notebook would break them within one."""
    wrapper = textwrap.TextWrapper(78, break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in text.splitlines():
        wrapper.subsequent_indent = "  " * line.startswith(" ")
        lines.append(wrapper.fill(line))
    return "\n".join(lines)


class HalfMeasuresError(Exception):
    """A problem that the message fully explains, so it is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return wrapped(str(self)).splitlines()
