"""Collapse detection from EMA entropy. The device and the server both use it."""

import math
from dataclasses import dataclass

import numpy as np

from edgetta_shared.arrays import Floats
from edgetta_shared.signals.entropy import entropy

HORIZON_FRAMES = 64


@dataclass(frozen=True, eq=False)
class EntropyWatch:
    """Moving averages of an adapted model's answers. To reset it, start a new one.

    SAR resets on low entropy alone, which a healthy model with few classes shows all the
    time. So the entropy of each answer is read beside the entropy of the mean answer.
    """

    frames: int = 0
    entropy: float = 0.0
    mean_answer: Floats | None = None

    def observe(self, probabilities: Floats) -> EntropyWatch:
        """Take in a batch of answers, one to a row."""
        frames = self.frames + len(probabilities)
        # A plain mean at first, so that the first answers carry no extra weight.
        weight = min(1.0, len(probabilities) / min(frames, HORIZON_FRAMES))
        old = 0.0 if self.mean_answer is None else self.mean_answer
        return EntropyWatch(
            frames,
            self.entropy + weight * (float(entropy(probabilities).mean()) - self.entropy),
            old + weight * (probabilities.mean(axis=0) - old),
        )

    def collapse(self) -> str | None:
        """Why the model has collapsed, or None if it has not."""
        if not np.isfinite(self.entropy):
            return "the answers are not finite"
        if self.mean_answer is None or self.frames < HORIZON_FRAMES:
            return None
        classes = len(self.mean_answer)
        spread = float(entropy(self.mean_answer))
        widest = math.log(min(classes, HORIZON_FRAMES))
        figures = f"EMA entropy {self.entropy:.2f}, entropy of the mean answer {spread:.2f}"
        if self.entropy < 0.05 * math.log(classes) and spread < 0.4 * widest:
            return f"the model is certain of a few classes ({figures})"
        if spread - self.entropy < 0.05 * widest:
            return f"the answer no longer depends on the frame ({figures})"
        return None


def contradicts(witness_logits: Floats, logits: Floats) -> bool:
    """Whether a model that has learned nothing agrees with these answers little beyond chance.

    That tells a collapse from a healthy model that is shown one class.
    """
    chance = 1 / logits.shape[1]
    agreement = np.mean(witness_logits.argmax(axis=1) == logits.argmax(axis=1))
    return bool(agreement < chance + (1 - chance) / 4)
