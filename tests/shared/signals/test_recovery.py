import numpy as np
import pytest

from edgetta_shared.signals.entropy import softmax
from edgetta_shared.signals.recovery import EntropyWatch


def watched(classes, answers, margin, batch=1):
    logits = margin * np.eye(classes)[answers]
    watch = EntropyWatch()
    for part in np.split(softmax(logits), len(answers) // batch):
        watch = watch.observe(part)
    return watch


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("batch", [1, 16])
def test_a_confident_model_is_healthy_until_its_answers_narrow(classes, batch):
    varied = np.random.default_rng(0).integers(classes, size=320)
    assert watched(classes, varied, 30, batch).collapse() is None
    narrowed = np.concatenate([varied, np.zeros(320, int)])
    assert "certain of a few classes" in watched(classes, narrowed, 30, batch).collapse()


def test_a_model_that_ignores_its_input_has_collapsed_however_unsure():
    assert "no longer depends" in watched(1000, np.zeros(64, int), 1).collapse()


def test_a_few_frames_are_not_enough():
    assert watched(10, np.zeros(32, int), 30).collapse() is None


def test_nan_is_collapse_at_once():
    assert "not finite" in EntropyWatch().observe(np.full((1, 10), np.nan)).collapse()
