"""Making a bundle's two ONNX graphs, which share one file of weights."""

import contextlib
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from edgetta_cloud.pixel_model import PixelModel
from edgetta_shared.bundle import ANSWER_GRAPH, GRAPH_WEIGHTS, STATISTICS_GRAPH
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.norms import Layout
from edgetta_shared.runtime import BATCH

_OPSET = 20


class _NormsAsInputs(nn.Module):
    """The exporter folds constants into their neighbours, and leaves inputs alone."""

    def __init__(self, model: PixelModel, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, pixels: Tensor, tensors: list[Tensor]) -> Tensor:
        logits: Tensor = self.model(pixels, dict(zip(self.names, tensors, strict=True)))
        return logits


def write_graphs(model: PixelModel, layout: Layout, pixels: Tensor, folder: Path) -> None:
    state = model.model.state_dict()
    norms = {name: state[name].clone() for name in layout.theta | layout.mean | layout.variance}
    graph = _export(model, norms, pixels)
    del graph.graph.input[1:]
    # A device can replace only those constants that are stored outside the graph's file.
    large = [tensor for tensor in graph.graph.initializer if len(tensor.raw_data) >= 1024]
    for name, value in norms.items():
        graph.graph.initializer.append(numpy_helper.from_array(value.numpy(), name))
    for tensor in [*large, *graph.graph.initializer[-len(norms) :]]:
        onnx.external_data_helper.set_external_data(tensor, GRAPH_WEIGHTS)
    (folder / GRAPH_WEIGHTS).touch()  # onnx would make it readable by its owner alone
    onnx.save(graph, folder / ANSWER_GRAPH)
    if layout.batch_layers:
        _normalise_by_batch(graph.graph, layout)
        onnx.save(graph, folder / STATISTICS_GRAPH)


def _export(model: PixelModel, norms: dict[str, Tensor], pixels: Tensor) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                _NormsAsInputs(model, list(norms)).eval(),
                (pixels, list(norms.values())),
                input_names=["pixels", *norms],
                output_names=["logits"],
                dynamic_shapes=({0: BATCH}, [None] * len(norms)),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise EdgettaError(f"torch cannot export the model to ONNX: {cause}") from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    # These hold stack traces, with paths of the machine that ran the export.
    parts = graph.graph
    for part in (parts, *parts.node, *parts.input, *parts.output, *parts.value_info):
        part.ClearField("metadata_props")
    return graph


def _normalise_by_batch(graph: onnx.GraphProto, layout: Layout) -> None:
    """Rewrite the graph into the one that `StatisticsModel` describes."""
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"edgetta/{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def integers(*values: int) -> str:
        name = f"edgetta/constant/{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def channel_means(flat: str) -> str:
        return op("ReduceMean", op("ReduceMean", flat, integers(2)), integers(0))

    def blend(moment: str, source: str, index: int) -> str:
        step = op("Sub", op("Reshape", moment, integers(-1)), source)
        return op("Add", source, op("Mul", step, op("Gather", "weights", integers(index))))

    indices = {name: index for index, name in enumerate(layout.mean)}
    used: dict[int, list[str]] = {}
    for node in graph.node:
        if node.op_type == "BatchNormalization" and node.input[3] in indices:
            index = indices[node.input[3]]
            flat = op("Reshape", node.input[0], integers(0, 0, -1))
            mean = channel_means(flat)
            centred = op("Sub", flat, mean)
            variance = channel_means(op("Mul", centred, centred))
            used[index] = [
                blend(mean, node.input[3], index),
                blend(variance, node.input[4], index),
            ]
            node.input[3], node.input[4] = used[index]
        nodes.append(node)
    for index, layer in enumerate(layout.batch_layers):
        if index not in used:
            raise EdgettaError(f"the layer {layer.name} does not export as a BatchNormalization")

    size = [layout.statistics_size]
    for which in (0, 1):  # the means, and then the variances
        parts = [used[index][which] for index in sorted(used)]
        output = op("Concat", *parts, axis=0)
        graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, size))
    graph.input.append(helper.make_tensor_value_info("weights", TensorProto.FLOAT, [len(used)]))
    del graph.node[:]
    graph.node.extend(nodes)
