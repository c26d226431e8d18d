"""The preprocessing that follows from a model and from what the user says about it."""

import msgspec

from edgetta_cloud.model.loaded_model import USUAL_INPUT, LoadedModel
from edgetta_cloud.model.options import ModelOptions
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.preprocessing import Preprocessing


def choose_preprocessing(loaded: LoadedModel, model_options: ModelOptions) -> Preprocessing:
    config = USUAL_INPUT | loaded.inputs
    height, width = model_options.input_size or config["input_size"][1:]
    fields = {
        "height": height,
        "width": width,
        "crop_fraction": (
            min(config["crop_pct"], 1.0)
            if model_options.crop_fraction is None
            else model_options.crop_fraction
        ),
        "interpolation": config["interpolation"],
        "mean": model_options.mean or config["mean"],
        "std": model_options.std or config["std"],
    }
    if config["input_size"][0] == 1 and len(fields["mean"]) != 1:
        raise EdgettaError("the model takes grey frames: give one value each for --mean and --std")
    if (len(fields["mean"]), len(fields["std"])) not in ((1, 1), (3, 3)):
        raise EdgettaError("--mean and --std both need three values for RGB, or one for grey")
    try:
        return msgspec.convert(fields, Preprocessing)
    except msgspec.ValidationError as error:
        raise EdgettaError(f"the preprocessing is not valid: {error}") from error
