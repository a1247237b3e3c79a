"""Record some training steps, name the cause of a failure, and draw it."""

from halfmeasures.diagnosis.strips import range_picture

__all__ = ["range_picture"]
