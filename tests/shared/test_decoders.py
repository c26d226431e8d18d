"""A quick, seeded round of what tests/fuzz.py does at length."""

import random

import pytest

import fuzz


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_spoilt_input_raises_only_our_own_errors(name, bundle, tmp_path):
    (attempt, seeds), rng = fuzz.target(name, bundle, tmp_path), random.Random(0)
    for _ in range(1500):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            place = int(len(data) * rng.random() ** 3)
            data[place : place + rng.choice((0, 1, 1, 1, 8))] = rng.randbytes(
                rng.choice((0, 1, 1, 1))
            )
        attempt(bytes(data))
