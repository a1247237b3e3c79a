"""Grade one notebook: read it, run its answers (papermill), and score them (nbgrader)."""
