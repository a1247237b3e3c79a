"""How results-b667722.zip was made. Run it with that release, and its tests/, on PYTHONPATH.

The zip has a term as that release left it, less the cache, with a grade that rests on each of its
guesses about whose a file is and when it came.
"""

import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from datetime import datetime
from pathlib import Path

from nbgrader.api import Gradebook

from classroom.support import mark, number_of, partly, right, run, write, write_zip
from submissions import LIGHT

NAMES = ["Mira Okafor", "Tomas Lindqvist", "Wen Adeyemi", "Sam Lee", "Sam Lee", "Kai Roth"]
NAMES += ["Ada Quist", "Bo Varga", "Cy Young", "Di Novak"]
ROSTER = "id,name,canvas id\n" + "".join(f"s{n},{x},{100 + n}\n" for n, x in enumerate(NAMES, 1))
COURSE = 'format = 1\nroster = "roster.csv"\n[late]\npercent_per_day = 10\n[lessons.00]\n'
COURSE += "points = 20\ndays_late = { s3 = 3 }\n"

target = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    write(Path(), {"roster.csv": ROSTER, "course.toml": COURSE, "mail.ipynb": right()})
    write(Path("in"), {"hw1_s7_final.ipynb": partly(), "Robert.ipynb": right()})
    week1 = {
        "okaformira_101_9001_hw.ipynb": partly(),
        "lindqvisttomas_LATE_102_9002_hw.ipynb": partly(),
        "adeyemiwen_103_9003_hw.ipynb": right(),
        "youngcy_109_9004_hw.ipynb": partly(),
        "novakdi_110_9005_hw.ipynb": partly(),
    }
    write_zip("week1.zip", week1)
    write_zip("moodle.zip", {"Sam Lee_7_assignsubmission_file/a.ipynb": partly()})
    exchange = {"a.ipynb": right(), "timestamp.txt": "2026-05-04 13:31:00.000000 CEST"}
    write(Path("submitted/s6", LIGHT), exchange)
    run("grade", "week1.zip", "moodle.zip", "submitted")
    with Gradebook("sqlite:///grades/gradebook.db") as book:
        book.update_or_create_assignment(LIGHT, duedate=datetime(2026, 5, 1, 12))
        book.grant_extension(LIGHT, "s6", days=1)
    mark("s2", 1.5, "Close.")
    run("grade", "in")
    run("grade", "mail.ipynb", "--student", "s1")
    run("choose", number_of("9001"), "--note", "The e-mail came too late")
    run("merge", "s8", "Robert")
    run("set-grade", "s9", "00", 17)
    run("excuse", "s10", "00")
    run("drop", number_of("9003"))
    with Path("show.txt").open("w") as listed, redirect_stdout(listed):
        run("show")
    run(
        "undo", next(x for x in Path("show.txt").read_text().splitlines() if "drop" in x).split()[0]
    )
    run("export", "--out", "before.csv")
    with Path("show.txt").open("w") as listed, redirect_stdout(listed):
        run("show")
    shutil.rmtree("grades/.halfmeasures/cache")
    shutil.make_archive(str(target.with_suffix("")), "zip")
