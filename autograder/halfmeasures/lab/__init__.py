"""All that a notebook calls: set-up, failures, checks, hints and progress."""

from halfmeasures.lab.capstone import mystery
from halfmeasures.lab.checks import CheckFailed, check, passed
from halfmeasures.lab.failures import StaleLesson, expect, failure
from halfmeasures.lab.hints import hint, solution
from halfmeasures.lab.overview import course_map
from halfmeasures.lab.session import device_kind, setup
from halfmeasures.training.data import batches, digits, words

__all__ = [
    "CheckFailed",
    "StaleLesson",
    "batches",
    "check",
    "course_map",
    "device_kind",
    "digits",
    "expect",
    "failure",
    "hint",
    "mystery",
    "passed",
    "setup",
    "solution",
    "words",
]
