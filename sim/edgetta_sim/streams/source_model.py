"""The bundle that a simulation runs: the user's model, or a spoilt copy of it."""

from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from edgetta_cloud.model.loading import load_model
from edgetta_cloud.model.options import ModelOptions
from edgetta_cloud.prepare.prepare import prepare
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import ALL_FILES, MANIFEST, Bundle
from edgetta_sim.streams.plan import Plan


def source_bundle(model_options: ModelOptions, plan: Plan, scratch: Path) -> Bundle:
    spoil = {"noisy-source": _add_noise, "permuted-source": _permute_classes}.get(plan.scenario)
    if Path(model_options.model, MANIFEST).exists():
        if spoil or model_options != ModelOptions(model=model_options.model):
            raise EdgettaError(
                "a bundle cannot be changed: for this scenario or these options, give the model"
            )
        return Bundle.open(Path(model_options.model), ALL_FILES)
    if spoil:
        model = load_model(model_options.model, model_options.weights).module
        spoil(model, plan, torch.Generator().manual_seed(plan.seed))
        model_options = replace(model_options, weights=scratch / "spoilt.safetensors")
        safetensors.torch.save_model(model, str(model_options.weights))
    return prepare(model_options, scratch / "bundle")


def _add_noise(model: nn.Module, plan: Plan, generator: torch.Generator) -> None:
    """Add noise to each matrix and kernel, in proportion to the spread of its values."""
    for weight in model.parameters():
        if weight.ndim > 1:
            noise = torch.randn(weight.shape, generator=generator)
            weight.add_(plan.weight_noise * weight.std() * noise)


def _permute_classes(model: nn.Module, plan: Plan, generator: torch.Generator) -> None:
    """Make the model confidently wrong, which the gate cannot detect."""
    head = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
    order = torch.randperm(len(head.weight), generator=generator)
    for tensor in head.parameters():
        tensor.copy_(tensor[order])
