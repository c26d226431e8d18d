from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from edgetta_cloud.methods import augment
from edgetta_cloud.methods.base import Batch, State
from edgetta_cloud.methods.build import build_method
from edgetta_cloud.methods.choice import CENTRAL_ONLY, MethodChoice, MethodName
from edgetta_cloud.methods.losses import cross_entropy
from edgetta_cloud.methods.resets import Periodic
from edgetta_cloud.model.hardware import Hardware
from edgetta_shared.errors import EdgettaError
from support import tiny

NAMES = get_args(MethodName)
CHOICES = [
    MethodChoice(name=name, reset=reset, central=True)
    for name in NAMES
    for reset in ("collapse", "asr", "periodic")
    if not (reset == "asr" and name in ("rotta", "note", "cotta"))
]
every_method = pytest.mark.parametrize("choice", CHOICES, ids=lambda c: f"{c.name}-{c.reset}")


@pytest.fixture
def network():
    return tiny.network()


def make(network, name="gated-sam", **options):
    choice = MethodChoice(name=name, central=True, **options)
    return build_method(choice, network, True, clean=tiny.batches(3).flatten(0, 1).numpy())


def batch_of(network, pixels):
    pixels = pixels.to(network.hardware.device)
    return Batch(pixels, network(pixels, network.source_theta).logits)


def run(method, count, state=None):
    state, rng = state or State.at(method.network.source_theta), np.random.default_rng(0)
    for pixels in tiny.batches(count):
        state = method.step(state, batch_of(method.network, pixels), rng).state
    return state


def learned(state, network):
    """θ - θ0, of the student where a slow teacher answers."""
    theta = state.student.value[: len(state.theta)] if hasattr(state, "student") else state.theta
    return theta - network.source_theta


def everything(network, state):
    tensors = [
        *network._model.state_dict().values(),
        network.source_theta,
        state.theta,
        state.momentum,
    ]
    return torch.cat([tensor.flatten() for tensor in tensors if tensor.is_floating_point()])


@every_method
def test_a_step_is_pure_and_repeats(network, choice):
    method = make(network, choice.name, reset=choice.reset)
    state = run(method, 2)
    before = everything(network, state)
    first, second = run(method, 2, state), run(method, 2, state)
    assert torch.equal(everything(network, state), before)
    assert torch.equal(first.theta, second.theta)
    assert not first.theta.requires_grad
    assert (first.steps == 4) == (choice.name != "stats")


@every_method
@pytest.mark.parametrize("value", [0, 255])
def test_identical_frames_leave_it_finite(network, choice, value):
    batch = batch_of(network, torch.full((16, 16, 16, 3), value, dtype=torch.uint8))
    method = make(network, choice.name, reset=choice.reset)
    step = method.step(State.at(network.source_theta), batch, np.random.default_rng(0))
    assert step.state.theta.isfinite().all()
    assert method.answer(step).shape == (16, 10)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "stats"])
@pytest.mark.parametrize(
    "hardware",
    [
        Hardware("cpu", bfloat16=True),
        pytest.param(
            Hardware("cuda"),
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
        ),
    ],
    ids=str,
)
def test_other_hardware_steps_the_same_way(network, name, hardware):
    moves = []
    for each in (network, tiny.network(hardware)):
        batch = batch_of(each, tiny.batches(1)[0])
        if name == "cotta":  # while the source is sure, its first step has nothing to learn
            batch = replace(batch, source_logits=batch.source_logits / 10)
        step = make(each, name).step(State.at(each.source_theta), batch, np.random.default_rng(0))
        moves.append(learned(step.state, each).cpu())
    assert torch.cosine_similarity(*moves, dim=0) > 0.8


# From the official code on the same network and batches: ‖θ - θ0‖ after 20 steps, and three
# of its elements. ROID's augmentation was a plain flip, and SAR's reset was off. EATA's
# Fisher term came from the first three batches.
OFFICIAL = {
    "tent": [0.0093653, 2.23e-05, -1.93e-05, 5.26e-05],
    "eta": [0.0197276, -0.0004452, 9.49e-05, -7.13e-05],
    "eata": [0.0191145, -0.0004427, 9.51e-05, -6.95e-05],
    "sar": [0.0008315, -0.0002185, -3.9e-06, 9.03e-05],
    "roid": [0.0888846, 0.0041738, 0.0006974, 0.0003781],
}


@pytest.mark.parametrize("name", OFFICIAL)
def test_twenty_steps_match_the_official_code(network, name, monkeypatch):
    monkeypatch.setattr(augment, "strong", lambda pixels, _: pixels.flip(2))
    move = run(make(network, name), 20).theta - network.source_theta
    assert [move.norm().item(), *move[[0, 20, 70]].tolist()] == pytest.approx(
        OFFICIAL[name], abs=5e-6
    )


# Adam magnifies rounding where a gradient is zero, so these three are held to what matters: three
# elements of the learner's θ - θ0 after 20 steps, and three of the 20th batch's logits. Their
# augmentation was a plain flip, and their random draws came from the same generator as here.
# The official CoTTA differs from itself by its tolerance when the memory order changes.
OFFICIAL_WITH_ADAM = {
    "rotta": ([-0.0029286, -0.0021505, 0.000524], [7.4368, -0.03668, 1.11437], 5e-6),
    "note": ([7.78e-05, 0.0016749, -0.0013246], [5.04532, -0.72337, -1.94758], 5e-6),
    "cotta": ([-0.0009005, 0.0058711, 0.0043908], [-0.4911, 2.09508, 1.49714], 8e-4),
}


