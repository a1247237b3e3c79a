"""Train a compiled Keras classifier, and observe the run."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.training.outputs import Trained, trained

Batch = tuple[NDArray[Any], NDArray[Any]]
EVALUATION_BATCH = 250


def weights_are_finite(model: Any) -> bool:
    return all(np.isfinite(weight).all() for weight in model.get_weights())


def scores(model: Any, x: NDArray[Any]) -> NDArray[Any]:
    parts = np.array_split(x, max(1, len(x) // EVALUATION_BATCH))
    return np.concatenate([np.asarray(model(part, training=False)) for part in parts])


def observed_tensors(made: Iterable[tf_tensors.SeenTensor]) -> dict[str, tuple[str, str]]:
    """Each name's dtype and device. One sighting that was not float16 is the one kept."""
    sightings = list(made)
    dtypes = {each.name: each.dtype for each in sightings}
    dtypes |= {each.name: each.dtype for each in sightings if each.dtype != "float16"}
    devices = {each.name: each.device for each in sightings if each.device}
    return {name: (dtype, devices.get(name, "unknown")) for name, dtype in dtypes.items()}


def _has_the_usual_step(model: Any) -> bool:
    """A step of the learner's own may update other variables than the model's."""
    step = getattr(model.train_step, "__func__", None)
    return step is tensorflow.load_keras().Model.train_step


def train_classifier(model: Any, batches: Iterable[Batch], held_out: NDArray[Any]) -> Trained:
    """Take one step a batch. Dtypes are those of the training step; devices, of the evaluation."""
    model.jit_compile = False  # XLA may keep more precision than the dtypes say.
    model(held_out[:2])
    if _has_the_usual_step(model) and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)  # Or the step is traced twice.
    losses = []
    with tf_tensors.layer_outputs(model) as seen:
        for x, y in batches:
            model.reset_metrics()
            losses.append(float(model.train_on_batch(x, y, return_dict=True)["loss"]))
        predictions = scores(model, held_out)
    tensors = observed_tensors(tf_tensors.hidden_activations(seen))
    return trained(predictions, losses, weights_are_finite(model), tensors)
