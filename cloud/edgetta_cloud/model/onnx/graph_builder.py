"""Appending nodes to an ONNX graph, under names that are not taken."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from edgetta_shared.model.runtime import CPU, Runtime


class Builder:
    """Takes the graph's nodes out, as `old`. The caller puts back those that it keeps."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.graph, self._prefix = graph, prefix
        self.old = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
        del graph.node[:]

    def keep(self, node: onnx.NodeProto) -> None:
        self.graph.node.append(node)

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{self._prefix}/{len(self.graph.node)}"
        self.keep(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self._prefix}/constant/{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.SerializeToString(), Runtime().options(), [CPU])


def drop_unused(graph: onnx.GraphProto, spared: set[str]) -> None:
    used = spared | {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
