"""The default strategy's numbers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    # What is remembered, and when it is reviewed
    pool_frames: int = 128
    """The size of the random sample that stands for the whole condition."""
    pool_bytes: int = 32 * 2**20
    """Large frames make that sample smaller, down to a quarter."""
    horizon_frames: int = 512
    """Frames that are older than about this fade out of the sample."""
    first_review_frames: int = 16
    longest_rest_frames: int = 2048
    """Reviews thin out as a condition ages, down to one in this many frames."""

    # Is there a shift?
    shift_ratio: float = 4.0
    """How many times as far from the references as chance would explain."""
    shift_ratio_without_references: float = 10.0
    """Higher, since the source's own statistics come from augmented images of every class."""
    independent_frames: int = 48
    """A camera's frames resemble each other, so no sample counts as more than this many."""
    most_disparity: float = 0.38
    """Above this, the finest detail differs so much that the frames have no one condition."""

    # Has the condition changed?
    newest_frames: int = 8
    change_ratio: float = 6.0
    """How many times as far the newest frames are from the earlier as chance would explain."""
    longest_unwatched_frames: int = 256
    """The newest frames are compared this often, even if their pixel measures show nothing."""

    # What is the class mix?
    least_cover: float = 0.8
    """References are used if this share of the frames are of classes that have them."""
    probe_depth: float = 0.75
    """The first probe moves the layers less and less, and none beyond this share of them."""
    scatter: float = 0.25
    """The share of the answers that a probe changes which may land on any one class by mistake."""
    flattening: float = 12.0
    """How strongly a probe's mistakes flatten the class shares, where the source is sure."""
    most_power: float = 3.0
    """The second probe's guess is the first one's shares, raised to at most this power."""
    most_lead: float = 0.97

    # Is it worth it?
    least_change: float = 0.1
    """New statistics serve only if they change this share of the answers."""

    # What may the server learn from?
    quota_factor: float = 1.5
    """A class may have this many times its share of the frames that are offered for upload."""
    quota_slack: int = 8

    # Without references, the frames must show the classes evenly
    many_classes: int = 100
    """With fewer, a sample can show each class's share. With more, only the logits' spread can."""
    unmatched_probe_depth: float = 0.5
    most_concentration: float = 0.03
    """How much likelier two frames may be to share a class than under an even mix."""
    most_concentration_left: float = 0.2
    """Or this share of the source's: where a probe removes the rest, the shift had caused it."""
    confirming_frames: int = 64
    """Statistics from an even sample of this size still serve when a few classes come to lead."""
    least_variety: float = 0.68
    least_breadth: float = 0.93
    least_breadth_if_guessing: float = 0.875
    """A source that still works has more to lose than one that guesses."""
    unmatched_weights: tuple[float, float] = (0.95, 0.65)
    """How far the first and the last layer move. Deep ones depend most on the classes in view."""

    # Without BatchNorm there is nothing to probe, so the source's own answers decide
    uncertainty_ratio: float = 1.4
    """How many times as uncertain as on clean images the source must be."""
    typical_uncertainty: float = 0.15
    """Of an ImageNet model on clean images, for a bundle that was made without any."""
    least_variety_unprobed: float = 0.45
