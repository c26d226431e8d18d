"""Checks that a new bundle does on ONNX Runtime what its model does in torch."""

import numpy as np
import torch

from edgetta_cloud.model.network import Network, to_numpy
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.norms import Statistics
from edgetta_shared.model.runtime import AnswerModel, Runtime, StatisticsModel

TOLERANCE = 2e-3
"""Of the largest logit."""


def check_parity(bundle: Bundle, network: Network, pixels: Pixels, original: Floats) -> None:
    """`original` holds the logits of the user's model, from before anything was done to it."""
    batch = network.tensor(pixels)
    source = bundle.source_statistics
    _compare("on the source model", original, _answers(bundle, pixels, bundle.source_theta, source))

    rng = np.random.default_rng(0)

    def nudge(values: Floats) -> Floats:
        return (values * rng.uniform(0.9, 1.1, values.shape)).astype(np.float32)

    theta = nudge(bundle.source_theta + 0.01)
    statistics = Statistics(nudge(source.mean), nudge(source.variance))
    updated = to_numpy(network(batch, network.tensor(theta), statistics).logits)
    if _gap(original, updated) < TOLERANCE / 10:
        raise EdgettaError("a trial update of the normalisation layers did not change the answers")
    _compare("after a trial update", updated, _answers(bundle, pixels, theta, statistics))

    learnable = network.source_theta.clone().requires_grad_()
    try:
        logits = network(batch, learnable).logits
        torch.autograd.grad(logits.square().mean(), learnable)
    except RuntimeError as error:
        raise EdgettaError(f"no gradient reaches the layers: {first_line(error)}") from error
    if layers := len(bundle.layout.batch_layers):
        by_batch, _ = StatisticsModel(bundle, Runtime()).run(pixels, np.ones(layers))
        # A channel that hardly varies in the batch magnifies rounding errors.
        _compare("with the batch's statistics", to_numpy(logits), by_batch, 10 * TOLERANCE)


def _answers(bundle: Bundle, pixels: Pixels, theta: Floats, statistics: Statistics) -> Floats:
    try:
        model = AnswerModel(bundle, Runtime(), theta, statistics)
        return np.array([model.logits(frame) for frame in pixels])
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise EdgettaError(f"ONNX Runtime cannot run the model: {first_line(error)}") from error


def _gap(expected: Floats, found: Floats) -> float:
    return float(np.abs(expected - found).max() / (np.abs(expected).max() + 1e-12))


def _compare(when: str, expected: Floats, found: Floats, tolerance: float = TOLERANCE) -> None:
    gap = _gap(expected, found)
    if not gap <= tolerance:
        raise EdgettaError(
            f"torch and ONNX Runtime disagree {when}, by {gap:.2%} of the largest logit. "
            "Does the model draw random numbers, or mix the frames of a batch?"
        )
