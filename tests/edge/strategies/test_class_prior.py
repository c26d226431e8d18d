import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgetta_edge.adaptation.repeat_filter import RepeatFilter
from edgetta_edge.strategies.class_prior import QUOTA, ClassPrior
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.signals.entropy import entropy, softmax


def choices(logits, doubt_limit=0.1):
    prior = ClassPrior(logits.shape[1], doubt_limit)
    return np.array([prior.choose(row, softmax(row), entropy(softmax(row))) for row in logits])


def one_subject(classes, seed=0):
    rng = np.random.default_rng(seed)
    common = 1.5 * rng.normal(size=classes)
    common[0] = common.max() + 1.2
    return common + 1.3 * rng.normal(size=(600, classes))


@given(st.sampled_from([2, 10, 1000]), st.integers(0, 99))
def test_no_class_loses_more_than_its_quota_whichever_is_the_true_one(classes, seed):
    logits = one_subject(classes, seed)[:200]
    before = logits.argmax(1)
    overruled = np.bincount(before[choices(logits) != before], minlength=1)
    assert overruled.max() <= QUOTA * len(logits) + 0.5


def test_it_gains_on_one_subject_and_only_under_a_shift():
    logits = one_subject(1000)
    assert np.mean(choices(logits) == 0) > np.mean(logits.argmax(1) == 0) + 0.05
    assert np.array_equal(choices(logits, doubt_limit=0.9), logits.argmax(1))


def test_it_leaves_varied_streams_and_sure_answers_alone():
    varied = 2 * np.random.default_rng(0).normal(size=(600, 10))
    assert np.array_equal(choices(varied), varied.argmax(1))
    rare = one_subject(10)
    rare[100::100, 7] = 15
    assert (choices(rare)[100::100] == 7).all()


def test_it_leaves_alone_a_class_that_rivals_the_leader():
    logits = one_subject(1000)
    logits[:, 1] += logits[:, 0].mean() - logits[:, 1].mean() - 0.4
    assert np.mean(choices(logits) == 1) >= np.mean(logits.argmax(1) == 1) > 0.15
    assert np.mean(choices(logits)[logits.argmax(1) == 1] == 1) > 0.99


def test_it_leaves_alone_subjects_that_take_turns_under_one_shift():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=1000) - 6 + rng.normal(size=(600, 1000))
    logits[:, :20] = 4 + 2 * rng.normal(size=(600, 20))
    subjects = rng.choice(20, 600, p=[0.24] + [0.04] * 19)
    logits[np.arange(600), subjects] += 4
    assert np.mean(choices(logits) == subjects) >= np.mean(logits.argmax(1) == subjects) - 0.005


def test_repeated_frames_are_thinned_out_and_new_ones_all_pass():
    pictures, novelty = random_pictures(20, 64, 80), RepeatFilter()
    assert all(map(novelty.passes, pictures))
    flicker = np.random.default_rng(0).integers(-8, 9, (240, 64, 80, 3))
    assert sum(map(novelty.passes, (pictures[0] + flicker).clip(0, 255).astype("u1"))) == 10
    assert sum(novelty.passes(np.zeros((16, 16, 3), "u1")) for _ in range(48)) == 2
