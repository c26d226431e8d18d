import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgetta_edge.selection import Selector


@given(st.floats(0, 1), st.lists(st.tuples(st.floats(0, 7), st.booleans()), max_size=300))
def test_the_budget_holds_at_every_frame(fraction, frames):
    selector, chosen = Selector(fraction), 0
    for count, (entropy, possible) in enumerate(frames, 1):
        chosen += selector.select(count % 3, entropy, possible)
        assert chosen <= fraction * count + 1e-9


def test_it_spends_the_budget_on_low_entropy_however_high_that_is():
    entropies = np.random.default_rng(0).uniform(5, 6.9, 4000)
    selector = Selector(0.25)
    chosen = entropies[[selector.select(*frame, True) for frame in enumerate(entropies)]]
    assert len(chosen) > 0.24 * len(entropies)
    assert np.quantile(chosen, 0.99) < np.quantile(entropies, 0.4)


def test_an_easy_class_does_not_fill_the_uploads():
    rng, selector = np.random.default_rng(0), Selector(0.25)
    classes = rng.integers(2, size=4000)
    chosen = classes[[selector.select(index, index + rng.random(), True) for index in classes]]
    assert 0.45 < chosen.mean() < 0.55
