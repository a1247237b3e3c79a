"""One notebook: build it, rebuild it from the master, run it (papermill), score it (nbgrader)."""
