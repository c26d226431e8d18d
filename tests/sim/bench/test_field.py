import json
import re
import shutil
from collections import Counter

import pytest

from edgetta_sim.bench.cli import main
from edgetta_sim.bench.field_tables import Run, stream_table, summary_table


@pytest.fixture(scope="module")
def suite(bundle, items, shots, tmp_path_factory):
    """Digits in the suite's layout: one noisy camera, and three classes in CIFAR's place."""
    root = tmp_path_factory.mktemp("suite")
    camera = root / "field/street/dusk"
    camera.mkdir(parents=True)
    rows = ["file,class_index"]
    for index, (image, label) in enumerate(shots("impulse_noise", 128)):
        (camera / f"{index}.jpg").write_bytes(image)
        rows.append(f"{index}.jpg,{label}")
    (camera / "labels.csv").write_text("\n".join(rows))
    (camera / "part.csv").write_text("\n".join(rows[:65]))
    for item in items[::5]:
        if item.label < 3:
            (folder := root / f"cifar10/test/{item.label}").mkdir(parents=True, exist_ok=True)
            shutil.copy(item.path, folder)
    for task in ("street", "cifar10"):
        (root / f"{task}.bundle").symlink_to(bundle.folder)
    return root


def field(suite, out, *options):
    return main(["field", *map(str, ["--data", suite, "--models", suite, "--out", out, *options])])


def test_it_runs_each_table_and_seed_and_shows_earlier_runs_beside(suite, tmp_path, capsys):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    assert (
        field(suite, first, "--streams", "street/*", "--arms", "stats,central", "--seeds", 0, 1)
        == 0
    )
    runs = json.loads(first.read_text())
    assert Counter((run["stream"], run["frames"]) for run in runs) == {
        ("street/dusk", 128): 2,
        ("street/dusk/part", 64): 2,
    }
    assert min(run["balanced_change"] for run in runs) > 20
    capsys.readouterr()
    options = ["--streams", "street/dusk", "--shuffle", "--arms", "offline", "--beside", first]
    assert field(suite, second, *options) == 0
    [shuffled] = json.loads(second.read_text())
    assert shuffled["frozen_balanced"] == runs[0]["frozen_balanced"]
    shown = capsys.readouterr().out
    assert re.search(r"street/dusk/shuffled +offline +1 ", shown)
    assert re.search(r"street/dusk/part +stats,central +2 ", shown)


def test_batch_statistics_lose_the_leader_of_a_skewed_stream(suite, tmp_path):
    out = tmp_path / "runs.json"
    options = ["--streams", "cifar10/clean/*", "--leaders", "1", "--shares", 0.9, 1 / 3]
    assert field(suite, out, *options, "--arms", "stats,central") == 0
    skewed, even = json.loads(out.read_text())
    assert (skewed["stream"], even["stream"]) == ("cifar10/clean/1/0.9", "cifar10/clean/even")
    assert skewed["accuracy_change"] < min(even["accuracy_change"], skewed["balanced_change"]) - 10
    assert min(skewed["recall"], key=lambda name: skewed["recall"][name][1]) == "1"


@pytest.mark.parametrize("wrong", [("--streams", "stret/*"), ("--leaders", "shp")])
def test_a_name_that_matches_nothing_is_refused(suite, tmp_path, capsys, wrong):
    assert field(suite, tmp_path / "runs.json", *wrong) == 1
    assert wrong[1] in capsys.readouterr().err


def test_the_tables_average_the_seeds_and_put_the_worst_first():
    def run(stream, balanced, plain, arm="ours", seed=0):
        return Run(stream, arm, seed, 1600, 50, 50, balanced, plain, 6, 0.25, {})

    runs = [
        run("street/dusk", 10, -40),
        run("street/dusk", 20, -40, seed=1),
        run("street/dusk", 11, 0, arm="offline"),
        run("objects/sketches", 5, 0),
        run("street/day", -1, 0),
        run("cifar10/haze/ship/0.9", 30, -20),
        run("cifar10/clean/ship/0.9", 0, -2),
    ]
    worst = [line.split()[0] for line in stream_table(runs).splitlines()[1:4]]
    assert worst == ["cifar10/haze/ship/0.9", "cifar10/clean/ship/0.9", "street/day"]
    for row in (
        r"sketches: mean +>= \+16 +\+10.0 \(2\) +\+11.0 \(1\)",
        r"device alone +>= \+3 +\+4.0 \(1\)",
        r"no shift: worst +>= -0.5 +-1.0 \(1\)",
        r"Skewed and shifted: mean +>= \+20 +-20.0 \(1\)",
        r"800 frames +<= 2 +\+3.0 \(5\)",
    ):
        assert re.search(row, summary_table(runs))
