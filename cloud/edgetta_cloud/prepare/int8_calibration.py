"""Calibrating a bundle's int8 graph, and measuring how faithful it is."""

import logging
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgetta_cloud.model.onnx.graph_builder import Builder, session_of
from edgetta_cloud.prepare.graphs import save_graph
from edgetta_cloud.prepare.quantise import Plan, Range, quantise
from edgetta_cloud.prepare.statistics_graph import normalised_by_batch
from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import first_line
from edgetta_shared.model.bundle import INT8_GRAPH, INT8_WEIGHTS, Bundle
from edgetta_shared.model.norms import Layout
from edgetta_shared.model.runtime import AnswerModel, Runtime, StatisticsModel
from edgetta_shared.signals.entropy import relative_error

log = logging.getLogger("edgetta.prepare")

FRAMES = 16
"""To calibrate on, and as many again to measure on."""
# Made-up pictures give logits of little spread, so the same graph shows a larger error on them.
_MOST_ERROR_ON_CLEAN, _MOST_ERROR_ON_MADE_UP = 0.1, 0.25


def write_int8_graph(
    model: onnx.ModelProto, layout: Layout, pixels: Pixels, clean: bool, folder: Path
) -> bool:
    """Return whether the model has one: it needs convolutions with BatchNorm after them.

    Frames that are not `clean` images of the model's own kind go through with their own
    statistics, which gives them about the ranges that clean ones have.
    """
    plan = Plan(model.graph)
    if not plan.norms:
        return False
    try:
        quantised = quantise(model, _ranges(model, layout, plan.measured, pixels, clean))
        session_of(quantised).run(None, {"pixels": pixels[:1]})
    except Exception as error:  # ONNX Runtime's errors have no common base
        log.warning("the model gets no int8 graph: %s", first_line(error))
        return False
    save_graph(quantised, layout, folder / INT8_GRAPH, INT8_WEIGHTS)
    return True


def measure_int8(bundle: Bundle, pixels: Pixels, clean: bool) -> tuple[float, bool]:
    """The graph's error, and whether that is small enough to call it faithful."""
    statistics = None
    if not clean:
        weights = np.ones(len(bundle.layout.batch_layers))
        _, statistics = StatisticsModel(bundle, Runtime()).run(pixels, weights)
    models = [AnswerModel(bundle, Runtime(int8=int8), None, statistics) for int8 in (False, True)]
    exact, rounded = (np.array([model.logits(frame) for frame in pixels]) for model in models)
    error = round(min(relative_error(exact, rounded), 1e6), 4)
    return error, error <= (_MOST_ERROR_ON_CLEAN if clean else _MOST_ERROR_ON_MADE_UP)


def _ranges(
    model: onnx.ModelProto, layout: Layout, names: list[str], pixels: Pixels, clean: bool
) -> dict[str, Range]:
    model = normalised_by_batch(model, layout)
    build = Builder(model.graph, "range")
    for node in build.old:
        build.keep(node)
    ends = [
        build.op(kind, name, keepdims=0) for name in names for kind in ("ReduceMin", "ReduceMax")
    ]
    model.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in ends
    )
    weights = np.full(len(layout.batch_layers), not clean, np.float32)
    found = np.reshape(session_of(model).run(ends, {"pixels": pixels, "weights": weights}), (-1, 2))
    return {name: (float(low), float(high)) for name, (low, high) in zip(names, found, strict=True)}
