"""Choosing between a bundle's float32 and int8 graphs, on the processor at hand."""

import logging
import time

import numpy as np
import onnxruntime

from edgetta_edge.settings import Settings
from edgetta_shared.allocator import return_freed_memory
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import CPU, AnswerModel, Runtime
from edgetta_shared.signals.entropy import relative_error

log = logging.getLogger("edgetta.device")

# An x86 processor without VNNI saturates its 8-bit products, which `prepare` cannot see.
_MOST_ERROR_HERE = 0.3
_LEAST_SAVING_SHARE, _LEAST_SAVING_S = 0.15, 0.0005
_TRIALS = 3


def choose_runtime(bundle: Bundle, settings: Settings) -> Runtime:
    provider, error = _provider(settings.provider), bundle.manifest.int8_error
    exact, rounded = (Runtime(settings.threads, int8, provider) for int8 in (False, True))
    if settings.precision == "int8":
        if error is None:
            raise EdgettaError(
                f"{bundle.manifest.name} has no int8 graph, which needs convolutions with "
                "BatchNorm; use the precision 'auto' or 'fp32'"
            )
        return rounded
    if settings.precision == "fp32" or provider != CPU or not bundle.manifest.int8_faithful:
        return exact

    size = bundle.manifest.preprocessing
    picture = random_pictures(1, size.height, size.width)[0]
    (logits, exact_s), (found, rounded_s) = (_trial(bundle, r, picture) for r in (exact, rounded))
    faithful = relative_error(logits[None], found[None]) <= _MOST_ERROR_HERE
    faster = exact_s - rounded_s > max(_LEAST_SAVING_SHARE * exact_s, _LEAST_SAVING_S)
    log.info(
        "a frame takes %.1f ms in fp32 and %.1f ms in int8%s",
        1000 * exact_s,
        1000 * rounded_s,
        "" if faithful else ", which is not faithful on this processor",
    )
    return rounded if faithful and faster else exact


def _provider(name: str) -> str:
    known = {
        provider.removesuffix("ExecutionProvider").lower(): str(provider)
        for provider in onnxruntime.get_available_providers()
        if provider != "AzureExecutionProvider"  # it sends frames to a remote service
    }
    if provider := known.get(name.lower().removesuffix("executionprovider")):
        return provider
    raise EdgettaError(f"this ONNX Runtime has no provider {name!r}; it has {', '.join(known)}")


def _trial(bundle: Bundle, runtime: Runtime, picture: Pixels) -> tuple[Floats, float]:
    """The answer, and the least time that it takes."""
    model, least_s = AnswerModel(bundle, runtime), np.inf
    for _ in range(_TRIALS):
        start = time.perf_counter()
        logits = model.logits(picture)
        least_s = min(least_s, time.perf_counter() - start)
    del model
    return_freed_memory()
    return logits, least_s
