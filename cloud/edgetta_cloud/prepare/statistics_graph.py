"""The graph that `StatisticsModel` runs: BatchNorm moved towards the moments of the batch."""

import onnx
from onnx import TensorProto, helper

from edgetta_cloud.model.onnx.graph_builder import Builder, copy_of
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.norms import Layout


def normalised_by_batch(model: onnx.ModelProto, layout: Layout) -> onnx.ModelProto:
    model = copy_of(model)
    graph, build = model.graph, Builder(model.graph, "statistics")
    op, integers = build.op, build.integers

    def moments(name: str) -> tuple[str, str]:
        """From sums, so that no copy of the activations is made."""
        flat = op("Reshape", name, integers(0, 0, -1))
        mean = op("ReduceMean", op("ReduceMean", flat, integers(2)), integers(0))
        places = op("Cast", op("Shape", flat, start=2), to=TensorProto.FLOAT)
        squares = op("ReduceMean", op("ReduceSumSquare", flat, integers(2)), integers(0))
        return mean, op("Relu", op("Sub", op("Div", squares, places), op("Mul", mean, mean)))

    def blend(moment: str, source: str, index: int) -> str:
        step = op("Sub", op("Reshape", moment, integers(-1)), source)
        return op("Add", source, op("Mul", step, op("Gather", "weights", integers(index))))

    indices = {name: index for index, name in enumerate(layout.mean)}
    used: dict[int, list[str]] = {}
    for node in build.old:
        if node.op_type == "BatchNormalization" and node.input[3] in indices:
            index = indices[node.input[3]]
            pairs = zip(moments(node.input[0]), node.input[3:5], strict=True)
            used[index] = [blend(moment, source, index) for moment, source in pairs]
            node.input[3], node.input[4] = used[index]
        build.keep(node)
    for index, layer in enumerate(layout.batch_layers):
        if index not in used:
            raise EdgettaError(f"the layer {layer.name} does not export as a BatchNormalization")

    size = [layout.statistics_size]
    for which in (0, 1):  # the means, and then the variances
        output = op("Concat", *(used[index][which] for index in sorted(used)), axis=0)
        graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, size))
    graph.input.append(helper.make_tensor_value_info("weights", TensorProto.FLOAT, [len(used)]))
    return model
