"""A phrase's letter follows from the public vocabulary, so each run numbers the letters anew."""

from typing import Any

import numpy as np

from halfmeasures.judges import held_out
from halfmeasures.lessons.l06_overflow import task
from halfmeasures.training import data

metric = held_out.accuracy


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    phrases = task.phrases(data.words())
    classes, order = rng.permutation(task.LETTERS), rng.permutation(len(phrases.x_test))
    return {
        "vocabulary size": len(phrases.vocabulary),
        "phrases": phrases.x_train,
        "labels": classes[phrases.y_train],
        "held out": phrases.x_test[order],
        "withheld": classes[phrases.y_test[order]],
    }
