"""Loading a torch classifier: by hub name, from a folder, from a factory, or from a bundle."""

import importlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import timm
import torch
from timm.data import ImageNetInfo, resolve_model_data_config
from torch import nn

from edgetta_cloud.layers import make_adaptable
from edgetta_shared.bundle import TIMM_CONFIG, TORCH_WEIGHTS, Bundle
from edgetta_shared.errors import EdgettaError, first_line

_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


@dataclass(frozen=True)
class Origin:
    """A model with its weights loaded, and what is needed to build it again."""

    module: nn.Module
    factory: str | None = None
    timm_config: Path | None = None

    def data_config(self) -> dict[str, Any]:
        """The preprocessing that a timm model asks for, or else ImageNet's usual one."""
        config: dict[str, Any] = resolve_model_data_config(self.module)
        if not hasattr(self.module, "pretrained_cfg"):
            config |= {"crop_pct": 1.0, "interpolation": "bilinear"}
        return config

    def is_imagenet(self, classes: int) -> bool:
        tag = getattr(self.module, "pretrained_cfg", {}).get("tag")
        return classes == 1000 and "in1k" in str(tag)

    def class_names(self, count: int) -> list[str]:
        names = getattr(self.module, "pretrained_cfg", {}).get("label_names")
        if isinstance(names, list) and len(names) == count:
            return [str(name) for name in names]
        if self.is_imagenet(count):
            info = ImageNetInfo()
            return [info.index_to_description(index).split(",")[0] for index in range(count)]
        return [str(index) for index in range(count)]


def load_model(name: str, weights: Path | None = None) -> Origin:
    if _FACTORY.fullmatch(name) and not Path(name).exists():
        if weights is None:
            raise EdgettaError(f"{name} needs its trained weights: add --weights FILE.safetensors")
        origin = Origin(_call_factory(name), factory=name)
    else:
        config = _timm_file(name, TIMM_CONFIG)
        origin = Origin(_timm_architecture(config.parent), timm_config=config)
        weights = weights or _timm_file(name, TORCH_WEIGHTS)
    _load_weights(origin.module, weights)
    return origin


def load_bundled_model(bundle: Bundle) -> nn.Module:
    factory = bundle.manifest.factory
    module = _call_factory(factory) if factory else _timm_architecture(bundle.folder)
    module = make_adaptable(module)
    _load_weights(module, bundle.folder / TORCH_WEIGHTS)
    return module


def _timm_file(name: str, file: str) -> Path:
    if Path(name).is_dir():
        if not Path(name, file).is_file():
            raise EdgettaError(f"the model folder {name} has no {file}")
        return Path(name, file)
    if name.startswith((".", "/", "~")) or Path(name).exists():
        raise EdgettaError(
            f"{name} is not a model folder; MODEL is a hub name, a timm folder or module:factory"
        )
    try:
        repository = name if "/" in name else _hub_name(name)
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except EdgettaError:
        raise
    except Exception as error:  # the hub client's errors have no common base
        raise EdgettaError(f"cannot download {file} of {name}: {first_line(error)}") from error


def _hub_name(timm_name: str) -> str:
    config = timm.get_pretrained_cfg(timm_name) if timm.is_model(timm_name) else None
    if config is None or not config.hf_hub_id:
        raise EdgettaError(f"timm has no pretrained model named {timm_name}")
    return str(config.hf_hub_id)


def _timm_architecture(folder: Path) -> nn.Module:
    try:
        module: nn.Module = timm.create_model(f"local-dir:{folder}", pretrained=False)
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise EdgettaError(
            f"{folder / TIMM_CONFIG} does not describe a timm model ({first_line(error)})"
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


def _load_weights(module: nn.Module, path: Path) -> None:
    if not path.is_file():
        raise EdgettaError(f"the weights file {path} does not exist")
    try:
        safetensors.torch.load_model(module, path)
    except safetensors.SafetensorError as error:
        raise EdgettaError(
            f"{path} is not a safetensors file. Pickles can run code, so they are not read; "
            "save the weights with safetensors.torch.save_model(model, 'weights.safetensors')"
        ) from error
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise EdgettaError(f"the weights in {path} do not fit the model: {detail}") from error
    if not all(torch.isfinite(tensor).all() for tensor in module.parameters()):
        raise EdgettaError(f"the weights in {path} are not all finite")
    module.float().eval().requires_grad_(False)
