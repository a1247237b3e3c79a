"""One package for each LMS: what its downloads say, and how grades go back to it."""

# Each of these packages has a download.py, which is an `intake.groups.Reader`.
DOWNLOADS = ("canvas", "moodle", "blackboard", "brightspace", "gradescope", "nbgrader")
LAYOUTS = (*DOWNLOADS, "folders", "files")
