import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgetta_edge.adaptation.upload_selector import EARLY_FRAMES, UploadSelector


@given(st.floats(0, 1), st.lists(st.tuples(st.floats(0, 7), st.booleans()), max_size=300))
def test_the_budget_holds_at_every_frame(fraction, frames):
    selector, chosen = UploadSelector(fraction), 0
    for count, (entropy, possible) in enumerate(frames, 1):
        chosen += selector.select(count % 3, entropy, possible)
        assert chosen <= fraction * count + 1e-9


def chosen_of(selector, entropies, possible=lambda _: True):
    return np.array([selector.select(n, each, possible(n)) for n, each in enumerate(entropies)])


def test_it_spends_the_budget_on_low_entropy_however_high_that_is():
    entropies = np.random.default_rng(0).uniform(5, 6.9, 8000)
    chosen = chosen_of(UploadSelector(0.25), entropies)
    assert chosen[:EARLY_FRAMES].mean() > 0.24
    assert chosen[4000:].mean() > 0.24  # once the savings are full
    assert np.quantile(entropies[chosen], 0.99) < np.quantile(entropies, 0.4)


def test_what_it_saves_late_in_one_condition_it_spends_early_in_the_next():
    rng, selector = np.random.default_rng(0), UploadSelector(0.25)
    first = chosen_of(selector, rng.random(3000))
    selector.forget()
    second = chosen_of(selector, rng.random(3000))
    assert first[EARLY_FRAMES:].mean() < 0.15
    assert second[:800].mean() > 0.45
    both = np.r_[first, second]
    assert (both.cumsum() <= 0.25 * np.arange(1, len(both) + 1)).all()


def test_a_link_at_its_limit_gets_the_best_frames_whatever_is_saved():
    entropies, selector = np.random.default_rng(0).random(1000), UploadSelector(0.25)
    chosen_of(selector, entropies, lambda _: False)
    chosen = chosen_of(selector, entropies, lambda frame: frame % 40 < 20)
    assert entropies[chosen].max() < 0.4


def test_an_easy_class_does_not_fill_the_uploads():
    rng, selector = np.random.default_rng(0), UploadSelector(0.25)
    classes = rng.integers(2, size=4000)
    chosen = classes[[selector.select(index, index + rng.random(), True) for index in classes]]
    assert 0.45 < chosen.mean() < 0.55
