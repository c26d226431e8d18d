import itertools
from dataclasses import replace

import pytest

from edgetta_shared.errors import EdgettaError, MismatchError
from edgetta_shared.protocol.messages import Adaptation, Decision, Report, Snapshot
from edgetta_shared.signals.condition import Condition
from edgetta_shared.state import checkpoints
from edgetta_shared.state.checkpoints import Checkpoint, DeviceSeen, Learned, Observed, Orders
from edgetta_shared.state.folder import state_folder
from edgetta_shared.state.store import ReplacedError, Shelf, stored_groups


@pytest.fixture
def claim(bundle, tmp_path):
    def claim(group="group", keep=2):
        shelf = Shelf(tmp_path, bundle, group, keep)
        return shelf, shelf.claim()

    return claim


def newest(shelf):
    return max(shelf.folder.glob("*/*.checkpoint"), key=lambda path: int(path.stem))


def test_a_checkpoint_comes_back_whole(bundle, claim):
    ones = bundle.source_theta[:10] * 0 + 1
    adaptation = Adaptation(
        Condition(ones, ones, 16), bundle.source_theta, bundle.source_statistics, 7, 0.5
    )
    snapshots, decisions = (
        (Snapshot(8, 2, None), Snapshot(9, 2, adaptation)),
        (Decision("reset", "é", 3),),
    )
    observed = Observed(
        decisions, (DeviceSeen("a", 5.0, Report(7, 9, "cloud")),), ("a", "b"), ("b",)
    )
    saved = Checkpoint(
        9, 2, Learned(snapshots, ((3, 5),)), Orders(True), observed, True, 4.0, "group"
    )
    claim()[0].save(saved)
    loaded = claim()[1]
    assert replace(loaded, learned=replace(loaded.learned, snapshots=snapshots)) == saved
    assert loaded.learned.snapshots[0] == snapshots[0]
    (back,) = loaded.learned.adaptations
    assert (back.steps, back.gate, back.condition.frames) == (7, 0.5, 16)
    assert back.theta == pytest.approx(bundle.source_theta, abs=2e-3)
    assert back.statistics.variance == pytest.approx(bundle.source_statistics.variance, rel=2e-3)


def test_a_damaged_checkpoint_falls_back_to_the_one_before_and_is_kept(claim, caplog):
    shelf, _ = claim()
    for version in (1, 2, 3):
        shelf.save(Checkpoint(version))
    newest(shelf).write_bytes(damaged := newest(shelf).read_bytes()[:-1])
    shelf, checkpoint = claim()
    assert (checkpoint.version, shelf.was_damaged) == (2, True)
    assert "does not match its checksum" in caplog.text
    assert (shelf.folder / "damaged").read_bytes() == damaged


def test_damage_does_not_undo_a_reset(claim):
    shelf, _ = claim()
    shelf.save(Checkpoint(1))
    shelf.save(Checkpoint(2, generation=1))
    newest(shelf).write_bytes(b"")
    assert claim()[1].generation == 1


def test_a_later_format_is_refused_and_left_alone(claim, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 2)
        claim()[0].save(Checkpoint(5))
        with pytest.raises(MismatchError, match="has format 2"):
            patch.setattr(checkpoints, "FORMAT", 1)
            claim()
        patch.setattr(checkpoints, "FORMAT", 2)
        assert claim()[1].version == 5


@pytest.mark.parametrize("has_saved", [True, False])
def test_a_replaced_owner_cannot_overwrite_its_successor(claim, has_saved):
    old, _ = claim()
    if has_saved:
        old.save(Checkpoint(1))
    new, _ = claim()
    new.save(Checkpoint(2))
    with pytest.raises(ReplacedError):
        old.save(Checkpoint(3))
    assert claim()[1].version == 2


def test_the_history_is_bounded_and_reaches_far_back(claim):
    shelf, _ = claim(keep=8)
    for version in range(1, 301):
        shelf.save(Checkpoint(version))
    versions = [checkpoint.version for checkpoint in shelf.history()]
    assert (len(versions), versions[:2], versions[-1]) == (8, [300, 299], 1)
    gaps = [newer - older for newer, older in itertools.pairwise(versions)]
    assert max(gaps[:3]) < min(gaps[-2:])


def test_any_name_stays_inside_the_folder_and_apart_from_its_likes(bundle, claim, tmp_path):
    names = ["/etc/x", "Yard", "yard", "<b>é</b>", "."]
    for version, name in enumerate(names):
        claim(name)[0].save(Checkpoint(version))
    assert [claim(name)[1].version for name in names] == list(range(len(names)))
    assert stored_groups(tmp_path, bundle) == sorted(names)


def test_a_state_folder_has_one_user(tmp_path):
    with state_folder(tmp_path, ""), pytest.raises(EdgettaError, match="another process"):
        state_folder(tmp_path, "").__enter__()
