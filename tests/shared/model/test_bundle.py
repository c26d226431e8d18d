import shutil

import pytest
from msgspec.structs import replace

from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import GRAPH_WEIGHTS, MANIFEST, Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (GRAPH_WEIGHTS, lambda data: data[:-1] + b"x", "does not match its checksum"),
        (MANIFEST, lambda data: data[:100], "damaged"),
        (MANIFEST, lambda data: data.replace(b'"format": 1', b'"format": 2'), "has format 2"),
        (MANIFEST, lambda data: data.replace(b'"height": 32', b'"height": 64'), "was changed"),
    ],
)
def test_a_spoilt_bundle_is_refused(bundle, tmp_path, file, change, message):
    copy = shutil.copytree(bundle.folder, tmp_path / "copy")
    (copy / file).write_bytes(change((copy / file).read_bytes()))
    with pytest.raises(EdgettaError, match=message):
        Bundle.open(copy)


def test_another_folder_is_not_a_bundle(tmp_path):
    with pytest.raises(EdgettaError, match="not a bundle"):
        Bundle.open(tmp_path)


def test_no_model_is_built_from_a_bundle_that_was_replaced(bundle, tmp_path):
    opened = Bundle.open(shutil.copytree(bundle.folder, tmp_path / "copy"))
    (opened.folder / MANIFEST).write_bytes(replace(bundle.manifest, name="other").sealed().encode())
    with pytest.raises(EdgettaError, match="was replaced"):
        AnswerModel(opened, Runtime())
