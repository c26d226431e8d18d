"""The tests run on the demo's digit network: real data, trained in seconds, no download."""

import os
import shutil
from dataclasses import replace

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from PIL import Image

from edgetta_cloud.data.dataset import read_dataset
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.prepare.prepare import prepare
from edgetta_cloud.prepare.references import summarise
from edgetta_shared.frames.images import list_images
from edgetta_shared.model.bundle import REFERENCES, Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_sim import digits
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.scenarios import plan_shots
from edgetta_sim.streams.stream import Stream, Studio

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def open_folder():
    """Unlike `tmp_path`, it is open to every user."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture(scope="session", autouse=True)
def state_home_of_shared_fixtures(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Each test's devices and servers start with no state, and leave none in the user's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return digits.train(tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def digit_folder(trained):
    return trained[1]


@pytest.fixture(scope="session")
def bundle(trained, tmp_path_factory):
    return prepare(trained[0], tmp_path_factory.mktemp("bundles") / "digits")


@pytest.fixture(scope="session")
def engine(bundle):
    return Engine.load(bundle, MethodChoice(), Hardware())


@pytest.fixture(scope="session")
def referenced(bundle, engine, digit_folder, tmp_path_factory):
    """The same bundle, with references."""
    folder = shutil.copytree(bundle.folder, tmp_path_factory.mktemp("bundles") / "referenced")
    found = summarise(bundle, list_images(digit_folder), engine.network.epsilon(), [], 1)
    (folder / REFERENCES).write_bytes(found.encode())
    return Bundle.open(folder)


@pytest.fixture(scope="session")
def referenced_engine(referenced):
    return Engine.load(referenced, MethodChoice(), Hardware())


@pytest.fixture(scope="session")
def items(bundle, digit_folder):
    return read_dataset(digit_folder, bundle.manifest.classes)


@pytest.fixture(scope="session")
def studio(bundle):
    return Studio(bundle.manifest.preprocessing, AnswerModel(bundle, Runtime()))


@pytest.fixture(scope="session")
def shots(items, studio):
    """Make a list of (JPEG, label), under a corruption or clean, of all digits or of one."""

    def make(corruption, frames, digit=None, seed=0):
        plan = Plan(
            scenario="continual" if corruption else "folders",
            corruptions=corruption and (corruption,),
            frames=frames,
            shuffle=True,
            seed=seed,
        )
        pool = [item for item in items if digit in (None, item.label)]
        planned = plan_shots(plan, [("digits", pool)], studio)
        with Stream([replace(shot, lossless=False) for shot in planned], studio) as stream:
            return list(zip(stream, stream.labels, strict=True))

    return make


@pytest.fixture(scope="session")
def noisy(shots):
    return shots("impulse_noise", 1000)


@pytest.fixture(scope="session")
def noisy_folder(noisy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    for index, (image, _) in enumerate(noisy):
        (folder / f"{index:04}.jpg").write_bytes(image)
    return folder


@pytest.fixture
def photo():
    """A picture with no symmetry, wider than it is tall."""
    ramp = Image.linear_gradient("L").resize((96, 64))
    ring = Image.radial_gradient("L").resize((96, 64))
    return Image.merge("RGB", (ramp, ring, Image.effect_mandelbrot((96, 64), (-2, -1, 1, 1.5), 30)))
