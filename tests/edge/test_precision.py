import copy
import shutil
import time
from pathlib import Path

import onnx
import pytest

from edgetta_edge.precision import choose_runtime
from edgetta_edge.settings import Settings
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import ANSWER_GRAPH, INT8_GRAPH
from edgetta_shared.model.runtime import AnswerModel, Runtime
from support.rig import Rig


def changed(bundle, **changes):
    return copy.replace(bundle, manifest=copy.replace(bundle.manifest, **changes))


def with_wrong_int8(bundle, folder):
    """Its int8 graph gives the logits the wrong sign."""
    shutil.copytree(bundle.folder, folder)
    model = onnx.load(folder / INT8_GRAPH, load_external_data=False)
    output = model.graph.output[0]
    model.graph.node.append(onnx.helper.make_node("Neg", [output.name], ["wrong"]))
    output.name = "wrong"
    (folder / INT8_GRAPH).write_bytes(model.SerializeToString())
    return copy.replace(bundle, folder=folder)


@pytest.fixture
def takes(monkeypatch):
    """The graphs really run, on a clock that moves by the given time for each frame."""

    def set_times(fp32_ms, int8_ms):
        now_s, logits = [0.0], AnswerModel.logits
        costs_ms = {ANSWER_GRAPH: fp32_ms, INT8_GRAPH: int8_ms}

        def timed(model, pixels):
            now_s[0] += costs_ms[Path(model._session._model_path).name] / 1000
            return logits(model, pixels)

        monkeypatch.setattr(AnswerModel, "logits", timed)
        monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])

    return set_times


@pytest.mark.parametrize(
    ("fp32_ms", "int8_ms", "is_int8"),
    [(15, 5, True), (15, 14, False), (5, 15, False), (0.3, 0.1, False)],
)
def test_auto_takes_int8_only_where_it_is_clearly_faster(bundle, takes, fp32_ms, int8_ms, is_int8):
    takes(fp32_ms, int8_ms)
    assert choose_runtime(bundle, Settings(precision="auto")).int8 == is_int8


def test_auto_leaves_a_faster_int8_that_is_not_faithful(bundle, takes, tmp_path):
    takes(15, 5)
    for each in (changed(bundle, int8_faithful=False), with_wrong_int8(bundle, tmp_path / "b")):
        assert not choose_runtime(each, Settings(precision="auto")).int8


def test_a_stated_precision_is_taken_whatever_its_speed(bundle, takes):
    takes(15, 5)
    assert not choose_runtime(bundle, Settings(precision="fp32")).int8
    assert choose_runtime(changed(bundle, int8_faithful=False), Settings(precision="int8")).int8
    with pytest.raises(EdgettaError, match="has no int8 graph"):
        choose_runtime(changed(bundle, int8_error=None), Settings(precision="int8"))


def test_int8_takes_updates_and_scores_as_float32_does(bundle, engine, noisy):
    exact, rounded = (Rig(bundle, engine, precision=each) for each in ("fp32", "int8"))
    assert rounded.accuracy(noisy) > exact.accuracy(noisy) - 0.02
    assert rounded.device.summary().precision == "int8"
    assert rounded.show(noisy[:1])[0].serving == "cloud"


@pytest.mark.parametrize("provider", ["npu", "azure"])
def test_an_unknown_or_remote_provider_is_refused_with_the_choice(bundle, provider):
    with pytest.raises(EdgettaError, match=rf"no provider '{provider}'; it has .*cpu"):
        choose_runtime(bundle, Settings(provider=provider))


@pytest.mark.parametrize("provider", ["CANNExecutionProvider", "BrokenExecutionProvider"])
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_cannot_start_is_an_error_and_prints_nothing(bundle, capfd, provider):
    """ONNX Runtime passes over the first, as it does CUDA, and raises for the second."""
    with pytest.raises(EdgettaError, match=f"{provider} cannot start"):
        AnswerModel(bundle, Runtime(provider=provider))
    assert capfd.readouterr().out == ""
