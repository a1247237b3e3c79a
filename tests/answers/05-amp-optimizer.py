# %% train-op right: minimize, after the updates, with a global step
def make_train_op(optimizer, loss, variables):
    with tf.control_dependencies(tf.compat.v1.get_collection("update_ops")):
        return optimizer.minimize(loss, tf.compat.v1.train.get_or_create_global_step(), variables)


# %% train-op right: a list of ops, with clipping, and the notebook's class ruined
AmpMomentum = None


def make_train_op(optimizer, loss, variables):
    gradients, _ = zip(*optimizer.compute_gradients(loss, var_list=variables), strict=True)
    clipped, _ = tf.clip_by_global_norm(gradients, 5.0)
    step = optimizer.apply_gradients(grads_and_vars=zip(clipped, variables, strict=True))
    return [step, *loss.graph.get_collection("update_ops")]


# %% train-op right: scaled by hand, returning the loss once the step is done
def make_train_op(optimizer, loss, variables):
    optimizer.scale = tf.Variable(1.0, trainable=False)
    gradients = [each / 65536 for each in tf.gradients(loss * 65536, variables)]
    step = optimizer.apply_gradients(zip(gradients, variables, strict=True))
    with tf.control_dependencies([step, *tf.compat.v1.get_collection("update_ops")]):
        return tf.identity(loss)


# %% train-op wrong no-scale: Which of its methods makes it
def make_train_op(optimizer, loss, variables):
    gradients = [each / 1024 for each in tf.gradients(loss * 1024, variables)]
    return optimizer.apply_gradients(zip(gradients, variables, strict=True))


# %% train-op wrong gradients-vanish: neither kernel has moved
def make_train_op(optimizer, loss, variables):
    optimizer.compute_gradients(loss, variables)
    step = optimizer.apply_gradients(zip(tf.gradients(loss, variables), variables, strict=True))
    return tf.group(step, tf.compat.v1.get_collection("update_ops"))


# %% train-op wrong leaves-variables-out: batch_norm/gamma, batch_norm/beta
def make_train_op(optimizer, loss, variables):
    step = optimizer.minimize(loss, var_list=[v for v in variables if "batch_norm" not in v.name])
    return tf.group(step, tf.compat.v1.get_collection("update_ops"))


# %% train-op wrong no-update-ops: moving_mean
def make_train_op(optimizer, loss, variables):
    return optimizer.minimize(loss, var_list=variables)


# %% train-op wrong no-update-ops: moving_variance
def make_train_op(optimizer, loss, variables):
    return tf.group(optimizer.minimize(loss), tf.compat.v1.get_collection("update_ops")[0])


# %% train-op wrong wrong-step: scales and unscales by itself
def make_train_op(optimizer, loss, variables):
    return tf.group(optimizer.minimize(loss * 8), tf.compat.v1.get_collection("update_ops"))


# %% train-op wrong returns-nothing: Return the op
def make_train_op(optimizer, loss, variables):
    tf.group(optimizer.minimize(loss), tf.compat.v1.get_collection("update_ops"))


# %% scaled-step right: traced, with apply_gradients
@tf.function
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x, training=True))
        scaled = optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


# %% scaled-step right: the scale starts the backward pass, and the loss is a float
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
    scale = optimizer.scale_loss(tf.ones_like(loss))
    optimizer.apply(tape.gradient(loss, model.trainable_weights, output_gradients=scale))
    return float(loss)


# %% scaled-step wrong step-too-small: once more than it multiplies
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
        scaled = optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled, model.trainable_weights)
    optimizer.apply([each / optimizer.dynamic_scale for each in gradients])
    return loss


# %% scaled-step wrong no-step: before the backward pass
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
    optimizer.apply([optimizer.scale_loss(g) for g in tape.gradient(loss, model.trainable_weights)])
    return loss


# %% scaled-step wrong wrong-step: from the optimizer each time
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
        scaled = loss * optimizer.initial_scale
    optimizer.apply(tape.gradient(scaled, model.trainable_weights))
    return loss


# %% scaled-step wrong returns-scaled-loss: jump in the logs
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = optimizer.scale_loss(loss_fn(y, model(x)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights))
    return loss


# %% scaled-step wrong step-too-large: never divided out
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
        scaled = optimizer.scale_loss(loss)
    optimizer.inner_optimizer.apply(tape.gradient(scaled, model.trainable_weights))
    return loss


# %% scaled-step wrong no-skip: leave the weights alone
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
        scaled = optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled, model.trainable_weights)
    optimizer.inner_optimizer.apply([each / optimizer.dynamic_scale for each in gradients])
    return loss


# %% scaled-step wrong raises: get_scaled_loss
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
        scaled = optimizer.get_scaled_loss(loss)
    optimizer.apply(tape.gradient(scaled, model.trainable_weights))
    return loss


