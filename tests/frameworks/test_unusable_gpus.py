"""A GPU that is seen, and cannot run a lesson. No card is used: each test names its stand-in."""

import re

import pytest

from halfmeasures import lab
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import cuda, graphs, mx, tf
from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons import find_lesson

pytestmark = pytest.mark.skipif(cuda.has_driver(), reason="the op might work on this machine")


@pytest.mark.parametrize(("lesson", "module"), [("01", tf), ("02", mx), ("08", pytorch)])
def test_a_card_on_which_an_op_fails_is_passed_over_or_refused(lesson, module, monkeypatch, capsys):
    """The framework is made to count one GPU. The op on it is real, and so is its error."""
    monkeypatch.setattr(module, "gpu_count", lambda: 1)
    lab.setup(lesson, "auto")
    said = " ".join(capsys.readouterr().out.split())
    assert "ready on cpu:0" in said
    assert f"The GPU is not used. {module.ADAPTER.title} sees the GPU, but one small op" in said
    assert re.search(r"failed \(.*(device|GPU|CUDA)", said)
    with pytest.raises(HalfMeasuresError, match=r"cannot run the lesson.*op on it failed"):
        lab.setup(lesson, "gpu")
    assert find_lesson(lesson).device("cpu").why_not_gpu is None


def test_mxnets_trial_passes_where_its_op_works(monkeypatch):
    """Its CPU stands in for the card, with float32, since it has no float16 product."""
    on_cpu = mx._ONE_OP.replace('mx.gpu(0), "float16"', "mx.cpu(0)")
    monkeypatch.setattr(mx, "_ONE_OP", on_cpu)
    assert mx.why_gpu_fails.__wrapped__() is None


@pytest.mark.parametrize(("capability", "kind"), [("6.0", "cpu"), ("7.0", "gpu")])
def test_lesson_05_needs_a_card_that_the_rewrite_takes(capability, kind, monkeypatch, request):
    """TensorFlow's real rewrite edits the trial's graph, for a virtual card."""
    v1 = tf.load().compat.v1
    from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
    from tensorflow.python.grappler import cluster, tf_optimizer

    card = NamedDevice(name="/GPU:0")
    card.properties.type = "GPU"
    card.properties.environment.update(architecture=capability, cuda="12000", cudnn="9000")

    def rewritten_for_the_card(session, fetch, feed):
        session.graph.add_to_collection("train_op", fetch)
        graph = v1.train.export_meta_graph(graph=session.graph)
        virtual = cluster.Cluster(devices=[card])
        return None, tf_optimizer.OptimizeGraph(session._config, graph, cluster=virtual).node

    monkeypatch.setattr(graphs, "run_and_list", rewritten_for_the_card)
    monkeypatch.setattr(tf, "gpu_count", lambda: 1)
    monkeypatch.setattr(tf, "why_gpu_fails", lambda: None)
    graphs.why_rewrite_skips_gpu.cache_clear()
    request.addfinalizer(graphs.why_rewrite_skips_gpu.cache_clear)

    assert find_lesson("04").device("auto").kind == "gpu"
    assert find_lesson("05").device("auto").kind == kind
    if kind == "cpu":
        with pytest.raises(HalfMeasuresError, match=r"below compute capability 7\.0"):
            find_lesson("05").device("gpu")
