"""Summarising clean images class by class, for devices to compare their frames with."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgetta_cloud.data.sampling import sample_frames
from edgetta_shared.arrays import Floats
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.references import References
from edgetta_shared.model.runtime import Runtime, StatisticsModel
from edgetta_shared.model.signatures import Signatures

MOST_IMAGES = 512
LEAST_OF_A_CLASS = 5


def summarise(
    bundle: Bundle, paths: Sequence[Path], epsilon: Floats, replaces: Sequence[str], threads: int
) -> References:
    """An image's class is the source's answer, as a frame's will be, so no labels are needed."""
    frames, _ = sample_frames(bundle.manifest.preprocessing, _balanced(paths), MOST_IMAGES)
    model, reader = StatisticsModel(bundle, Runtime(threads)), Signatures(bundle)
    logits, measured = zip(*(reader.measure(model, frame) for frame in frames), strict=True)
    answers = np.argmax(logits, axis=1)
    signatures = np.array([reader.of(each) for each in measured])
    moments = np.array([[mean, variance + mean**2] for mean, variance in measured])

    known = np.flatnonzero(np.bincount(answers) >= LEAST_OF_A_CLASS)
    rows = np.zeros(len(bundle.manifest.classes), np.int32)
    rows[known] = np.arange(1, len(known) + 1)
    members = [np.ones(len(answers), bool), *(answers == each for each in known)]
    centres = np.array([signatures[each].mean(axis=0) for each in members])
    residuals = np.square(signatures - centres[rows[answers]]).sum(axis=0)
    return References(
        rows=rows,
        moments=np.array([moments[each].mean(axis=0) for each in members]),
        signatures=centres,
        spread=reader.by_layer(residuals / max(1, len(answers) - len(known))),
        epsilon=epsilon,
        replaces=np.frombuffer(" ".join(replaces).encode(), np.uint8),
    )


def _balanced(paths: Sequence[Path]) -> list[Path]:
    """As many from each folder, so that a rare class in a folder of its own is not missed."""
    folders = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(paths)):
        folders[paths[index].parent].append(paths[index])
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*folders.values()))
    return list(itertools.islice(filter(None, in_turn), MOST_IMAGES))
