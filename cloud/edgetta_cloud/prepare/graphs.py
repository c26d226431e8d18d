"""Exporting a model to ONNX, and writing a bundle's graphs."""

import contextlib
import io
import warnings
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from onnx.external_data_helper import set_external_data
from torch import Tensor, nn

from edgetta_cloud.model.onnx.graph_builder import copy_of, drop_unused
from edgetta_cloud.model.pixel_model import PixelModel
from edgetta_cloud.prepare.statistics_graph import normalised_by_batch
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.model.bundle import ANSWER_GRAPH, GRAPH_WEIGHTS, STATISTICS_GRAPH
from edgetta_shared.model.norms import Layout
from edgetta_shared.model.runtime import BATCH

_OPSET = 20


class _NormsAsInputs(nn.Module):
    """The exporter folds constants into their neighbours, and leaves inputs alone."""

    def __init__(self, model: PixelModel, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, pixels: Tensor, tensors: list[Tensor]) -> Tensor:
        logits: Tensor = self.model(pixels, dict(zip(self.names, tensors, strict=True)))
        return logits


def write_graphs(
    model: PixelModel, layout: Layout, pixels: Tensor, folder: Path
) -> onnx.ModelProto:
    """Write the float32 graphs, which share one file of weights, and return the answer graph."""
    state = model.model.state_dict()
    norms = {name: state[name].clone() for name in layout.names}
    graph = _export(model, norms, pixels)
    del graph.graph.input[1:]
    for name, value in norms.items():
        graph.graph.initializer.append(numpy_helper.from_array(value.numpy(), name))
    saved = save_graph(graph, layout, folder / ANSWER_GRAPH, GRAPH_WEIGHTS)
    if layout.batch_layers:
        onnx.save(normalised_by_batch(saved, layout), folder / STATISTICS_GRAPH)
    return graph


def save_graph(model: onnx.ModelProto, layout: Layout, path: Path, weights: str) -> onnx.ModelProto:
    """Return the graph as it was saved: with references to the file `weights` beside it."""
    model, replaceable = copy_of(model), set(layout.names)
    drop_unused(model.graph, spared=replaceable)
    for tensor in model.graph.initializer:
        # A device can replace only those constants that are stored outside the graph's file.
        if tensor.name in replaceable or len(tensor.raw_data) >= 1024:
            set_external_data(tensor, weights)
    (path.parent / weights).write_bytes(b"")  # onnx would make it readable by its owner alone
    onnx.save(model, path)
    return model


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
