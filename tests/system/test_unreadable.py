"""What is there but may not be read is called that, and never missing."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import natsort  # noqa: F401 (imported while this process may still read it)
import pytest

from edgetta_cloud.data.dataset import read_dataset
from edgetta_cloud.model.loading import load_model
from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_edge.sources.base import Drops
from edgetta_edge.sources.choice import open_source
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import GRAPH_WEIGHTS, Bundle

NOBODY = 65534


@pytest.fixture
def folder(bundle):
    """Unlike pytest's own, it is open to every user."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(bundle.folder, Path(name, "top/inner"))
        for file in ("a.jpg", "a.mp4", "a.onnx", "a.safetensors", "config.json", "labels.csv"):
            Path(name, "top/inner", file).touch()
        for path in (Path(name), *Path(name).rglob("*")):
            path.chmod(0o755)
        yield Path(name, "top/inner")


@contextmanager
def locked(path):
    user = os.geteuid()
    path.chmod(0)
    os.seteuid(user or NOBODY)  # root may read anything
    try:
        yield
    finally:
        os.seteuid(user)
        path.chmod(0o755)


def play(path):
    with open_source(str(path), False, Drops()):
        pass


READERS = {
    "bundle": (Bundle.open, GRAPH_WEIGHTS),
    "source folder": (play, "."),
    "source image": (lambda folder: play(folder / "a.jpg"), "a.jpg"),
    "source video": (lambda folder: play(folder / "a.mp4"), "a.mp4"),
    "dataset": (lambda folder: read_dataset(folder, ["a", "b"]), "."),
    "model folder": (lambda folder: load_model(str(folder)), "config.json"),
    "onnx": (lambda folder: load_model(str(folder / "a.onnx")), "a.onnx"),
    "weights": (
        lambda folder: load_model("torchvision:resnet18", folder / "a.safetensors"),
        "a.safetensors",
    ),
    "count of bytes": (lambda folder: ByteBudget(None, 1, folder / "config.json"), "config.json"),
}


@pytest.mark.parametrize("is_parent", [True, False], ids=["parent", "itself"])
@pytest.mark.parametrize("reader", READERS)
def test_the_error_names_the_permission(folder, reader, is_parent):
    read, name = READERS[reader]
    with (
        locked(folder.parent if is_parent else folder / name),
        pytest.raises(EdgettaError, match=r"cannot read .*inner.*: Permission denied"),
    ):
        read(folder)
