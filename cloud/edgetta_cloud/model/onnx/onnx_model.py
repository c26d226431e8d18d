"""An ONNX classifier as a torch module, with normalisation layers to adapt.

Where BatchNorm was folded into the convolutions, each is given a new one that changes nothing.
`calibrate` then finds the statistics that it stands for.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from edgetta_cloud.model.onnx.onnx_ops import OPERATORS, PLAIN_INPUTS, padding
from edgetta_shared.errors import EdgettaError

_LAYERS = ("Conv", "BatchNormalization", "LayerNormalization")


def is_channel_last(dims: list[int]) -> bool:
    return dims[1] not in (1, 3) and dims[3] in (1, 3)


class _AddedNorm(nn.BatchNorm2d):
    def stand_for(self, mean: Tensor, variance: Tensor) -> None:
        """Take these statistics, with the scale and the shift that undo them."""
        values = {"running_mean": mean, "running_var": variance, "bias": mean}
        self.load_state_dict(values | {"weight": (variance + self.eps).sqrt()}, strict=False)


class OnnxModel(nn.Module):
    """The graph has one input and one output, and the shapes that it has for one frame."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        graph = model.graph
        if unknown := {node.op_type for node in graph.node} - {*OPERATORS, *_LAYERS}:
            is_quantised = any("Quantize" in name or "QLinear" in name for name in unknown)
            advice = "; use the float32 model from before it was quantised" * is_quantised
            names = ", ".join(sorted(unknown))
            raise EdgettaError(f"the graph has operators that cannot be adapted: {names}{advice}")
        self._constants = {
            each.name: torch.tensor(numpy_helper.to_array(each)) for each in graph.initializer
        }
        self._shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self._input, self._output = graph.input[0].name, graph.output[0].name
        self._channel_last = is_channel_last(self._shapes[self._input])
        self.layers = nn.ModuleList()
        self._buffer_names: dict[str, str] = {}
        is_folded = not any(node.op_type == "LayerNormalization" for node in graph.node)
        normalised = {node.input[0] for node in graph.node if node.op_type == "BatchNormalization"}
        self._steps = [
            self._step(node, is_folded and node.output[0] not in normalised) for node in graph.node
        ]
        self._last_use = {
            name: at for at, (_, names, _) in enumerate(self._steps) for name in names
        }
        del self._constants

    @property
    def needs_images(self) -> bool:
        return any(isinstance(module, _AddedNorm) for module in self.modules())

    def forward(self, images: Tensor) -> Tensor:
        values = {name: getattr(self, buffer) for name, buffer in self._buffer_names.items()}
        values[self._input] = images.permute(0, 2, 3, 1) if self._channel_last else images
        for at, (function, inputs, outputs) in enumerate(self._steps):
            result = function(*(values[name] if name else None for name in inputs))
            for name in inputs:
                if self._last_use[name] == at:
                    values.pop(name, None)
            values.update(
                zip(outputs, result if isinstance(result, tuple) else (result,), strict=False)
            )
        logits: Tensor = values[self._output]
        return logits.flatten(1) if logits.shape[2:] == (1, 1) else logits

    def calibrate(self, run: Callable[[], object]) -> None:
        """`run` passes clean images through the model, in batches of one size."""
        added = [module for module in self.modules() if isinstance(module, _AddedNorm)]
        seen: dict[nn.Module, list[Tensor]] = {norm: [] for norm in added}

        def note(norm: nn.Module, inputs: tuple[Tensor]) -> None:
            seen[norm].append(torch.stack(torch.var_mean(inputs[0], (0, 2, 3), correction=0)))

        hooks = [norm.register_forward_pre_hook(note) for norm in added]
        run()
        for norm, hook in zip(added, hooks, strict=True):
            hook.remove()
            variances, means = torch.stack(seen[norm]).unbind(1)
            norm.stand_for(means.mean(0), variances.mean(0) + means.var(0, correction=0))

    def _step(
        self, node: onnx.NodeProto, wants_norm: bool
    ) -> tuple[Callable[..., Any], list[str], list[str]]:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        first, *others = node.input
        if node.op_type not in _LAYERS and node.op_type not in PLAIN_INPUTS:
            for name in node.input:
                self._keep(name)
            return partial(OPERATORS[node.op_type], **given), list(node.input), list(node.output)
        if not all(name in self._constants for name in others if name):
            raise EdgettaError(f"the graph's {node.op_type} takes values that depend on the frame")
        self._keep(first)
        constants = [self._constants.get(name) for name in others]
        if node.op_type in _LAYERS:
            self.layers.append(self._layer(node, constants, given, wants_norm))
            return self.layers[-1], [first], list(node.output)
        if node.op_type == "Split":
            given["num_outputs"] = len(node.output)
        plain = [None if each is None else each.tolist() for each in constants]
        return lambda x: OPERATORS[node.op_type](x, *plain, **given), [first], list(node.output)

    def _keep(self, name: str) -> None:
        if name in self._constants and name not in self._buffer_names:
            self._buffer_names[name] = f"constant{len(self._buffer_names)}"
            self.register_buffer(self._buffer_names[name], self._constants[name])

    def _layer(
        self, node: onnx.NodeProto, values: list[Any], given: dict[str, Any], wants_norm: bool
    ) -> nn.Module:
        shape, weight, eps = self._shapes[node.input[0]], values[0], given.get("epsilon", 1e-5)
        before: list[nn.Module] = []
        after: list[nn.Module] = []
        layer: nn.Module
        if node.op_type == "LayerNormalization":
            layer = nn.LayerNorm(weight.shape, eps)
        elif node.op_type == "BatchNormalization":
            layer = (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(len(weight), eps)
        elif weight.ndim != 4:
            raise EdgettaError("the graph has a convolution that is not over two dimensions")
        else:
            top, left, bottom, right = padding(shape[2:], weight.shape[2:], given)
            if (top, left) != (bottom, right):
                before, top, left = [nn.ZeroPad2d((left, right, top, bottom))], 0, 0
            groups = given.get("group", 1)
            layer = nn.Conv2d(
                groups * weight.shape[1],
                len(weight),
                weight.shape[2:],
                given.get("strides", 1),
                (top, left),
                given.get("dilations", 1),
                groups,
                bias=len(values) > 1 and values[1] is not None,
            )
            # On a 1 x 1 map, as in a gate or a head, a batch has too few values for statistics.
            if wants_norm and shape[2:] != [1, 1]:
                after = [added := _AddedNorm(len(weight))]
                added.stand_for(torch.zeros(len(weight)), torch.ones(len(weight)))
        names = ("weight", "bias", "running_mean", "running_var")
        state = {
            name: value for name, value in zip(names, values, strict=False) if value is not None
        }
        layer.load_state_dict(state, strict=False)
        return nn.Sequential(*before, layer, *after)
