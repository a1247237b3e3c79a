"""Record some training steps, name the cause of a failure, and draw it.

Importing this package imports no framework.
"""

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.entry import diagnose
from halfmeasures.diagnosis.gluon import trace_gluon
from halfmeasures.diagnosis.render.strips import range_picture
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.watching import Watching, watch

__all__ = ["Finding", "Report", "Watching", "diagnose", "range_picture", "trace_gluon", "watch"]
