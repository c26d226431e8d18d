import copy
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from edgetta_cloud.data.dataset import Item
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.pictures import random_pictures
from edgetta_sim.streams.corruptions import COMMON, Corruption
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.scenarios import by_class, plan_shots, skewed
from edgetta_sim.streams.stream import Stream


@pytest.fixture
def plan(items, studio):
    return lambda **options: plan_shots(Plan(**options), [("digits", items)], studio)


@pytest.mark.parametrize("name", COMMON)
def test_a_corruption_repeats_with_its_seed(name):
    pixels = random_pictures(4, 24, 40)[-1]
    first, second = (Corruption(name, 2.5).apply(pixels, seed=1) for _ in range(2))
    assert first.shape == pixels.shape
    assert np.array_equal(first, second)
    assert not np.array_equal(first, pixels)


def test_the_yardstick_is_one_pass_of_each_corruption(plan, items):
    passes = {
        name: sorted(shot.item.path for shot in shots)
        for name, shots in groupby(plan(scenario="yardstick"), lambda shot: shot.segment)
    }
    assert list(passes) == ["gaussian_noise", "fog", "defocus_blur", "pixelate"]
    assert all(paths == [item.path for item in items] for paths in passes.values())


def test_folders_keeps_the_order_unless_it_is_asked_to_shuffle(plan, items):
    def order(**options):
        return [shot.item for shot in plan(scenario="folders", **options)]

    assert order() == items
    assert order(frames=len(items) + 2) == items + items[:2]
    assert order(shuffle=True) != items
    assert sorted(order(shuffle=True), key=lambda item: item.path) == items


@pytest.mark.parametrize("crop_fraction", [1.0, 0.8])
@pytest.mark.parametrize("name", ["frame.jpg", "frame.png"])
def test_folders_gives_the_pixels_that_a_device_would_take_from_the_file(
    studio, photo, tmp_path, name, crop_fraction
):
    photo.resize((48, 40), Image.Resampling.NEAREST).save(path := tmp_path / name)
    whole = copy.replace(studio.preprocessing, crop_fraction=1.0)
    cropping = copy.replace(whole, crop_fraction=crop_fraction)
    studio = replace(studio, preprocessing=cropping)
    shots = plan_shots(Plan(scenario="folders"), [("one", [Item(path, 0)])], studio)
    with Stream(shots, studio) as stream:
        [image] = stream
    assert np.array_equal(whole.frame(image).pixels, cropping.frame(path).pixels)


def test_folders_gives_a_jpeg_of_the_models_size_byte_for_byte(studio, photo, tmp_path):
    size = (studio.preprocessing.width, studio.preprocessing.height)
    photo.resize(size).save(path := tmp_path / "frame.jpg", quality=60)
    shots = plan_shots(Plan(scenario="folders"), [("one", [Item(path, 0)])], studio)
    with Stream(shots, studio) as stream:
        assert list(stream) == [path.read_bytes()]


def test_a_skewed_mix_gives_the_leader_its_share(items):
    drawn = skewed(list(by_class(items).values()), 3, 0.55, 4000, np.random.default_rng(0))
    shares = np.bincount([item.label for item in drawn]) / len(drawn)
    assert shares == pytest.approx(3 * [0.05] + [0.55] + 6 * [0.05], abs=0.02)


def test_label_shift_runs_class_by_class(plan):
    shots = plan(scenario="label-shift", corruptions=("fog",), frames=300)
    assert len(list(groupby(shot.item.label for shot in shots))) == 10


def test_mixed_and_recurring_streams(plan):
    assert {shot.corruptions[0].name for shot in plan(scenario="mixed")} == set(COMMON)
    shots = plan(scenario="recurring", corruptions=("fog", "snow"), visits=2, frames=1)
    assert [shot.segment for shot in shots] == ["fog 1", "snow 1", "fog 2", "snow 2"]


def test_drift_fades_in_small_steps_and_a_lower_target_is_harder(plan, studio):
    def frozen_accuracy(scenario):
        shots = plan(scenario=scenario, corruptions=("impulse_noise", "contrast"), frames=300)
        path = np.array([[each.severity for each in shot.corruptions] for shot in shots])
        assert path[0, 1] == path[-1, 0] == 0
        assert np.abs(np.diff(path, axis=0)).max() == 0.25
        frames = map(studio.shoot, shots)
        return np.mean([studio.frozen.logits(pixels).argmax() == label for pixels, label in frames])

    assert frozen_accuracy("drift-hard") < 0.25
    assert 0.3 < frozen_accuracy("drift-easy") < 0.5


def test_an_endless_stream_is_refused(plan):
    with pytest.raises(EdgettaError, match="at most"):
        plan(scenario="continual", frames=10**9)
