"""An adapted model as one plain ONNX file, for use without edgetta."""

import json

import onnx
from onnx import helper, numpy_helper

from edgetta_cloud.model.onnx.graph_builder import drop_unused
from edgetta_shared.model.bundle import ANSWER_GRAPH, Bundle
from edgetta_shared.model.runtime import BATCH
from edgetta_shared.protocol.messages import Adaptation


def plain_onnx(bundle: Bundle, adaptation: Adaptation | None) -> bytes:
    """It takes what the user's own model took: normalised float32, with the channel first."""
    model = onnx.load(bundle.folder / ANSWER_GRAPH)
    graph, manifest, size = model.graph, bundle.manifest, bundle.manifest.preprocessing
    if adaptation:
        tensors = bundle.layout.tensors(adaptation.theta, adaptation.statistics)
        for stored in graph.initializer:
            if stored.name in tensors:
                stored.CopyFrom(numpy_helper.from_array(tensors[stored.name], stored.name))

    # The bundle's own preprocessing ends where it puts the channel first.
    start = next(node for node in graph.node if node.op_type == "Transpose").output[0]
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if start not in node.output and needed.intersection(node.output):
            node.input[:] = ["input" if name in (start, "pixels") else name for name in node.input]
            needed.update(node.input)
            kept.append(node)
    shape: list[str | int] = [BATCH, len(size.mean), size.height, size.width]
    source = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape)
    graph.CopyFrom(
        helper.make_graph(kept[::-1], "adapted", [source], graph.output, graph.initializer)
    )
    drop_unused(graph, spared=set())
    facts = {"classes": manifest.classes, "mean": size.mean, "std": size.std}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    return bytes(model.SerializeToString())
