from dataclasses import replace

import numpy as np
import pytest

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.condition import MEASURES, Condition
from edgetta_shared.errors import EdgettaError, MessageError
from edgetta_shared.messages import Adaptation, Checkpoint, Hello, Moments, Snapshot
from edgetta_shared.norms import Statistics
from edgetta_shared.store import CheckpointFile, StateFolder
from edgetta_shared.transport import check_address
from edgetta_shared.wire import Wire

CONDITION = Condition(np.arange(MEASURES, dtype="f4"), np.ones(MEASURES, "f4"), 16)


@pytest.fixture
def adaptation(bundle):
    return Adaptation(CONDITION, bundle.source_theta + 1, bundle.source_statistics, 7, 0.5)


def test_a_checkpoint_comes_back_whole(bundle, adaptation, tmp_path):
    with StateFolder(tmp_path) as state:
        file = CheckpointFile(state, bundle, "group")
        file.save(Checkpoint(9, 2, True, (Snapshot(8, 2, None), Snapshot(9, 2, adaptation))))
        loaded = file.load()
    assert (loaded.version, loaded.generation, loaded.alarmed) == (9, 2, True)
    reset, snapshot = loaded.snapshots
    assert reset == Snapshot(8, 2, None)
    assert (snapshot.adaptation.steps, snapshot.adaptation.gate) == (7, 0.5)
    assert np.array_equal(snapshot.adaptation.theta, adaptation.theta)
    assert np.array_equal(snapshot.adaptation.statistics.variance, adaptation.statistics.variance)
    assert np.array_equal(snapshot.adaptation.condition.mean, CONDITION.mean)


def test_a_damaged_checkpoint_is_set_aside(bundle, tmp_path, caplog):
    with StateFolder(tmp_path) as state:
        file = CheckpointFile(state, bundle, "group")
        file.save(Checkpoint(9, 2))
        damaged = file.path.read_bytes()[:-1]
        file.path.write_bytes(damaged)
        assert file.load() == Checkpoint()
    assert "checksum" in caplog.text
    assert [path.read_bytes() for path in file.path.parent.iterdir()] == [damaged]


def test_a_state_folder_has_one_user(tmp_path):
    with StateFolder(tmp_path), pytest.raises(EdgettaError, match="another process"):
        StateFolder(tmp_path).__enter__()


def test_unfit_snapshots_are_refused(bundle, adaptation):
    wire, theta, statistics = Wire(bundle), adaptation.theta, adaptation.statistics
    for change, message in (
        ({"theta": theta[:-1]}, "should have"),
        ({"theta": theta * np.nan}, "not finite"),
        ({"statistics": replace(statistics, variance=-statistics.variance)}, "out of range"),
        ({"condition": replace(CONDITION, frames=0)}, "no frames"),
    ):
        with pytest.raises(MessageError, match=message):
            wire.decode_down(wire.encode_down(Snapshot(1, 0, replace(adaptation, **change))))
    with pytest.raises(MessageError, match="another bundle"):
        wire.decode_down(pb.Down(snapshot=pb.Snapshot(fingerprint="other", version=1)))


def test_unfit_uploads_are_refused(bundle):
    wire = Wire(bundle)
    for message, reason in (
        (Hello("", "device", "../up"), "not a valid group name"),
        (Hello("", "line\n", "group"), "not a valid device id"),
        (Hello("", "device", "group", version=2**64 - 1), "out of range"),
        (Moments(0, CONDITION, replace(bundle.source_statistics, frames=1)), "16 frames"),
    ):
        with pytest.raises(MessageError, match=reason):
            wire.decode_up(wire.encode_up(message))


def test_pooled_moments_are_those_of_all_the_values():
    rng = np.random.default_rng(0)
    parts = [rng.normal(centre, 1, (frames, 4)) for centre, frames in ((0, 16), (3, 48))]
    pooled = Statistics.pooled([Statistics(p.mean(0), p.var(0), len(p)) for p in parts])
    assert np.allclose(pooled.mean, np.concatenate(parts).mean(0))
    assert np.allclose(pooled.variance, np.concatenate(parts).var(0))


def test_plain_text_stays_on_loopback_unless_allowed():
    for address in ("127.0.0.1:1", "localhost:1", "[::1]:1"):
        check_address(address, insecure=False)
    for address in ("0.0.0.0:1", "[::]:1", "localhost.example:1"):
        check_address(address, insecure=True)
        with pytest.raises(EdgettaError, match="--insecure"):
            check_address(address, insecure=False)
    for address in ("127.0.0.1", "unix:/x:1", "localhost:70000"):
        with pytest.raises(EdgettaError, match="HOST:PORT"):
            check_address(address, insecure=True)
