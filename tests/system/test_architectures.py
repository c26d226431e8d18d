"""Real pretrained models, through prepare, serve and run."""

import numpy as np
import pytest

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.network import to_numpy
from edgetta_cloud.model.options import ModelOptions
from edgetta_cloud.prepare.prepare import prepare
from edgetta_edge import Client, Settings
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.signals.entropy import relative_error
from edgetta_sim.bench.photos import sample_crops
from support import toy_strategy
from support.rig import learner_of, show_until, wait_for


@pytest.mark.network
@pytest.mark.parametrize(
    "model",
    [
        "timm/resnet50.tv_in1k",
        "timm/mobilenetv3_large_100.ra_in1k",
        "microsoft/resnet-50",
        "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    ],
)
def test_after_an_update_the_device_gives_the_learners_logits(model, serve_here, tmp_path):
    bundle = prepare(ModelOptions(model=model), tmp_path / "bundle")
    assert bundle.manifest.classes[1] == "goldfish"
    engine = Engine.load(bundle, MethodChoice(strategy=toy_strategy.__name__), Hardware())
    address, core = serve_here(engine)
    crops = sample_crops(engine.method.fresh, 224, 224)
    shots, pixels = [(crop, 0) for crop in crops], crops[:4]
    settings = Settings(precision="fp32", upload_fraction=1, strategy=toy_strategy.__name__)
    with Client(server=address, settings=settings) as client:
        controller = client._installed.device.controller("")

        def show_each_crop(is_teaching):
            controller.strategy.is_teaching = is_teaching
            for crop in crops:
                client.predict(crop)
            controller.strategy.is_teaching = False
            return client.connected and controller.phase.uploads

        # The step is the same on every run: it takes each crop once, in order, whatever the timing.
        wait_for(lambda: show_each_crop(is_teaching=False), 200)
        show_each_crop(is_teaching=True)
        show_until(client, shots, lambda answer: answer.serving == "cloud", 200)
        model = controller.swap.model
        on_device = np.array([model.logits(frame) for frame in pixels])

    (snapshot,) = learner_of(core).checkpoint.learned.snapshots
    track, network = learner_of(core).conditions[0], engine.network
    assert track.state.steps == snapshot.version == 1
    on_server = to_numpy(
        network(network.tensor(pixels), track.state.theta, track.statistics).logits
    )
    assert relative_error(on_server, on_device) < 0.01  # snapshots are in half precision
    wire = Wire(bundle)
    sent = wire.decode_snapshot(wire.encode_snapshot(snapshot)).adaptation
    as_sent = network(network.tensor(pixels), network.tensor(sent.theta), sent.statistics).logits
    # Rounding grows with the logits, which reach 150 in one model and 10 in another.
    rounding = relative_error(to_numpy(as_sent), on_device)
    assert rounding < 1e-3
    unlearned = AnswerModel(bundle, Runtime(), statistics=sent.statistics).logits(pixels[0])
    assert relative_error(on_device[:1], unlearned[None]) > 0.02
