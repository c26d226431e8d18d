from dataclasses import replace

import numpy as np
import pytest
import torch

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.base import State
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.loading import load_model
from edgetta_cloud.model.options import ModelOptions
from edgetta_cloud.prepare.prepare import prepare
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.model.bundle import DEVICE_FILES
from support import zoo


def test_every_kind_of_layer_is_taken(tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffa\r\nb\r\nc \r\nd\r\né\r\n\r\n".encode())
    model_options = zoo.model_options(
        "every_kind", tmp_path, input_size=(24, 40), classes=tmp_path / "names.txt"
    )
    manifest = prepare(model_options, tmp_path / "out").manifest
    kinds = [layer.kind for layer in manifest.layers]
    assert kinds == ["batch", "batch", "batch", "group", "layer", "batch", "layer"]
    assert manifest.classes == ("a", "b", "c", "d", "é")


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        ("no_norm", "nothing to adapt"),
        ("no_running_statistics", "layer 1 .* keeps no running statistics"),
        ("shared_layer", "runs 2 times"),
        ("home_made_norm", "HomeMadeNorm"),
        ("sigmoid", "ends in a sigmoid"),
        ("one_output", "not a single-label classifier"),
        ("segmenter", "not a single-label classifier"),
        ("mixes_frames", "disagree on the source model"),
        ("branches_on_data", "cannot export"),
    ],
)
def test_a_model_that_cannot_be_adapted_is_refused_with_the_reason(tmp_path, factory, reason):
    with pytest.raises(EdgettaError, match=reason):
        prepare(zoo.model_options(factory, tmp_path), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["weights.safetensors"]


@pytest.mark.parametrize("factory", ["FlattensWithView", "group_norm", "every_kind"])
def test_a_users_model_learns_in_bfloat16(tmp_path, factory):
    bundle = prepare(zoo.model_options(factory, tmp_path), tmp_path / "out")
    engine = Engine.load(bundle, MethodChoice(), Hardware(bfloat16=True))
    batch = engine.annotate(torch.tensor(random_pictures(16, 32, 32)))
    state = State.at(engine.network.source_theta)
    move = engine.method.step(state, batch, np.random.default_rng(0)).state.theta - state.theta
    assert 0 < move.norm() < 1


def test_an_update_that_the_graph_ignores_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxruntime.SessionOptions.add_external_initializers", lambda *_: None)
    with pytest.raises(EdgettaError, match="disagree after a trial update"):
        prepare(zoo.model_options("plain", tmp_path), tmp_path / "out")


def test_wrong_weights_are_named(tmp_path):
    model_options = zoo.model_options("group_norm", tmp_path)
    torch.save(zoo.plain().state_dict(), tmp_path / "weights.pt")
    for name, weights, reason in (
        ("support.zoo:plain", model_options.weights, "do not fit"),
        ("support.zoo:plain", tmp_path / "weights.pt", "not a safetensors file"),
        ("support.zoo:plain", None, "--weights"),
        ("support.zoo:absent", model_options.weights, "cannot build"),
        ("no_such_net", None, "no pretrained model"),
    ):
        with pytest.raises(EdgettaError, match=reason):
            load_model(name, weights)


def test_a_users_folder_is_never_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    with pytest.raises(EdgettaError, match="not part of a bundle"):
        prepare(ModelOptions(model="support.zoo:plain"), tmp_path)
    assert (tmp_path / "manifest.json").read_text() == "mine"


def test_preparing_again_gives_the_same_bundle_and_calibration_another(trained, bundle, tmp_path):
    model_options, images = trained
    assert prepare(model_options, tmp_path / "out").fingerprint == bundle.fingerprint
    calibrated = prepare(replace(model_options, images=images), tmp_path / "out")
    assert calibrated.fingerprint != bundle.fingerprint
    assert 0 < calibrated.manifest.clean_uncertainty < 0.1
    assert not calibrated.manifest.mirror


def test_a_bundle_holds_no_paths_of_this_machine(bundle):
    for name in DEVICE_FILES:
        assert b"site-packages" not in (bundle.folder / name).read_bytes()
