"""TensorFlow's graph mode on a chosen device, with or without the mixed-precision rewrite."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks.devices import Device, label_of
from halfmeasures.frameworks.quiet import native_stderr

EMULATED = (
    "On a CPU the graph rewrite emulates float16: it rounds each op's inputs and outputs to "
    "float16, and computes in float32."
)


@contextmanager
def graph_on(device: Device) -> Iterator[None]:
    """Build in a new graph, whose ops go on `device`. A graph inherits no eager device scope."""
    tf = tensorflow.load()
    with tf.Graph().as_default(), tf.device(f"/device:{device.label.upper()}"):
        yield


@contextmanager
def session_on(device: Device, *, rewrite: bool) -> Iterator[Any]:
    """A session of the graph being built, with its variables initialised."""
    v1 = tensorflow.load().compat.v1
    on_gpu = device.kind == "gpu"
    config = v1.ConfigProto(
        allow_soft_placement=True,  # Some bookkeeping ops have no GPU kernel.
        device_count={} if on_gpu else {"CPU": device.index + 1, "GPU": 0},
    )
    options = config.graph_options.rewrite_options
    options.min_graph_nodes = -1  # Or a small graph is left as it is.
    if rewrite and on_gpu:
        options.auto_mixed_precision = options.ON
    elif rewrite:
        # This pass alone. After constant folding it can crash the process, on as little as a
        # gradient divided by a constant.
        options.optimizers.append("auto_mixed_precision_cpu")
    with v1.Session(config=config) as session:
        session.run(v1.global_variables_initializer())
        yield session


def run_and_list(session: Any, fetches: Any, feed: Mapping[Any, Any]) -> tuple[Any, list[Any]]:
    """Run once, and also return the nodes that really ran, after every rewrite."""
    v1 = tensorflow.load().compat.v1
    metadata, options = v1.RunMetadata(), v1.RunOptions(output_partition_graphs=True)
    values = session.run(fetches, feed, options=options, run_metadata=metadata)
    return values, [node for graph in metadata.partition_graphs for node in graph.node]


def narrowing_casts(nodes: Iterable[Any]) -> list[Any]:
    """The nodes that convert a tensor to float16."""
    half = tensorflow.load().float16.as_datatype_enum
    return [node for node in nodes if node.op == "Cast" and node.attr["DstT"].type == half]


@functools.cache
def why_rewrite_skips_gpu() -> str | None:
    """Run one product under the rewrite on the GPU. None if it was moved to float16."""
    tf, gpu = tensorflow.load(), Device("tensorflow", "gpu")
    with native_stderr(), graph_on(gpu):
        fed = tf.compat.v1.placeholder("float32", (2, 2))
        product = tf.identity(fed @ fed)  # An op that is fetched keeps its dtype.
        with session_on(gpu, rewrite=True) as session:
            _, nodes = run_and_list(session, product, {fed: [[1, 1], [1, 1]]})
    if narrowing_casts(nodes):
        return None
    return (
        "TensorFlow's graph rewrite left a matrix product on this GPU in float32. It skips cards "
        "below compute capability 7.0, such as the P100."
    )


def observed(nodes: list[Any], name: str) -> tuple[str, str]:
    """The dtype and device of one op's output. Rounded to float16 at once, it counts as that."""
    node = next((node for node in nodes if node.name == name), None)
    if node is None:
        return "not run", "no device"
    is_rounded = any(cast.input[0] == name for cast in narrowing_casts(nodes))
    dtype = "float16" if is_rounded else tensorflow.load().as_dtype(node.attr["T"].type).name
    return dtype, label_of(node.device)
