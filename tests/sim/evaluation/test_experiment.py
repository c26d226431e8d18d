import json
import re
import shutil
from dataclasses import replace

import pytest

from edgetta_cloud.model.options import ModelOptions
from edgetta_shared.errors import EdgettaError
from edgetta_sim.cli import main
from edgetta_sim.evaluation.experiment import Experiment
from edgetta_sim.evaluation.report import write_report
from edgetta_sim.runners.arms import Arm, Timing
from edgetta_sim.streams.plan import Plan

NOISE = Plan(scenario="continual", corruptions=("impulse_noise",), frames=400)


@pytest.fixture
def experiment(bundle, digit_folder, tmp_path):
    model_options, arms = ModelOptions(model=str(bundle.folder)), [Arm.parse("gated-sam")]
    return Experiment(
        model_options=model_options, folders=[digit_folder], plan=NOISE, arms=arms, out=tmp_path
    )


def test_a_run_repeats_and_another_seed_differs(experiment):
    results = experiment.run()
    assert results == experiment.run()
    assert results.arms != replace(experiment, plan=replace(NOISE, seed=1)).run().arms
    frozen, adapted = results.arms
    assert adapted.accuracy > frozen.accuracy + 30
    assert 0.2 < adapted.uploaded_share <= 0.25
    assert 0 < adapted.curves["gate"][-1] <= 1
    assert adapted.curves["parameter_change"][-1] > 0


def test_a_thin_link_holds_uploads_back(experiment):
    fast, slow = (
        replace(experiment, timing=Timing(link_kbps=kbps)).run().arms[1].totals
        for kbps in (None, 8)
    )
    assert slow["uploaded_frames"] < 0.6 * fast["uploaded_frames"]


def test_compare_prints_a_table_and_writes_a_report(bundle, digit_folder, tmp_path, capsys):
    arms = ["offline", "gated-sam,upload=0.1", "sar", "roid,central"]
    options = ["--model", bundle.folder, "--images", digit_folder, "--out", tmp_path]
    options += ["--corruptions", "impulse_noise", "--frames", 385, "--arms", *arms]
    assert main(["compare", *map(str, options)]) == 0
    assert re.search(r"frozen +offline +gated-sam,upload=0.1 +sar", capsys.readouterr().out)
    _, *scores = json.loads((tmp_path / "results.json").read_text())["arms"]
    assert [arm["uploaded_share"] for arm in scores] == pytest.approx([0, 0.1, 0.25, 1], abs=0.03)
    assert min(arm["accuracy"] for arm in scores) > 60
    html = (tmp_path / "report.html").read_text()
    assert html.count("<svg") == 6
    assert not re.search(r'(src|href)="[^#]|<script', html)


def test_a_table_is_scored_class_by_class_and_alike_by_real_processes(
    bundle, items, tmp_path, capsys
):
    ones, zeros = ([item for item in items if item.label == digit] for digit in (1, 0))
    # A quarter of the frames are zeros that the table calls sevens, which no model can get.
    rows = [(item, 1) for item in ones[:30]] + [(item, 7) for item in zeros[:10]]
    for index, (item, _) in enumerate(rows):
        shutil.copy(item.path, tmp_path / f"{index}.png")
    lines = [f"{index}.png,{label}" for index, (_, label) in enumerate(rows)]
    (tmp_path / "day.csv").write_text("\n".join(["file,label", *lines]))
    options = ["--model", bundle.folder, "--images", tmp_path / "day.csv", "--out", tmp_path]
    options += ["--scenario", "folders", "--offline", "--processes", "--fps", 500]
    assert main(["run", *map(str, options)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(each["name"], each["frames"]) for each in results["classes"]] == [("1", 30), ("7", 10)]
    frozen, device = results["arms"]
    for arm in (frozen, device):
        assert (arm["accuracy"], arm["balanced_accuracy"], arm["class_recall"]) == (
            75,
            50,
            [100, 0],
        )
    assert device["curves"]["entropy"] == pytest.approx(frozen["curves"]["entropy"], abs=2e-4)
    shown = capsys.readouterr().out
    assert re.search(r"Balanced accuracy +50.0 +50.0(.|\n)*\n7 +10 +0.0 +0.0", shown)
    assert "<th>7</th><td>10</td><td>0.0</td>" in (tmp_path / "report.html").read_text()


def test_the_published_peers_run_as_central_arms(experiment, digit_folder):
    arms = [Arm.parse(f"{name},central") for name in ("rotta", "note", "cotta", "eata")]
    experiment = replace(experiment, arms=arms, plan=replace(NOISE, frames=128))
    with pytest.raises(EdgettaError, match="--calibration-images"):
        experiment.run()
    options = replace(experiment.model_options, images=digit_folder)
    frozen, *scores = replace(experiment, model_options=options).run().arms
    assert min(arm.accuracy for arm in scores[2:]) > frozen.accuracy + 20  # by batch statistics
    assert len({tuple(arm.curves["entropy"]) for arm in scores}) == 4


def test_without_labels_it_scores_agreement_and_names_stay_text(experiment, items, tmp_path):
    folder = tmp_path / "<img src=x>$a_$"
    folder.mkdir()
    for item in items[::30]:
        shutil.copy(item.path, folder)
    (folder / "broken.png").write_bytes(b"junk")
    results = replace(experiment, folders=[folder], plan=Plan(scenario="folders")).run()
    assert results.frames == 50
    assert results.arms[0].accuracy > 95
    html = write_report(results, tmp_path).read_text()
    assert "agreement with the frozen model" in html
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html


@pytest.mark.parametrize("scenario", ["noisy-source", "permuted-source"])
def test_a_spoilt_source_is_worse(experiment, trained, scenario):
    plan = Plan(scenario=scenario, corruptions=("jpeg_compression",), frames=200, weight_noise=2)
    sound = replace(experiment, arms=[], plan=replace(plan, scenario="continual")).run()
    spoilt = replace(experiment, arms=[], plan=plan, model_options=trained[0]).run()
    assert spoilt.arms[0].accuracy < sound.arms[0].accuracy - 30


def test_an_arm_may_have_a_longer_name_than_a_device(experiment):
    arm = replace(experiment.arms[0], name="gated-sam,teacher=../" + 80 * "x")
    assert replace(experiment, arms=[arm]).run().arms[1].name == arm.name


@pytest.mark.parametrize(
    "text", ["sam", "rotta", "sar,upload=x", "sar,no-gate", "roid,central,upload=0.1"]
)
def test_a_wrong_arm_is_refused(text):
    with pytest.raises(EdgettaError):
        Arm.parse(text)


def test_the_safety_suite_holds_on_digits_and_puts_the_worst_first(
    bundle, digit_folder, tmp_path, capsys
):
    options = ["--model", bundle.folder, "--images", digit_folder, "--out", tmp_path]
    options += ["--scenario", "safety", "--corruptions", "impulse_noise", "--frames", 200]
    assert main(["run", *map(str, options)]) == 0
    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert {case["kind"] for case in cases} == {
        "clean",
        "shifted",
        "mixed",
        "recovery",
        "group",
        "skewed",
    }
    # The frozen model holds everywhere too, so holding counts only beside a gain.
    assert max(case["change"] for case in cases if case["kind"] in ("shifted", "skewed")) > 20
    assert [case["name"] for case in cases if not case["holds"]] == []
    assert cases[0]["change"] == min(case["change"] for case in cases)
    assert f"{len(cases)} of {len(cases)} cases hold" in capsys.readouterr().out
