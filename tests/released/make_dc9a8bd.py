"""How results-dc9a8bd.zip was made. Run it with that release, and its tests/, on PYTHONPATH.

The zip has a short term, with its downloads, as that release left it. Only the cache is left out.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from nbgrader.api import Gradebook

from classroom.support import blank, partly, right, run, write, write_zip
from submissions import LIGHT

ROSTER = "id,name,canvas id\ns1,Mira Okafor,101\ns2,Tomas Lindqvist,102\ns3,Wen Adeyemi,103\n"
COURSE = "format = 1\n[late]\npercent_per_day = 10\n[lessons.00]\npoints = 20\n"
COURSE += "due = 2027-03-01T12:00:00Z\n"


def mark(student, score, comment):
    with Gradebook("sqlite:///grades/gradebook.db") as book:
        book.find_grade("test-length", LIGHT, LIGHT, student).manual_score = score
        book.find_comment("length", LIGHT, LIGHT, student).manual_comment = comment
        book.db.commit()


target = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    write(Path(), {"roster.csv": ROSTER, "course.toml": COURSE, "s1.ipynb": right()})
    week1 = {
        "okaformira_101_9001_hw.ipynb": partly(),
        "lindqvisttomas_LATE_102_9002_hw.ipynb": partly(),
        f"adeyemiwen_103_9003_{LIGHT}.ipynb": right()[:500],
        "novakeli_104_9004_hw.ipynb": b"",
    }
    write_zip("week1.zip", week1)
    write_zip("moodle.zip", {"Zoë Núñez_7_assignsubmission_file/a.ipynb": blank()})
    exchange = {"a.ipynb": right(), "timestamp.txt": "2027-03-03 13:00:00.000000 UTC"}
    write(Path("submitted/kai", LIGHT), exchange | {"submission_secret.txt": "abc"})
    run("grade", "week1.zip", "--roster", "roster.csv")
    mark("s1", 2, "On the first file.")
    mark("s2", 1.5, "Close.")
    run("grade", "s1.ipynb", "--roster", "roster.csv")
    run("grade", "moodle.zip", "submitted")
    with Gradebook("sqlite:///grades/gradebook.db") as book:
        book.grant_extension(LIGHT, "kai", days=2)
    run("export", "--out", "before.csv")
    shutil.rmtree("grades/.halfmeasures/cache")
    shutil.make_archive(str(target.with_suffix("")), "zip")
