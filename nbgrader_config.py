"""Lets stock nbgrader and formgrader work on this repository."""

from contextlib import suppress

c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "halfmeasures"
c.CourseDirectory.source_directory = "solutions"
c.CourseDirectory.release_directory = "notebooks"
# nbgrader copies every other file of a lesson into the release, and lesson.py has the solutions.
c.CourseDirectory.ignore = ["lesson.py", ".ipynb_checkpoints", "*.pyc", "__pycache__", "feedback"]

# An answer cell holds the broken code and then the solution, so nothing replaces the solution.
c.ClearSolutions.code_stub = {"python": ""}

# The default of 30 s is too short for a training run on a busy machine.
c.ExecutePreprocessor.timeout = 300
c.Execute.timeout = 300

# `nbgrader autograde` works here. formgrader's button would run students' code by a slip.
c.Autograde.exporter_class = "halfmeasures.classroom.handout.formgrader.CommandLineOnly"
with suppress(ImportError):  # An error would make nbgrader skip this whole file.
    from halfmeasures.classroom.handout.formgrader import follow_the_record

    follow_the_record(c)
