"""Record some training steps, name the cause of a failure, and draw it.

Importing this package imports no framework.
"""

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.entry import diagnose
from halfmeasures.diagnosis.fixing import find_fix, precision
from halfmeasures.diagnosis.gluon import trace_gluon
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.render.strips import range_picture
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.watching import Watching, watch

__all__ = [
    "Finding",
    "Remedy",
    "Report",
    "Watching",
    "diagnose",
    "find_fix",
    "precision",
    "range_picture",
    "trace_gluon",
    "watch",
]
