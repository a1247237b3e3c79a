"""The checks' own copy of the notebook's reconstructed optimizer.

It is not NVIDIA's code. It rebuilds the one behaviour behind the reported error: only
`compute_gradients` makes the loss scale, and `apply_gradients` then doubles it.
"""

from typing import Any

from halfmeasures.frameworks import tf as tensorflow


def amp_momentum(learning_rate: float, momentum: float) -> Any:
    """A Momentum optimizer with a loss scale of its own."""
    tf = tensorflow.load()

    class AmpMomentum(tf.compat.v1.train.MomentumOptimizer):  # type: ignore[name-defined]
        scale: Any = None

        def compute_gradients(self, loss: Any, var_list: Any = None, **options: Any) -> Any:
            self.scale = tf.Variable(2.0**15, trainable=False)
            pairs = super().compute_gradients(loss * self.scale, var_list, **options)
            return [(gradient / self.scale, variable) for gradient, variable in pairs]

        def apply_gradients(
            self, grads_and_vars: Any, global_step: Any = None, name: Any = None
        ) -> Any:
            pairs, apply = list(grads_and_vars), super().apply_gradients

            def step_and_double() -> Any:
                doubled = tf.clip_by_value(self.scale * 2.0, 1.0, 2.0**20)
                return tf.group(apply(pairs, global_step, name), self.scale.assign(doubled))

            def skip_and_halve() -> Any:
                return tf.group(self.scale.assign(self.scale / 2.0))

            finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(g)) for g, _ in pairs])
            return tf.cond(finite, step_and_double, skip_and_halve)

    return AmpMomentum(learning_rate, momentum)
