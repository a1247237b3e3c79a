"""What goes out to students: the zip, its wheel, and the files of nbgrader's exchange."""
