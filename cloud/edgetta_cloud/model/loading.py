"""Loading a classifier of any kind as a torch module: from the user's files, or from a bundle."""

import importlib
import os
import re
import sys
from pathlib import Path

import onnx
import safetensors.torch
import timm
import torch
import torchvision.models
from timm.data import resolve_model_data_config
from torch import nn

from edgetta_cloud.model.hub import model_file
from edgetta_cloud.model.layers import make_adaptable
from edgetta_cloud.model.loaded_model import LoadedModel, LogOf, read_json
from edgetta_cloud.model.onnx.onnx_model import OnnxModel
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.model.bundle import MODEL_CONFIG, ORIGINAL_GRAPH, TORCH_WEIGHTS, Bundle
from edgetta_shared.paths import is_file, is_folder

_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")
_TORCHVISION = ("torchvision:", "torchvision.models:")


def load_model(
    name: str, weights: Path | None = None, input_size: tuple[int, int] | None = None
) -> LoadedModel:
    if name.lower().endswith(".onnx") and not is_folder(Path(name)):
        if weights:
            raise EdgettaError("a .onnx file holds its own weights; leave out --weights")
        return _from_onnx(Path(name), input_size)
    if _FACTORY.fullmatch(name) and not Path(name).exists():
        if weights is None:
            raise EdgettaError(f"{name} needs its trained weights: add --weights FILE.safetensors")
        if name.startswith(_TORCHVISION):
            loaded = _from_torchvision(name.partition(":")[2], weights)
        else:
            loaded = LoadedModel(module=_call_factory(name), kind="factory", factory=name)
    else:
        file = model_file(name, MODEL_CONFIG)
        if "model_type" in (config := read_json(file)):
            from edgetta_cloud.model import transformers_model

            loaded = transformers_model.load(name, config, weights)
            _settle(loaded.module, name)
            return loaded
        loaded, weights = _from_timm(file), weights or model_file(name, TORCH_WEIGHTS)
    _load_weights(loaded.module, weights)
    return loaded


def load_bundled_model(bundle: Bundle) -> nn.Module:
    manifest = bundle.manifest
    match manifest.kind:
        case "timm":
            module = _timm_architecture(bundle.folder)
        case "torchvision":
            module = _torchvision_architecture(str(manifest.factory), len(manifest.classes))
        case "factory":
            module = _call_factory(str(manifest.factory))
        case "onnx":
            module = OnnxModel(onnx.load(bundle.folder / ORIGINAL_GRAPH, load_external_data=False))
        case "transformers":
            from edgetta_cloud.model import transformers_model

            module = transformers_model.architecture(read_json(bundle.folder / MODEL_CONFIG))
    module = make_adaptable(LogOf(module) if manifest.gives_probabilities else module)
    _load_weights(module, bundle.folder / TORCH_WEIGHTS)
    return module


def _from_onnx(path: Path, size: tuple[int, int] | None) -> LoadedModel:
    from edgetta_cloud.model.onnx.onnx_file import check_copy, input_size, read_onnx

    graph = read_onnx(path, size)
    module = OnnxModel(graph)
    _settle(module, path)
    check_copy(graph, module)
    files = {ORIGINAL_GRAPH: graph.SerializeToString()}
    return LoadedModel(
        module=module, kind="onnx", files=files, inputs={"input_size": input_size(graph)}
    )


def _from_timm(config: Path) -> LoadedModel:
    module = _timm_architecture(config.parent)
    described = getattr(module, "pretrained_cfg", {})
    names = described.get("label_names")
    return LoadedModel(
        module=module,
        kind="timm",
        files={MODEL_CONFIG: config.read_bytes()},
        inputs=resolve_model_data_config(module),
        names=list(map(str, names)) if isinstance(names, list) else [],
        imagenet="in1k" in str(described.get("tag")),
    )


def _from_torchvision(name: str, weights: Path) -> LoadedModel:
    """The weights say how many classes the head has."""
    if name not in torchvision.models.list_models(torchvision.models):
        raise EdgettaError(f"torchvision has no image classifier named {name}")
    layers = _torchvision_architecture(name, 1000).named_modules()
    head = [key for key, layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
    classes = _weight_shapes(weights).get(f"{head}.weight", [1000])[0]
    usual = torchvision.models.get_model_weights(name)["IMAGENET1K_V1"].transforms()
    side = usual.crop_size[0]
    return LoadedModel(
        module=_torchvision_architecture(name, classes),
        kind="torchvision",
        factory=name,
        inputs={
            "input_size": (3, side, side),
            "crop_pct": side / usual.resize_size[0],
            "interpolation": usual.interpolation.value,
            "mean": usual.mean,
            "std": usual.std,
        },
        imagenet=True,
    )


def _torchvision_architecture(name: str, classes: int) -> nn.Module:
    if name in ("googlenet", "inception_v3"):
        raise EdgettaError(
            f"a state dict does not say whether {name} was built with transform_input; "
            "build it in a function of your own, and give module:factory"
        )
    module: nn.Module = torchvision.models.get_model(name, weights=None, num_classes=classes)
    return module


def _timm_architecture(folder: Path) -> nn.Module:
    try:
        module: nn.Module = timm.create_model(f"local-dir:{folder}", pretrained=False)
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise EdgettaError(
            f"{folder / MODEL_CONFIG} does not describe a timm model ({first_line(error)})"
        ) from error
    return module


def _call_factory(name: str) -> nn.Module:
    module_name, function = name.split(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        model = getattr(importlib.import_module(module_name), function)()
    except Exception as error:  # the user's own code
        raise EdgettaError(
            f"cannot build the model with {name}: {first_line(error)}. "
            "The module must be installed, on PYTHONPATH, or in the current folder"
        ) from error
    if not isinstance(model, nn.Module):
        raise EdgettaError(f"{name} returned a {type(model).__name__}, not a torch.nn.Module")
    return model


def _weight_shapes(path: Path) -> dict[str, list[int]]:
    """The shape of each tensor, read from the file's header alone."""
    if not is_file(path):
        raise EdgettaError(f"the weights file {path} does not exist")
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise EdgettaError(
            f"{path} is not a safetensors file. Pickles can run code, so they are not read; "
            "save the state dict with safetensors.torch.save_file(state, 'weights.safetensors')"
        ) from error


def _load_weights(module: nn.Module, path: Path) -> None:
    _weight_shapes(path)  # refuses what is not safetensors
    try:
        safetensors.torch.load_model(module, path)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise EdgettaError(f"the weights in {path} do not fit the model: {detail}") from error
    _settle(module, path)


def _settle(module: nn.Module, loaded: Path | str) -> None:
    if not all(torch.isfinite(tensor).all() for tensor in module.parameters()):
        raise EdgettaError(f"the weights in {loaded} are not all finite")
    module.float().eval().requires_grad_(False)
