import functools
from collections import Counter
from contextlib import ExitStack

import pytest

from halfmeasures.classroom.locking import sqlite_file
from halfmeasures.classroom.records import gradebook, gradebook_lessons
from halfmeasures.classroom.records.gradebook_lessons import add_lessons
from halfmeasures.classroom.workers import backend, cache
from halfmeasures.classroom.workers.isolation import sandbox

_OUTCOMES, _GRADEBOOKS = {}, {}
_versions, _why_unusable = functools.cache(cache.versions), functools.cache(sandbox.why_unusable)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    """The commands look for course.toml and grades/ in the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_once(monkeypatch):
    """Each different notebook is really graded once, and its outcome then serves every test.

    So does each empty gradebook, which nbgrader is slow to make.
    """
    start = backend.Backend.start

    def remembered(self, jobs, counts, at_once):
        for job in jobs(counts):
            work = job.content, *job.files.items()
            if work not in _OUTCOMES:
                with ExitStack() as self.stack:
                    [(_, _OUTCOMES[work])] = start(
                        self, lambda _, job=job: [job], Counter([job.lesson]), 1
                    )
            yield job.cache_key, _OUTCOMES[work]

    def with_lessons(url, lessons):
        file = sqlite_file(url)
        if not file.exists() and (*lessons,) in _GRADEBOOKS:
            file.write_bytes(_GRADEBOOKS[(*lessons,)])
        elif not file.exists():
            add_lessons(url, lessons)
            _GRADEBOOKS[(*lessons,)] = file.read_bytes()
        elif not all(map(gradebook.read(url).has_all_of, lessons)):
            add_lessons(url, lessons)

    monkeypatch.setattr(gradebook_lessons, "add_lessons", with_lessons)
    monkeypatch.setattr(backend.Backend, "start", remembered)
    monkeypatch.setattr(cache, "versions", _versions)
    monkeypatch.setattr(sandbox, "why_unusable", _why_unusable)
