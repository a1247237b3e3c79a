"""nbgrader's exchange."""
