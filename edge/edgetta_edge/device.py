"""The device's logic, with no thread or socket of its own: a frame in, an answer out.

It is given a worker for slow jobs and a port for messages, and looks at both between frames.
"""

from concurrent.futures import Executor

import numpy as np

from edgetta_edge.adaptation.controller import Controller
from edgetta_edge.adaptation.membership import Membership
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.link.interface import Port
from edgetta_edge.precision import choose_runtime
from edgetta_edge.results import Answer, Diagnostics, Summary
from edgetta_edge.settings import Settings
from edgetta_edge.strategies.base import Seen, Setup
from edgetta_edge.strategies.default import DeviceStrategy
from edgetta_shared.arrays import Floats
from edgetta_shared.cli.plugins import load_strategy
from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import AnswerModel
from edgetta_shared.protocol.messages import Report, Serving
from edgetta_shared.signals.entropy import entropy, softmax, uncertainty
from edgetta_shared.signals.recovery import HORIZON_FRAMES
from edgetta_shared.state.checkpoints import Checkpoint


class Device:
    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        port: Port,
        worker: Executor,
        checkpoint: Checkpoint | None = None,
        decision_log: DecisionLog | None = None,
    ) -> None:
        manifest = bundle.manifest
        if settings.share == "statistics" and not bundle.layout.batch_layers:
            raise EdgettaError(
                f"{manifest.name} has no BatchNorm layers, so it has no statistics to share"
            )
        if settings.flip_average and not manifest.mirror:
            raise EdgettaError(
                "the flip average needs a bundle whose classes survive mirroring (prepare --mirror)"
            )
        self._bundle, self._settings, self._port = bundle, settings, port
        self._decision_log = decision_log or DecisionLog()
        self.runtime, self._worker = choose_runtime(bundle, settings), worker
        self._setup = Setup(bundle, settings, self.runtime, AnswerModel(bundle, self.runtime))
        self.membership = Membership(port, self._decision_log, checkpoint or Checkpoint())
        self._controllers: dict[str, Controller] = {}
        self.swap = self.controller("").swap
        """That of the camera which gave the last frame."""
        self._ema_entropy = 0.0

    def controller(self, camera: str) -> Controller:
        """Each camera has its own condition and phase. They share all else."""
        if camera not in self._controllers:
            module = self._settings.strategy
            kind = load_strategy(module, "DeviceStrategy") if module else DeviceStrategy
            self._controllers[camera] = Controller(
                kind(self._setup), self.membership, self._worker, self._decision_log
            )
        return self._controllers[camera]

    def predict(self, frame: Frame, camera: str = "") -> Answer:
        settings, counts = self._settings, self._decision_log.counts
        controller = self.controller(camera)
        swap = self.swap = controller.swap
        self.membership.take_news()
        controller.collect_job()
        logits = self._logits(swap.model, frame)
        if logits is None and swap.entry:
            self.membership.raise_alarm("an answer is not finite")
            logits = self._logits(swap.source, frame)
        if logits is None:
            raise FrameError("the source model's answer to this frame is not finite")

        probabilities, serving = softmax(logits), swap.serving
        index, nats = int(logits.argmax()), float(entropy(probabilities))
        shown, shadow = probabilities, None
        if settings.shadow:
            frozen = self._logits(swap.source, frame) if swap.entry else None
            shown = probabilities if frozen is None else softmax(frozen)
            index, shadow, serving = int(shown.argmax()), index, "source"
            counts["would_change"] += shadow != index

        answer = Answer(
            frame=counts["frames"],
            class_index=index,
            label=self._bundle.manifest.classes[index],
            confidence=float(shown[index]),
            entropy=nats if shown is probabilities else float(entropy(shown)),
            version=self.membership.versions.version,
            serving=serving,
            shadow_class_index=shadow,
        )
        counts["frames"] += 1
        horizon = min(counts["frames"], HORIZON_FRAMES)
        self._ema_entropy += (answer.entropy - self._ema_entropy) / horizon
        if settings.adapt and controller.repeat_filter.passes(frame.pixels):
            seen = Seen(frame.pixels, logits, by_source=swap.entry is None)
            controller.observe(frame, seen, nats)
        if settings.adapt:
            controller.start_job()
        return answer

    def report(self) -> Report:
        """The link's thread calls this."""
        frames, version = self._decision_log.counts["frames"], self.membership.versions.version
        decisions = tuple(self._decision_log.unreported())
        return Report(frames, version, self._serving(), self._ema_entropy, decisions)

    def summary(self) -> Summary:
        counts, traffic = self._decision_log.counts, self._port.traffic
        return Summary(
            frames=counts["frames"],
            uploaded_frames=traffic.uploaded_frames,
            bytes_up=traffic.bytes_up,
            bytes_down=traffic.bytes_down,
            updates_applied=counts["cloud"],
            local_updates=counts["local"],
            shifts=counts["shift"],
            resets=counts["reset"],
            version=self.membership.versions.version,
            would_change=counts["would_change"],
            precision="int8" if self.runtime.int8 else "fp32",
        )

    def diagnostics(self) -> Diagnostics:
        change, gate, traffic = 0.0, None, self._port.traffic
        if entry := self.swap.entry:
            change = float(np.linalg.norm(entry.adaptation.theta - self._bundle.source_theta))
            gate = entry.adaptation.gate
        return Diagnostics(
            change, gate, traffic.bytes_up, traffic.bytes_down, self._ema_entropy, self._serving()
        )

    def _serving(self) -> Serving:
        return "source" if self._settings.shadow else self.swap.serving

    def _logits(self, model: AnswerModel, frame: Frame) -> Floats | None:
        """None if they are not finite."""
        logits = model.logits(frame.pixels)
        if self._settings.flip_average:
            # RMemSafe's answer: the less sure the model, the more the second view counts.
            share = 0.5 * min(1.0, 2.5 * uncertainty(softmax(logits)))
            logits = (1 - share) * logits + share * model.logits(frame.pixels[:, ::-1])
        return logits if np.isfinite(logits).all() else None
