# %% evaluate right: counted in NumPy, with the dtype from the first block
def evaluate_accuracy(net, batches):
    pairs = [(net(x.astype(net[0].weight.dtype)).asnumpy(), y.asnumpy()) for x, y in batches]
    return np.concatenate([scores.argmax(1) == y for scores, y in pairs]).mean()


# %% evaluate right: MXNet's own metric
def evaluate_accuracy(net, batches):
    metric, parameters = mx.metric.Accuracy(), list(net.collect_params().values())
    for x, y in batches:
        metric.update([y], [net(x.astype(parameters[-1].data().dtype))])
    return metric.get()[1]


# %% evaluate right: a float32 count on the device, returned as a NumPy scalar
def evaluate_accuracy(net, batches):
    correct = nd.zeros(1)
    for x, y in batches:
        guesses = net(x.astype(net[0].weight.dtype)).argmax(axis=1)
        correct += (guesses.astype("float32") == y).sum()
    return (correct / sum(len(y) for _, y in batches)).asscalar()


# %% evaluate wrong names-float16: Ask the net instead
def evaluate_accuracy(net, batches):
    hits = [net(x.astype("float16")).asnumpy().argmax(1) == y.asnumpy() for x, y in batches]
    return float(np.concatenate(hits).mean())


# %% evaluate wrong mixes-dtypes: Incompatible attr
def evaluate_accuracy(net, batches):
    hits = [net(x.astype(net[0].weight.dtype)).argmax(axis=1) == y for x, y in batches]
    return float(nd.concat(*hits, dim=0).mean().asscalar())


# %% evaluate wrong float16-count: passed through float16
def evaluate_accuracy(net, batches):
    dtype, correct = net[0].weight.dtype, 0
    for x, y in batches:
        correct += (net(x.astype(dtype)).argmax(axis=1) == y.astype(dtype)).sum()
    return float(correct.asscalar()) / sum(len(y) for _, y in batches)


# %% evaluate wrong float16-count: in batches of up to 4,
def evaluate_accuracy(net, batches):
    dtype, correct = net[0].weight.dtype, 0
    for x, y in batches:
        correct += int((net(x.astype(dtype)).argmax(axis=1) == y.astype(dtype)).sum().asscalar())
    return correct / sum(len(y) for _, y in batches)


# %% evaluate wrong mean-of-means: should count for less
def evaluate_accuracy(net, batches):
    dtype = net[0].weight.dtype
    return np.mean(
        [np.mean(net(x.astype(dtype)).asnumpy().argmax(1) == y.asnumpy()) for x, y in batches]
    )


# %% evaluate wrong casts-net: left it in float32
def evaluate_accuracy(net, batches):
    net.cast("float32")
    return np.concatenate([net(x).asnumpy().argmax(1) == y.asnumpy() for x, y in batches]).mean()


# %% evaluate wrong casts-net: measured another net
def evaluate_accuracy(net, batches):
    dtype = net[0].weight.dtype
    net.cast("float32")
    hits = [net(x).asnumpy().argmax(1) == y.asnumpy() for x, y in batches]
    net.cast(dtype)
    return np.concatenate(hits).mean()


# %% trainer right: an optimizer object
def make_trainer(net, learning_rate):
    optimizer = mx.optimizer.SGD(learning_rate=learning_rate, multi_precision=True)
    return gluon.Trainer(net.collect_params(), optimizer, kvstore=None)


# %% trainer right: master weights by hand
def make_trainer(net, learning_rate):
    class Trainer:
        def __init__(self):
            self.masters = {p: p.data().astype("float32") for p in net.collect_params().values()}

        def step(self, batch_size):
            for parameter, master in self.masters.items():
                master -= learning_rate * parameter.grad().astype("float32") / batch_size
                parameter.set_data(master.astype(parameter.dtype))

    return Trainer()


# %% trainer wrong not-plain-sgd: go on moving
def make_trainer(net, learning_rate):
    options = {"learning_rate": learning_rate, "momentum": 0.9, "multi_precision": True}
    return gluon.Trainer(net.collect_params(), "sgd", options)


# %% trainer wrong wrong-step: the rate that it was given
def make_trainer(net, learning_rate):
    return gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": learning_rate * 10})


# %% trainer wrong wrong-step: Plain SGD
def make_trainer(net, learning_rate):
    options = {"learning_rate": learning_rate, "multi_precision": True}
    return gluon.Trainer(net.collect_params(), "adam", options)


# %% trainer wrong casts-net: left it in float32
def make_trainer(net, learning_rate):
    net.cast("float32")
    return gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": learning_rate})


# %% trainer wrong loses-updates: Where could they add up
def make_trainer(net, learning_rate):
    options = {"learning_rate": learning_rate * 128, "rescale_grad": 1 / 128}
    return gluon.Trainer(net.collect_params(), "sgd", options)


# %% train-epoch right: a Python total of float16 batch sums, and integer labels
def train_epoch(net, trainer, batches):
    total = seen = 0
    for x, y in batches:
        with autograd.record():
            losses = cross_entropy(net(x.astype("float16")), y.astype("int32"))
        losses.backward()
        trainer.step(x.shape[0])
        total, seen = total + float(losses.sum().asscalar()), seen + len(y)
    return total / seen


