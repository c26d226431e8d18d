"""Image classifiers of Hugging Face's transformers library. No code of the model's own is run."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import transformers
from torch import Tensor, nn

from edgetta_cloud.model.hub import model_file
from edgetta_cloud.model.loaded_model import LoadedModel, read_json
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.model.bundle import MODEL_CONFIG, TORCH_WEIGHTS

_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


class _Logits(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.inner(pixel_values=images).logits
        return logits


def architecture(config: dict[str, Any]) -> nn.Module:
    return _Logits(_class_of(config)(_settings(config)))


def load(name: str, config: dict[str, Any], weights: Path | None) -> LoadedModel:
    kind, settings = _class_of(config), _settings(config)
    inputs = _inputs(read_json(model_file(name, "preprocessor_config.json")))
    weights = weights or model_file(name, TORCH_WEIGHTS)
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    try:
        # The library renames the tensors of files that its earlier versions wrote.
        state = safetensors.torch.load_file(weights)
        inner, report = kind.from_pretrained(
            None, config=settings, state_dict=state, output_loading_info=True
        )
    except Exception as error:  # the library's errors have no common base
        raise EdgettaError(f"cannot load the weights in {weights}: {first_line(error)}") from error
    if missing := sorted(report["missing_keys"]):
        raise EdgettaError(f"the weights in {weights} do not fit the model: no {missing[0]}")
    labels = [str(settings.id2label[index]) for index in range(settings.num_labels)]
    is_imagenet = labels[0].startswith("tench")
    return LoadedModel(
        module=_Logits(inner),
        kind="transformers",
        files={MODEL_CONFIG: json.dumps(config).encode()},
        inputs=inputs,
        names=[] if is_imagenet else labels,
        imagenet=is_imagenet,
    )


def _class_of(config: dict[str, Any]) -> Any:
    name = str((config.get("architectures") or ["unnamed model"])[0])
    if "ForImageClassification" not in name:
        raise EdgettaError(f"a {name} is not a single-label image classifier")
    if config.get("problem_type") not in (None, "single_label_classification"):
        raise EdgettaError(f"the model is for {config['problem_type']}, and not for a single label")
    if not hasattr(transformers, name):
        raise EdgettaError(f"transformers has no {name}, and a model's own code is never run")
    return getattr(transformers, name)


def _settings(config: dict[str, Any]) -> Any:
    return _class_of(config).config_class.from_dict(dict(config))


def _inputs(given: dict[str, Any]) -> dict[str, Any]:
    def sides(size: int | dict[str, int]) -> tuple[int, int]:
        if isinstance(size, int):
            return size, size
        edge = size.get("shortest_edge", 224)
        return size.get("height", edge), size.get("width", edge)

    size, share = sides(given.get("size") or 224), given.get("crop_pct") or 1.0
    if "crop_pct" in given and min(size) >= 384:  # ConvNeXt's processor crops only below this
        share = 1.0
    if given.get("do_center_crop") and given.get("crop_size"):
        resized, size = size, sides(given["crop_size"])
        share = min(size) / min(resized)
    if (
        given.get("do_flip_channel_order")
        or given.get("rescale_offset")
        or given.get("include_top")
    ):
        raise EdgettaError("the model's image processor does more than resize, crop and normalise")
    mean, std = [0.0] * 3, [1.0] * 3
    if given.get("do_normalize", True):
        mean, std = given.get("image_mean") or [0.5] * 3, given.get("image_std") or [0.5] * 3
    # edgetta's mean and std are for pixels from 0 to 1.
    white = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
    return {
        "input_size": (len(mean), *size),
        "crop_pct": share,
        "interpolation": _RESAMPLING.get(given.get("resample", 2), "bilinear"),
        "mean": [value / white for value in mean],
        "std": [value / white for value in std],
    }
