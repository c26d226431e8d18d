"""Finding a torch model's normalisation layers, and giving each a scale and a shift."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

import torch
from timm.layers.norm_act import BatchNormAct2d, FrozenBatchNormAct2d
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torchvision.ops import FrozenBatchNorm2d

from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.norms import Layout, NormLayer


def make_adaptable(model: nn.Module) -> nn.Module:
    """Change the model in place, leaving its answers as they are.

    No layer is replaced that need not be: subclasses often carry an activation.
    """
    for name, module in list(model.named_modules()):
        if isinstance(module, FrozenBatchNorm2d | FrozenBatchNormAct2d):
            model.set_submodule(name, _thaw(module))
    for module in model.modules():
        if described := _describe(module):
            for tensor, fill in (("weight", torch.ones), ("bias", torch.zeros)):
                if getattr(module, tensor) is None:
                    setattr(module, tensor, nn.Parameter(fill(described[1])))
    return model.eval().requires_grad_(False)


def find_layers(model: nn.Module, run: Callable[[], object]) -> Layout:
    """The normalisation layers that `run` passes through, in that order."""
    calls: Counter[nn.Module] = Counter()
    names = {module: name for name, module in model.named_modules()}
    hooks = [
        module.register_forward_pre_hook(lambda called, _: calls.update([called]))
        for module in names
    ]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    layers = []
    for module, count in calls.items():
        _check(names[module], module, count)
        if described := _describe(module):
            layers.append(NormLayer(names[module], *described))
    if not layers:
        raise EdgettaError(
            "the model has no BatchNorm, GroupNorm or LayerNorm layer, so there is nothing to "
            "adapt. If its BatchNorm was fused into the convolutions, export it as .onnx first"
        )
    return Layout(tuple(layers))


def _describe(
    module: nn.Module,
) -> tuple[Literal["batch", "group", "layer"], tuple[int, ...]] | None:
    if isinstance(module, _BatchNorm):
        return "batch", (module.num_features,)
    if isinstance(module, nn.GroupNorm):
        return "group", (module.num_channels,)
    if isinstance(module, nn.LayerNorm):
        return "layer", tuple(module.normalized_shape)
    return None


def _check(name: str, module: nn.Module, calls: int) -> None:
    layer = f"the layer {name} ({type(module).__name__})"
    if isinstance(module, _BatchNorm):
        if module.running_mean is None:
            raise EdgettaError(
                f"{layer} keeps no running statistics, so it cannot answer one frame at a time"
            )
        if calls > 1:
            raise EdgettaError(
                f"{layer} runs {calls} times on each frame, so it has no one set of statistics"
            )
    elif getattr(module, "running_mean", None) is not None:
        raise EdgettaError(
            f"{layer} keeps running statistics, but is not a torch BatchNorm layer. "
            "Replace it with one, such as torch.nn.BatchNorm2d"
        )


def _thaw(frozen: FrozenBatchNorm2d | FrozenBatchNormAct2d) -> nn.Module:
    layer = BatchNormAct2d(len(frozen.get_buffer("weight")), eps=frozen.eps, apply_act=False)
    layer.act = getattr(frozen, "act", layer.act)
    layer.load_state_dict(frozen.state_dict(), strict=False)
    return layer
