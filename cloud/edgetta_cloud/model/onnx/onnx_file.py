"""Reading a user's .onnx file, and checking that our torch copy of it answers alike."""

from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from torch import nn

from edgetta_cloud.model.onnx.graph_builder import copy_of, session_of
from edgetta_cloud.model.onnx.onnx_model import is_channel_last
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.paths import is_file
from edgetta_shared.signals.entropy import relative_error

_DEFAULT_SIDE = 224
_MOST_FOLDED_VALUES = 2**26


def read_onnx(path: Path, size: tuple[int, int] | None) -> onnx.ModelProto:
    """Read the graph, fix its shapes for one frame, and fold its constants."""
    if not is_file(path):
        raise EdgettaError(f"the model file {path} does not exist")
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # onnx's errors have no common base
        raise EdgettaError(f"{path} is not an ONNX model: {first_line(error)}") from error
    graph = model.graph
    constants = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in constants]
    if (len(inputs), len(graph.output)) != (1, 1):
        raise EdgettaError(
            f"{path} is not a single-label classifier: it has {len(inputs)} inputs and "
            f"{len(graph.output)} outputs, and not one of each"
        )
    if inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        raise EdgettaError(f"{path} does not take float32 images; export it in float32")
    shape = _fixed_shape(path, _dims(inputs[0]), size)
    source = onnx.helper.make_tensor_value_info(inputs[0].name, onnx.TensorProto.FLOAT, shape)
    del graph.input[:], graph.value_info[:]
    graph.input.append(source)
    graph.output[0].type.tensor_type.ClearField("shape")
    return _simplified(path, model)


def input_size(model: onnx.ModelProto) -> tuple[int, int, int]:
    """Channels, height and width."""
    _, first, second, third = _dims(model.graph.input[0])
    return (first, second, third) if first in (1, 3) else (third, first, second)


def check_copy(model: onnx.ModelProto, copy: nn.Module) -> None:
    frames = np.random.default_rng(0).standard_normal((3, *input_size(model)), np.float32)
    source = model.graph.input[0]
    fed = frames if _dims(source)[1] in (1, 3) else frames.transpose(0, 2, 3, 1)
    try:
        session = session_of(model)
        expected = np.concatenate([session.run(None, {source.name: each[None]})[0] for each in fed])
        found = copy(torch.tensor(frames)).numpy().reshape(expected.shape)
    except EdgettaError:
        raise
    except Exception as error:  # either library's
        raise EdgettaError(f"the graph cannot be run on a batch: {first_line(error)}") from error
    if not relative_error(*(each.reshape(3, -1) for each in (expected, found))) < 1e-2:
        raise EdgettaError("the graph uses an operator in a way that edgetta does not reproduce")


def _dims(value: onnx.ValueInfoProto) -> list[int]:
    """The size of each dimension, or 0 where it is not fixed."""
    return [max(0, dim.dim_value) for dim in value.type.tensor_type.shape.dim]


def _fixed_shape(path: Path, dims: list[int], size: tuple[int, int] | None) -> list[int]:
    if len(dims) != 4 or not {dims[1], dims[3]} & {0, 1, 3}:
        raise EdgettaError(f"{path} does not take grey or RGB images: its input has shape {dims}")
    channel_last = is_channel_last(dims)
    own = dims[1:3] if channel_last else dims[2:]
    sides = [side or given for side, given in zip(own, size or 2 * [_DEFAULT_SIDE], strict=True)]
    if size and tuple(sides) != size:
        raise EdgettaError(f"{path} takes frames of {sides[0]} x {sides[1]} only")
    return [1, *sides, dims[3]] if channel_last else [1, dims[1] or 3, *sides]


def _simplified(path: Path, model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        # Each round's folded shapes let the next infer more.
        for _ in range(32):
            before, model = len(model.graph.node), copy_of(onnx.shape_inference.infer_shapes(model))
            onnxscript.optimizer.fold_constants(
                model,
                onnx_shape_inference=True,
                input_size_limit=_MOST_FOLDED_VALUES,
                output_size_limit=_MOST_FOLDED_VALUES,
            )
            onnxscript.optimizer.remove_unused_nodes(model)
            if len(model.graph.node) == before:
                break
        model = onnx.shape_inference.infer_shapes(model)
    except Exception as error:  # onnx's errors have no common base
        raise EdgettaError(f"cannot work out the shapes in {path}: {first_line(error)}") from error
    graph = model.graph
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        value = onnx.helper.get_attribute_value(node.attribute[0])
        array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), node.output[0]))
        graph.node.remove(node)
    return model