@pytest.mark.parametrize("name", OFFICIAL_WITH_ADAM)
def test_twenty_steps_with_adam_match_the_official_code(network, name, monkeypatch):
    monkeypatch.setattr(augment, "strong_and_degraded", lambda pixels, _: pixels.flip(2))
    method, state = make(network, name), State.at(network.source_theta)
    rng = np.random.default_rng(0)
    for pixels in tiny.batches(20):
        step = method.step(state, batch_of(network, pixels), rng)
        state = step.state
    move, logits, tolerance = OFFICIAL_WITH_ADAM[name]
    assert learned(state, network)[[0, 20, 70]].tolist() == pytest.approx(move, abs=tolerance)
    assert method.answer(step)[[0, 30, 63], [0, 4, 9]].tolist() == pytest.approx(logits, abs=1e-3)


@pytest.mark.parametrize("name", ["rotta", "note", "cotta", "eata"])
def test_a_central_method_is_refused_behind_a_device_with_the_reason(name):
    with pytest.raises(EdgettaError, match=f"{name},central") as refusal:
        MethodChoice(name=name)
    assert CENTRAL_ONLY[name] in str(refusal.value)


@pytest.mark.parametrize("name", ["rmemsafe", "gated-sam"])
@pytest.mark.parametrize("gate_is_shut", [True, False])
def test_proposition_1_the_source_counts_only_while_the_gate_is_open(network, name, gate_is_shut):
    batch = batch_of(network, tiny.batches(1)[0])
    if gate_is_shut:
        batch = replace(batch, source_logits=torch.zeros_like(batch.source_logits))
    method, state = make(network, name), State.at(network.source_theta + 0.1)
    first = method.step(state, batch, np.random.default_rng(0))
    network.source_theta = network.source_theta * -3
    second = method.step(state, batch, np.random.default_rng(0))
    assert torch.allclose(first.gradient, second.gradient, atol=1e-5) == gate_is_shut
    assert torch.allclose(first.state.theta, second.state.theta, atol=1e-6) == gate_is_shut


@pytest.mark.parametrize("name", ["sar", "gated-sam"])
def test_the_probe_is_used_and_never_kept(network, name, monkeypatch):
    method, state = make(network, name), State.at(network.source_theta.clone())
    batch, seen = batch_of(network, tiny.batches(1)[0]), []
    call = type(network).__call__

    def spy(self, pixels, theta):
        seen.append(theta.detach().clone())
        return call(self, pixels, theta)

    monkeypatch.setattr(type(network), "__call__", spy)
    step = method.step(state, batch, np.random.default_rng(0))
    assert (seen[1] - state.theta).norm() == pytest.approx(
        {"sar": 0.05, "gated-sam": 0.02}[name], rel=1e-3
    )
    # From θ along the probe's gradient, with nothing of ε left over.
    assert torch.cosine_similarity(state.theta - step.state.theta, step.gradient, dim=0) > 0.999
    monkeypatch.undo()

    def fail_at_the_probe(_, inputs):
        if not torch.equal(layer.weight, state.theta[:16]):
            raise MemoryError

    before, layer = everything(network, state), network._batch_norms[0]
    layer.register_forward_pre_hook(fail_at_the_probe)
    with pytest.raises(MemoryError):
        method.step(state, batch, np.random.default_rng(0))
    assert torch.equal(everything(network, state), before)


def test_sar_takes_no_step_on_an_empty_selection(network):
    state = State(torch.zeros_like(network.source_theta), torch.ones_like(network.source_theta))
    assert run(make(network, "sar"), 1, state) is state


def test_sar_asks_for_a_reset_when_its_ema_entropy_is_low(network):
    method, batch = make(network, "sar"), batch_of(network, tiny.batches(1)[0])
    for ema, collapses in ((0.0, True), (0.15, False)):  # the floor for 10 classes is 0.067
        state = replace(State.at(network.source_theta), ema_loss=ema)
        assert bool(method.step(state, batch, np.random.default_rng(0)).collapse) == collapses


def test_a_periodic_reset_clears_everything(network, monkeypatch):
    monkeypatch.setattr(Periodic, "period_steps", 3)
    method = make(network, "roid", reset="periodic")
    assert not torch.equal(run(method, 2).theta, network.source_theta)
    state = run(method, 3)
    assert torch.equal(state.theta, network.source_theta)
    assert state.mean_answer is None
    assert not state.momentum.any()


@pytest.mark.parametrize(("fall", "layers_kept"), [(-0.1, 4), (0.001, 2), (0.02, 1), (0.1, 0)])
def test_asr_resets_deeper_the_more_the_answers_narrow(network, fall, layers_kept):
    method, batch = make(network, "tent", reset="asr"), batch_of(network, tiny.batches(1)[0])
    state = run(method, 1)
    state = replace(state, theta=network.source_theta + 0.01)
    mean = network(batch.pixels, state.theta).logits.mean(0, keepdim=True)
    memory = replace(state.asr, usual_spread=cross_entropy(mean, mean).item() + fall)
    after = method.step(replace(state, asr=memory), batch, np.random.default_rng(0)).state
    moved = (after.theta != network.source_theta).view(2, 4, 16).any(2).any(0)
    assert moved.tolist() == [layer < layers_kept for layer in range(4)]


def test_a_teacher_pulls_the_student_to_its_answers(network):
    batch = batch_of(network, tiny.batches(1)[0])
    teacher = 10 * batch.source_logits.roll(1, 1)

    def disagreement(batch):
        state, rng = State.at(network.source_theta), np.random.default_rng(0)
        for _ in range(15):
            state = make(network).step(state, batch, rng).state
        return cross_entropy(teacher, network(batch.pixels, state.theta).logits).mean()

    assert disagreement(replace(batch, teacher_logits=teacher)) < 0.9 * disagreement(batch)
