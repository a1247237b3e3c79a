"""The errors whose message is written for the user."""


class HalfMeasuresError(Exception):
    """A problem that the message fully explains, so it is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return str(self).splitlines()
