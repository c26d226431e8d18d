"""Users' models of each kind, from their own files to a bundle that answers as they did."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.loading import load_model
from edgetta_cloud.model.options import ModelOptions
from edgetta_cloud.prepare.export import plain_onnx
from edgetta_cloud.prepare.prepare import prepare
from edgetta_edge import Client, Settings
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.signals.entropy import softmax
from support import zoo
from support.rig import Rig


def to_onnx(model, path, shape):
    torch.onnx.export(model.eval(), (torch.zeros(1, *shape),), path, verbose=False)
    return str(path)


def check_answers(bundle, probabilities_of):
    size = bundle.manifest.preprocessing
    pixels = random_pictures(1, size.height, size.width)[0]
    inputs = ((pixels / 255 - size.mean) / size.std).astype("f4").transpose(2, 0, 1)[None]
    with torch.no_grad():
        expected = probabilities_of(torch.tensor(inputs))[0].numpy()
    exported = onnxruntime.InferenceSession(plain_onnx(bundle, None)).run(None, {"input": inputs})
    assert softmax(exported[0][0]) == pytest.approx(expected, abs=1e-4)
    with Client(bundle=bundle.folder, settings=Settings(precision="fp32")) as client:
        assert client.predict(pixels).confidence == pytest.approx(expected.max(), abs=1e-4)


def test_a_folded_onnx_file_adapts_as_well_as_its_torch_model(
    trained, bundle, engine, noisy, tmp_path
):
    model_options, images = trained
    path = to_onnx(
        load_model(model_options.model, model_options.weights).module,
        tmp_path / "m.onnx",
        (1, 32, 32),
    )
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(path).graph.node}
    options = {"model": path, "mean": model_options.mean, "std": model_options.std}
    with pytest.raises(EdgettaError, match="give --images"):
        prepare(ModelOptions(**options), tmp_path / "out")
    with pytest.raises(EdgettaError, match="grey frames"):
        prepare(ModelOptions(model=path, images=images), tmp_path / "out")
    folded = prepare(ModelOptions(**options, images=images), tmp_path / "out")
    rig = Rig(folded, Engine.load(folded, MethodChoice(), Hardware()))
    assert rig.accuracy(noisy) > Rig(bundle, engine).accuracy(noisy) - 0.03
    assert rig.show(noisy[:1])[0].serving == "cloud"


@pytest.mark.parametrize(("side", "is_zoomed"), [(64, False), (128, True)])
def test_a_folded_photo_models_statistics_come_from_crops(tmp_path, side, is_zoomed):
    (images := tmp_path / "images").mkdir()
    grain = np.random.default_rng(0).integers(256, size=(16, side, side, 3), dtype="u1")
    for index, pixels in enumerate(grain):
        Image.fromarray(pixels).save(images / f"{index}.png")
    first = nn.Conv2d(3, 4, 1)
    model = nn.Sequential(first, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    path = to_onnx(model.eval(), tmp_path / "m.onnx", (3, side, side))
    model_options = ModelOptions(
        model=path, images=images, crop_fraction=1, mean=(0, 0, 0), std=(1, 1, 1)
    )
    found = prepare(model_options, tmp_path / "out").source_statistics.variance
    whole = first(torch.tensor(grain / 255).float().permute(0, 3, 1, 2)).var((0, 2, 3))
    ratios = found / whole.detach().numpy()  # enlarging smooths the grain
    assert (ratios < 0.7).all() if is_zoomed else np.allclose(ratios, 1, atol=0.01)


class ChannelLast(nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2)


def small_vit():
    return timm.models.VisionTransformer(32, 8, num_classes=5, embed_dim=16, depth=1, num_heads=2)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: timm.create_model("tf_mobilenetv3_small_075", exportable=True), (3, 64, 96)),
        (small_vit, (3, 32, 32)),
        (lambda: nn.Sequential(ChannelLast(), zoo.plain(), nn.Softmax(1)), (34, 34, 3)),
    ],
    ids=["same-padding-not-square", "vit", "channel-last-probabilities"],
)
def test_other_onnx_graphs_answer_as_before(build, shape, tmp_path):
    torch.manual_seed(0)
    model = build().eval()
    (tmp_path / "clean").mkdir()
    for index, pixels in enumerate(random_pictures(16, 64, 64)):
        Image.fromarray(pixels).save(tmp_path / "clean" / f"{index}.png")
    path = to_onnx(model, tmp_path / "model.onnx", shape)
    bundle = prepare(ModelOptions(model=path, images=tmp_path / "clean"), tmp_path / "out")
    if bundle.manifest.gives_probabilities:
        check_answers(bundle, lambda x: model(x.permute(0, 2, 3, 1)))
    else:
        check_answers(bundle, lambda x: model(x).softmax(1))


class TwoHeads(nn.Sequential):
    def forward(self, images):
        return self[0](images), images.mean()


def test_an_onnx_file_that_is_no_classifier_is_refused_by_name(tmp_path):
    (tmp_path / "junk.onnx").write_bytes(b"\xffjunk")
    for name, model, reason in (
        ("junk", None, "is not an ONNX model"),
        ("two", TwoHeads(zoo.plain()), "2 outputs"),
        ("tags", zoo.sigmoid(), "ends in a sigmoid"),
        ("mask", zoo.segmenter(), "not a single-label classifier"),
        ("odd", nn.Sequential(zoo.plain(), nn.Softplus()), "cannot be adapted: .*Softplus"),
    ):
        path = tmp_path / f"{name}.onnx"
        if model:
            to_onnx(model, path, (3, 34, 34))
        with pytest.raises(EdgettaError, match=reason):
            prepare(ModelOptions(model=str(path)), tmp_path / "out")


def test_a_torch_model_may_give_probabilities(tmp_path):
    model_options = zoo.model_options("probabilities", tmp_path)
    check_answers(
        prepare(model_options, tmp_path / "out"),
        load_model(model_options.model, model_options.weights).module,
    )


def test_a_torchvision_state_dict_brings_its_own_number_of_classes(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=3).eval()
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
    options = {"weights": tmp_path / "weights", "input_size": (64, 64), "crop_fraction": 1}
    bundle = prepare(ModelOptions(model="torchvision:resnet18", **options), tmp_path / "out")
    assert len(bundle.manifest.classes) == 3
    check_answers(bundle, lambda x: model(x).softmax(1))


def test_a_transformers_folder_brings_its_labels_and_its_preprocessing(tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], id2label={0: "cat", 1: "dog"}
    )
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(folder := tmp_path / "model")
    processor = {
        "size": {"height": 32, "width": 48},
        "image_mean": [0.4] * 3,
        "image_std": [0.2] * 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    bundle = prepare(ModelOptions(model=str(folder)), tmp_path / "out")
    size = bundle.manifest.preprocessing
    assert (bundle.manifest.classes, size.height, size.width) == (("cat", "dog"), 32, 48)
    assert size.mean == pytest.approx([0.4] * 3)
    check_answers(bundle, lambda x: model(x).logits.softmax(1))

    saved = json.loads((folder / "config.json").read_text())
    for change, reason in (
        ({"problem_type": "multi_label_classification"}, "not for a single label"),
        ({"architectures": ["DetrForObjectDetection"]}, "DetrForObjectDetection is not"),
    ):
        (folder / "config.json").write_text(json.dumps(saved | change))
        with pytest.raises(EdgettaError, match=reason):
            load_model(str(folder))
