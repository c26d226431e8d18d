"""A bundle's graphs on ONNX Runtime. The device runs them, and `prepare` checks them."""

from dataclasses import dataclass

import numpy as np
import onnxruntime

from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.model.bundle import ANSWER_GRAPH, INT8_GRAPH, STATISTICS_GRAPH, Bundle
from edgetta_shared.model.norms import Statistics

BATCH = "batch"
"""The name of the graphs' one free dimension."""
CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    """How a bundle's graphs are run."""

    threads: int = 1
    int8: bool = False
    provider: str = CPU

    def options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        return options

    def session(
        self, bundle: Bundle, graph: str, options: onnxruntime.SessionOptions
    ) -> onnxruntime.InferenceSession:
        providers = list(dict.fromkeys([self.provider, CPU]))
        try:
            session = onnxruntime.InferenceSession(
                bundle.folder / graph,
                options,
                providers,
                # It would pool in 8 bits, in a memory order where pooling is 40 times slower.
                disabled_optimizers=["QDQPropagationTransformer"],
                enable_fallback=False,  # which prints to stdout, and goes on with the CPU
            )
        except RuntimeError as error:
            raise EdgettaError(f"{self.provider} cannot start: {first_line(error)}") from error
        if self.provider not in session.get_providers():
            raise EdgettaError(f"{self.provider} cannot start; install the libraries that it needs")
        bundle.check_unchanged()
        return session


def _put_norms(
    options: onnxruntime.SessionOptions,
    bundle: Bundle,
    theta: Floats | None,
    statistics: Statistics | None,
) -> list[onnxruntime.OrtValue]:
    """ONNX Runtime borrows the memory that is returned, so it must live as long as the session."""
    tensors = bundle.layout.tensors(
        bundle.source_theta if theta is None else theta, statistics or bundle.source_statistics
    )
    values = [
        onnxruntime.OrtValue.ortvalue_from_numpy(each.astype(np.float32))
        for each in tensors.values()
    ]
    # `add_initializer` would be ignored: the graph's own value is folded in first.
    options.add_external_initializers(list(tensors), values)
    return values


class AnswerModel:
    """The model at fixed normalisation values, which ONNX Runtime folds into the convolutions.

    Building one takes as long as several frames, and releases the GIL.
    """

    def __init__(
        self,
        bundle: Bundle,
        runtime: Runtime,
        theta: Floats | None = None,
        statistics: Statistics | None = None,
    ) -> None:
        options = runtime.options()
        options.add_free_dimension_override_by_name(BATCH, 1)
        self._values = _put_norms(options, bundle, theta, statistics)
        self._session = runtime.session(
            bundle, INT8_GRAPH if runtime.int8 else ANSWER_GRAPH, options
        )

    def logits(self, pixels: Pixels) -> Floats:
        logits: Floats = self._session.run(None, {"pixels": pixels[None]})[0][0]
        return logits


class StatisticsModel:
    """The source model, with each BatchNorm layer moved towards the moments of the batch."""

    def __init__(
        self,
        bundle: Bundle,
        runtime: Runtime,
        theta: Floats | None = None,
        statistics: Statistics | None = None,
    ) -> None:
        """`theta` and `statistics` take the place of the source's."""
        options = runtime.options()
        self._values = _put_norms(options, bundle, theta, statistics)
        options.enable_cpu_mem_arena = False  # it runs seldom, on large batches
        options.enable_mem_pattern = False
        # The last level would copy the weights, and reorder the activations around each layer.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        self._session = runtime.session(bundle, STATISTICS_GRAPH, options)

    def run(self, pixels: Pixels, weights: Floats) -> tuple[Floats, Statistics]:
        """Return the logits, and the statistics that gave them.

        Layer i normalises by the source's moments, moved weights[i] of the way to the batch's.
        """
        feeds = {"pixels": pixels, "weights": weights.astype(np.float32)}
        logits, mean, variance = self._session.run(None, feeds)
        return logits, Statistics(mean, variance, len(pixels))