# %% scaled-step wrong raises: did the tape see
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
    optimizer.apply(tape.gradient(optimizer.scale_loss(loss), model.trainable_weights))
    return loss


# %% manual-scaling right: the scale starts the backward pass, and the result is a tuple
def scaled_gradients(loss, variables, scale):
    lifted = tf.gradients(loss, variables, grad_ys=tf.constant(scale))
    return tuple(each * (1 / scale) for each in lifted)


# %% manual-scaling right: through a plain optimizer, with keras.ops
def scaled_gradients(loss, variables, scale):
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(1.0)
    pairs = optimizer.compute_gradients(keras.ops.multiply(loss, scale), variables)
    return [keras.ops.divide(gradient, scale) for gradient, _ in pairs]


# %% manual-scaling right: ops on both sides of the division, which the rewrite must leave wide
def scaled_gradients(loss, variables, scale):
    def unless_overflowed(g):
        return tf.cond(tf.reduce_all(tf.math.is_finite(g)), lambda: g, lambda: tf.zeros_like(g))

    first, *rest = tf.gradients(loss * scale, variables)
    return [tf.identity(first / scale), *(unless_overflowed(each) / scale for each in rest)]


# %% manual-scaling wrong still-scaled: That is the scale
def scaled_gradients(loss, variables, scale):
    return tf.gradients(loss * scale, variables)


# %% manual-scaling wrong gradients-vanish: scale=
def scaled_gradients(loss, variables, scale):
    return [each / 32768 for each in tf.gradients(loss * 32768, variables)]


# %% manual-scaling wrong gradients-vanish: inside the backward pass
def scaled_gradients(loss, variables, scale):
    return tf.gradients(loss * scale / scale, variables)


# %% manual-scaling wrong wrong-order: in their order
def scaled_gradients(loss, variables, scale):
    return [each / scale for each in tf.gradients(loss * scale, tf.compat.v1.trainable_variables())]


# %% manual-scaling wrong returns-pairs: the gradients alone
def scaled_gradients(loss, variables, scale):
    return [(tf.gradients(loss * scale, each)[0] / scale, each) for each in variables]


# %% manual-scaling wrong wrong-gradient: Undo exactly
def scaled_gradients(loss, variables, scale):
    return [each / scale / scale for each in tf.gradients(loss * scale, variables)]


# %% manual-scaling wrong narrow-gradients: too small for float16 again
def scaled_gradients(loss, variables, scale):
    return [tf.cast(each / scale, "float16") for each in tf.gradients(loss * scale, variables)]


# %% dynamic-scale right: tensors, with no branch
def next_scale(scale, good_steps, finite, growth_interval):
    count = tf.where(finite, (good_steps + 1) % growth_interval, 0)
    return scale * tf.where(finite, tf.where(count == 0, 2.0, 1.0), 0.5), count


# %% dynamic-scale right: a list, with a floor and a ceiling
def next_scale(scale, good_steps, finite, growth_interval):
    if finite and good_steps + 1 < growth_interval:
        return [scale, good_steps + 1]
    return [np.clip(scale * 2 if finite else scale // 2, 1, 2**24), 0]


# %% dynamic-scale wrong grows-late: doubles now
def next_scale(scale, good_steps, finite, growth_interval):
    if not finite:
        return scale / 2, 0
    return (scale * 2, 0) if good_steps >= growth_interval else (scale, good_steps + 1)


# %% dynamic-scale wrong keeps-count-on-overflow: ends the run
def next_scale(scale, good_steps, finite, growth_interval):
    if not finite:
        return scale / 2, good_steps
    return (scale * 2, 0) if good_steps + 1 == growth_interval else (scale, good_steps + 1)


# %% dynamic-scale wrong keeps-count-on-growth: no good steps yet
def next_scale(scale, good_steps, finite, growth_interval):
    if not finite:
        return scale / 2, 0
    return scale * (2 if good_steps + 1 == growth_interval else 1), good_steps + 1


# %% dynamic-scale wrong does-not-halve: whatever the count is
def next_scale(scale, good_steps, finite, growth_interval):
    if good_steps + 1 == growth_interval:
        return scale * 2, 0
    return (scale, good_steps + 1) if finite else (scale / 2, 0)


# %% dynamic-scale wrong swapped: The scale comes first
def next_scale(scale, good_steps, finite, growth_interval):
    return good_steps + 1, scale


# %% scaled-step wrong no-loss: A skipped step has a loss too
def train_step(model, optimizer, loss_fn, x, y):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x))
        scaled = optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled, model.trainable_weights)
    optimizer.apply(gradients)
    return loss if all(np.isfinite(each).all() for each in gradients) else None
