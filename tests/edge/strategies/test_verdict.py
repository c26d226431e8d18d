import numpy as np
import pytest

from edgetta_edge.strategies.verdict import judge_by_entropy, judge_by_probe

RNG = np.random.default_rng(0)


def answers(classes, margin=12):
    return RNG.normal(size=(64, classes)) + margin * np.eye(classes)[RNG.integers(classes, size=64)]


@pytest.mark.parametrize("classes", [10, 1000])
def test_it_adapts_when_shallow_statistics_take_out_a_common_push(classes):
    varied, push = answers(classes), 6 * RNG.normal(size=classes)
    assert judge_by_probe(varied + push, varied).adapt
    assert "no sign" in judge_by_probe(varied, varied).reason
    assert "too few classes" in judge_by_probe(varied + push, varied + push).reason


def test_noise_in_the_unlikely_classes_is_not_variety():
    related = answers(1000)
    related[:, :100] += 1.7
    verdict = judge_by_probe(related + RNG.normal(size=1000), related)
    assert not verdict.adapt
    assert "only related classes" in verdict.reason


def test_without_batch_norm_it_goes_by_the_entropy_on_clean_frames():
    sure, unsure = answers(1000, margin=14), answers(1000, margin=7)
    assert judge_by_entropy(unsure, 0.22).adapt
    assert not judge_by_entropy(sure, 0.22).adapt
    assert not judge_by_entropy(unsure, 0.85).adapt
    one_subject = unsure + 2 * RNG.normal(size=1000)
    assert "too few classes" in judge_by_entropy(one_subject, 0.22).reason
