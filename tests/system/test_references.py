import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgetta_cloud.model.network import to_numpy
from edgetta_cloud.prepare.prepare import prepare
from edgetta_edge import Client
from edgetta_edge.strategies.base import Seen, Setup
from edgetta_edge.strategies.evidence import Evidence, Sighting
from edgetta_edge.strategies.tuning import Tuning
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model import references
from edgetta_shared.model.bundle import MANIFEST, REFERENCES, Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_shared.protocol.messages import Adaptation, Snapshot
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.signals.entropy import relative_error
from edgetta_shared.state.checkpoints import Checkpoint, Learned
from edgetta_shared.state.store import Shelf
from support.rig import condition_of, pixels_of

ONES = np.where(np.arange(10) == 1, 0.991, 0.001).astype("f4")


def matched_on_the_device(bundle, pixels, mix):
    evidence = Evidence(Setup(bundle, None, Runtime(), None), Tuning())
    frames = [Sighting(Seen(each, None, True), None) for each in pixels]
    steps = evidence.renormalise(frames, np.ones(evidence.layers), mix)
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    return end.value.value


def test_the_device_and_the_server_match_alike_and_the_statistics_give_the_same_answers(
    referenced, referenced_engine, shots
):
    pixels, network = pixels_of(referenced, shots("fog", 32, 1)), referenced_engine.network
    logits, statistics = matched_on_the_device(referenced, pixels, ONES)
    model = AnswerModel(referenced, Runtime(), statistics=statistics)
    assert relative_error(logits, np.array([model.logits(each) for each in pixels])) < 1e-3
    with network.matched(referenced.references, ONES):
        output = network(network.tensor(pixels), network.source_theta)
    assert relative_error(logits, to_numpy(output.logits) - np.log(ONES)) < 1e-3
    assert output.statistics().mean == pytest.approx(statistics.mean, abs=5e-3)
    plain = network(network.tensor(pixels), network.source_theta)
    assert (
        np.mean(to_numpy(plain.logits).argmax(1) == 1) < 0.5 < 0.9 < np.mean(logits.argmax(1) == 1)
    )


def test_a_damaged_later_or_foreign_file_is_named(referenced, tmp_path, monkeypatch):
    folder, own = shutil.copytree(referenced.folder, tmp_path / "bundle"), referenced.references
    with monkeypatch.context() as patch:
        patch.setattr(references, "FORMAT", 2)
        later = own.encode()
    for data, message in (
        (own.encode()[:-20] + bytes(range(20)), "checksum"),
        (b"", "damaged"),
        (later, "has format 2"),
        (replace(own, rows=own.rows[:-1]).encode(), "does not fit"),
    ):
        (folder / REFERENCES).write_bytes(data)
        with pytest.raises(EdgettaError, match=message):
            Bundle.open(folder)


def test_only_a_device_that_asks_is_sent_references(
    bundle, referenced_engine, serve_here, tmp_path
):
    address, _ = serve_here(referenced_engine)
    with Endpoint(address).channel() as channel:
        names = {each.file for each in EdgettaStub(channel).FetchBundle(pb.BundleRequest())}
    assert MANIFEST in names and REFERENCES not in names
    shutil.copytree(bundle.folder, tmp_path / "bundles/1")  # as it was fetched before an upgrade
    with Client(server=address, state=tmp_path) as client:
        assert client.bundle.references.digest == referenced_engine.bundle.references.digest


def test_adding_references_keeps_what_groups_have_learned(bundle, trained, noisy, tmp_path):
    """By the mark in the state folder, or for a release that left none by the bundle replaced."""
    learned = Adaptation(
        condition_of(bundle, noisy[:16]), bundle.source_theta, bundle.source_statistics, 7
    )
    for state in ("marked", "unmarked"):
        Shelf(tmp_path / state, bundle, "yard").save(
            Checkpoint(5, 0, Learned((Snapshot(5, 0, learned),)))
        )
    next(tmp_path.glob("unmarked/*/model-*")).unlink()
    out = shutil.copytree(bundle.folder, tmp_path / "bundle")
    new = prepare(replace(trained[0], images=trained[1]), out)
    assert new.fingerprint != bundle.fingerprint and new.references.cover(ONES) == pytest.approx(1)
    for state, opened in (("marked", replace(new, references=None)), ("unmarked", new)):
        assert Shelf(tmp_path / state, opened, "yard").claim().learned.adaptations[0].steps == 7
    other = copy.replace(new.manifest.preprocessing, crop_fraction=0.5)
    another = replace(
        new, references=None, manifest=copy.replace(new.manifest, preprocessing=other).sealed()
    )
    assert Shelf(tmp_path / "marked", another, "yard").claim().version == 0
