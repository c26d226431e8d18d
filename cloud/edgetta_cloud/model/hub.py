"""A model's files, from a folder or from the Hugging Face hub."""

from pathlib import Path

import huggingface_hub
import timm

from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.paths import is_file, is_folder


def model_file(name: str, file: str) -> Path:
    if is_folder(Path(name)):
        if not is_file(Path(name, file)):
            raise EdgettaError(f"the model folder {name} has no {file}")
        return Path(name, file)
    if name.startswith((".", "/", "~")) or is_file(Path(name)):
        raise EdgettaError(
            f"{name} is not a model: give a hub name, a model's folder, a .onnx file, "
            "torchvision:NAME or module:factory"
        )
    repository = name if "/" in name else _timm_repository(name)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub client's errors have no common base
        raise EdgettaError(f"cannot download {file} of {name}: {first_line(error)}") from error


def _timm_repository(name: str) -> str:
    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config is None or not config.hf_hub_id:
        raise EdgettaError(f"timm has no pretrained model named {name}")
    return str(config.hf_hub_id)
