import numpy as np
import pytest

from edgetta_edge.strategies.class_mix import Probe
from edgetta_edge.strategies.tuning import Tuning


def answers(classes, labels=None):
    rng = np.random.default_rng(0)
    labels = np.arange(120) % classes if labels is None else labels
    return rng.normal(size=(len(labels), classes)) + 12 * np.eye(classes)[labels]


def probe(source, probed):
    return Probe(source, probed, Tuning())


def test_a_leader_that_the_probe_has_scattered_is_restored():
    truth = np.where(np.arange(120) % 10, 3, np.arange(120) // 10 % 10)
    scattered = np.where(np.arange(120) % 5 < 2, np.arange(120) // 5 % 10, truth)
    mix = probe(answers(10, truth), answers(10, scattered)).mix()
    assert np.mean(scattered == 3) < 0.7 < 0.85 < mix[3] < 1
    assert (mix.sum(), mix.min() > 0) == (pytest.approx(1), True)


def test_a_class_that_only_the_shift_favours_does_not_lead():
    assert probe(answers(10, np.full(120, 3)), answers(10)).mix() is None


@pytest.mark.parametrize("classes", [10, 1000])
def test_without_references_only_an_even_mix_passes(classes):
    even, led = answers(classes), answers(classes, np.arange(120) % 2)
    assert probe(even, even).unevenness(needs_margin=True) == ""
    led += 3 * np.random.default_rng(1).normal(size=classes) * (classes > 10)
    assert "few classes" in probe(led, led).unevenness(needs_margin=False)


def test_noise_in_the_unlikely_classes_is_not_variety():
    related = answers(1000)
    related[:, :100] += 1.7
    assert "only related classes" in probe(related, related).unevenness(needs_margin=False)