# %% train-epoch right: hybridized, with a float32 mean loss and a step of 1
def train_epoch(net, trainer, batches):
    net.hybridize()
    means, sizes = [], []
    for x, y in batches:
        with autograd.record():
            loss = -nd.pick(nd.log_softmax(net(x.astype("float16")).astype("float32")), y).mean()
        loss.backward()
        trainer.step(1)
        means.append(loss.asscalar())
        sizes.append(len(y))
    return np.average(means, weights=sizes)


# %% train-epoch wrong float16-labels: pushes up the wrong classes
def train_epoch(net, trainer, batches):
    every = []
    for x, y in batches:
        with autograd.record():
            losses = cross_entropy(net(x.astype("float16")), y.astype("float16"))
        losses.backward()
        trainer.step(len(y))
        every += losses.asnumpy().tolist()
    return sum(every) / len(every)


# %% train-epoch wrong float16-total: What holds the total
def train_epoch(net, trainer, batches):
    total = nd.zeros(1, dtype="float16")
    for x, y in batches:
        with autograd.record():
            losses = cross_entropy(net(x.astype("float16")), y)
        losses.backward()
        trainer.step(len(y))
        total += losses.sum()
    return float(total.asscalar()) / sum(len(y) for _, y in batches)


# %% train-epoch wrong mean-of-means: should count for less
def train_epoch(net, trainer, batches):
    means = []
    for x, y in batches:
        with autograd.record():
            losses = cross_entropy(net(x.astype("float16")), y)
        losses.backward()
        trainer.step(len(y))
        means.append(float(losses.mean().asscalar()))
    return np.mean(means)


# %% train-epoch wrong wrong-step: The weights moved 0 in all
def train_epoch(net, trainer, batches):
    losses = [cross_entropy(net(x.astype("float16")), y).asnumpy() for x, y in batches]
    return np.concatenate(losses).mean(dtype=float)


# %% train-epoch wrong wrong-step: on the batch's mean loss
def train_epoch(net, trainer, batches):
    for x, y in batches:
        with autograd.record():
            loss = cross_entropy(net(x.astype("float16")), y).mean()
        loss.backward()
        trainer.step(len(y))
    return float(loss.asscalar())


# %% timing right: several warm-up steps, and the median of steps waited for one by one
import statistics
import timeit


def seconds_per_step(step, repeats):
    times = timeit.repeat(lambda: (step(), mx.nd.waitall()), number=1, repeat=repeats + 3)
    return statistics.median(times[3:])


# %% timing right: the first of the repeats is the warm-up
def seconds_per_step(step, repeats):
    step().wait_to_read()
    start = time.time()
    [step() for _ in range(repeats - 1)][-1].asnumpy()
    return (time.time() - start) / (repeats - 1)


# %% timing wrong too-long: before the clock starts
def seconds_per_step(step, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    nd.waitall()
    return (time.perf_counter() - start) / repeats


# %% timing wrong too-long: not just been asked for
def seconds_per_step(step, repeats):
    step()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    nd.waitall()
    return (time.perf_counter() - start) / repeats


# %% timing wrong does-not-wait: still working
def seconds_per_step(step, repeats):
    step()
    nd.waitall()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    return (time.perf_counter() - start) / repeats


# %% timing wrong too-long: the seconds for one step
def seconds_per_step(step, repeats):
    step()
    nd.waitall()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    nd.waitall()
    return time.perf_counter() - start


# %% timing wrong too-few-steps: it ran 2
def seconds_per_step(step, repeats):
    step()
    nd.waitall()
    start = time.perf_counter()
    step()
    nd.waitall()
    return time.perf_counter() - start


# %% evaluate wrong raises: has no attribute 'dtype'
def evaluate_accuracy(net, batches):
    return [net(x.astype(net.dtype)) for x, _ in batches]


# %% evaluate wrong changes-net: nothing to switch off
def evaluate_accuracy(net, batches):
    net.collect_params().setattr("grad_req", "null")
    pairs = [(net(x.astype(net[0].weight.dtype)).asnumpy(), y.asnumpy()) for x, y in batches]
    return np.concatenate([scores.argmax(1) == y for scores, y in pairs]).mean()


# %% evaluate wrong raises: AxisError
def evaluate_accuracy(net, batches):
    pairs = [(net(x.astype(net[0].weight.dtype)).asnumpy(), y.asnumpy()) for x, y in batches]
    return np.concatenate([scores.squeeze().argmax(1) == y for scores, y in pairs]).mean()


# %% trainer wrong wrong-step: times the gradient
def make_trainer(net, learning_rate):
    options = {"learning_rate": learning_rate, "clip_gradient": 5, "multi_precision": True}
    return gluon.Trainer(net.collect_params(), "sgd", options)


# %% trainer wrong not-plain-sgd: weight decay
def make_trainer(net, learning_rate):
    options = {"learning_rate": learning_rate, "wd": 1e-4, "multi_precision": True}
    return gluon.Trainer(net.collect_params(), "sgd", options)


# %% trainer wrong ignores-batch-size: divides them by n
def make_trainer(net, learning_rate):
    class Trainer:
        def __init__(self):
            self.masters = {p: p.data().astype("float32") for p in net.collect_params().values()}

        def step(self, batch_size):
            for parameter, master in self.masters.items():
                master -= learning_rate * parameter.grad().astype("float32")
                parameter.set_data(master.astype(parameter.dtype))

    return Trainer()
