"""What a device gives back: answers, and the totals of a run."""

from dataclasses import dataclass

from edgetta_shared.protocol.messages import Serving


@dataclass(frozen=True)
class Answer:
    frame: int
    """How many frames were answered before this one."""
    class_index: int
    label: str
    confidence: float
    entropy: float
    """In nats. It is no measure of accuracy."""
    version: int
    """The newest snapshot accepted, or 0 for none."""
    serving: Serving
    """Who answered: the frozen model, the device's own adaptation, or a snapshot."""
    shadow_class_index: int | None = None
    """In shadow mode, what adaptation would have answered."""


@dataclass
class Traffic:
    """What has crossed the adaptation stream, in gRPC messages."""

    uploaded_frames: int = 0
    uploads_taken: int = 0
    """The uploads that the learner has taken in."""
    bytes_up: int = 0
    bytes_down: int = 0


@dataclass(frozen=True)
class Diagnostics:
    parameter_change: float = 0.0
    """‖θ - θ0‖ of the model that is answering."""
    gate: float | None = None
    """The gate R at the step that learned that model."""
    bytes_up: int = 0
    bytes_down: int = 0
    ema_entropy: float = 0.0
    serving: Serving = "source"


@dataclass(frozen=True)
class Summary:
    frames: int
    uploaded_frames: int
    bytes_up: int
    bytes_down: int
    updates_applied: int
    """Snapshots that went on to answer frames."""
    local_updates: int
    shifts: int
    resets: int
    version: int
    would_change: int
    """In shadow mode, the answers that adaptation would have changed."""
    precision: str
