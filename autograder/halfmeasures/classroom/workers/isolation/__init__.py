"""Run a learner's kernel apart from the machine, the grader and every other submission."""
