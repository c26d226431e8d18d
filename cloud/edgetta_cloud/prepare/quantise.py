"""The int8 answer graph, which takes the same updates as the float32 one.

Each kernel is quantised once, without its BatchNorm. The graph works out each channel's scale
and bias from the normalisation tensors, and ONNX Runtime folds that when a device builds a
session. The activations' ranges stand still, since BatchNorm is what keeps them in place.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgetta_cloud.model.onnx.graph_builder import Builder, copy_of

Range = tuple[float, float]

_PASS_THROUGH = ("MaxPool",)
# A bias is stored in steps of its channel's scale, and must fit an int32 with the sum beside it.
_MOST_BIAS_STEPS = 2.0**30


class Plan:
    """Which convolutions run in int8, and which tensors are therefore held in 8 bits."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        constants = {tensor.name for tensor in graph.initializer}
        readers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                readers[name].append(node)

        def only_reader(name: str, kind: str) -> onnx.NodeProto | None:
            found = readers[name]
            return found[0] if len(found) == 1 and found[0].op_type == kind else None

        def after_relu(name: str) -> str:
            relu = only_reader(name, "Relu")
            return relu.output[0] if relu else name

        self.norms: dict[str, onnx.NodeProto] = {}
        """By the output of the convolution that each follows."""
        self.ranged_by: dict[str, str] = {}
        """For each 8-bit tensor, the one whose range it takes."""
        ranged_by = self.ranged_by
        # The first stays in float32. In fog or blur its signal is faint, and is then magnified.
        first = next((node.output[0] for node in graph.node if node.op_type == "Conv"), None)
        for node in graph.node:
            result = node.output[0]
            if node.op_type == "Conv" and constants.issuperset(node.input[1:]):
                if result != first and (norm := only_reader(result, "BatchNormalization")):
                    self.norms[result] = norm
                    for name in (node.input[0], after_relu(norm.output[0])):
                        ranged_by.setdefault(name, name)
            elif node.op_type == "Add" and all(name in ranged_by for name in node.input):
                ranged_by[after_relu(result)] = after_relu(result)
            elif node.op_type in _PASS_THROUGH and node.input[0] in ranged_by:
                ranged_by[result] = ranged_by[node.input[0]]

    @property
    def measured(self) -> list[str]:
        return list(dict.fromkeys(self.ranged_by.values()))


def quantise(model: onnx.ModelProto, ranges: Mapping[str, Range]) -> onnx.ModelProto:
    """`ranges` covers the plan's `measured` tensors."""
    plan, model = Plan(model.graph), copy_of(model)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    build = Builder(model.graph, "int8")
    grids = {name: _grid(*ranges[ranged]) for name, ranged in plan.ranged_by.items()}
    folded = {norm.output[0] for norm in plan.norms.values()}
    for node in build.old:
        if node.output[0] in folded:
            continue
        if norm := plan.norms.get(node.output[0]):
            kernel = numpy_helper.to_array(constants[node.input[1]])
            node.input[1:] = _folded(build, kernel, node.input[2:], norm, grids[node.input[0]][0])
            node.output[0] = norm.output[0]
        result = node.output[0]
        if result not in grids:
            build.keep(node)
            continue
        node.output[0] = f"{result}/exact"
        build.keep(node)
        _rounded(build, node.output[0], grids[result], result)
    return model


def _rounded(build: Builder, name: str, grid: tuple[float, int], output: str) -> str:
    step, zero = build.constant(grid[0]), build.constant(grid[1], np.uint8)
    levels = build.op("QuantizeLinear", name, step, zero)
    return build.op("DequantizeLinear", levels, step, zero, output=output)


def _grid(low: float, high: float) -> tuple[float, int]:
    """The step and the zero of 256 levels that hold the range, and 0 exactly."""
    low, high = min(low, 0.0), max(high, 1e-6)
    step = (high - low) / 255
    return step, round(-low / step)


def _folded(
    build: Builder, kernel: np.ndarray, own_bias: list[str], norm: onnx.NodeProto, input_step: float
) -> list[str]:
    """The kernel and the bias of a convolution that has taken in its BatchNorm."""
    op, constant = build.op, build.constant
    steps = np.maximum(np.abs(kernel).max(tuple(range(1, kernel.ndim)), keepdims=True), 1e-12) / 127
    scale, shift, mean, variance = norm.input[1:]
    attributes = {each.name: helper.get_attribute_value(each) for each in norm.attribute}
    spread = op("Sqrt", op("Add", variance, constant(attributes.get("epsilon", 1e-5))))
    gain = op("Div", scale, spread)
    offset = op("Sub", mean, *own_bias) if own_bias else mean
    bias = op("Div", op("Sub", shift, op("Mul", gain, offset)), constant(input_step))

    step = op("Mul", gain, constant(steps.flatten()))
    least = op("Add", op("Div", op("Abs", bias), constant(_MOST_BIAS_STEPS)), constant(1e-20))
    step = op("Where", op("Less", op("Abs", step), least), least, step)
    bias_levels = op("Cast", op("Round", op("Div", bias, step)), to=onnx.TensorProto.INT32)
    levels = constant(_levels(kernel / steps), np.int8)
    zeros = constant(np.zeros(len(kernel)), np.int8)
    return [
        op("DequantizeLinear", levels, step, zeros, axis=0),
        op("DequantizeLinear", bias_levels, op("Mul", step, constant(input_step)), axis=0),
    ]


def _levels(kernel: np.ndarray) -> np.ndarray:
    """Round so that each window keeps its sum, by rounding the nearest misses the other way.

    Neighbouring activations are alike, so errors that cancel within a window do little harm.
    """
    windows = kernel.reshape(-1, kernel[0, 0].size if kernel[0, 0].size > 1 else kernel[0].size)
    floors = np.floor(windows)
    ranks = (floors - windows).argsort(axis=1).argsort(axis=1)
    raised = ranks < (windows - floors).sum(axis=1, keepdims=True).round()
    levels: np.ndarray = (floors + raised).clip(-127, 127).reshape(kernel.shape)
    return levels
