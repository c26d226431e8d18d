"""The scenarios by name, and their options. Commands read this without importing torch."""

from dataclasses import dataclass

from edgetta_shared.cli.options import non_negative, option, whole

SCENARIOS = {
    "yardstick": "one shuffled pass each of gaussian_noise, fog, defocus_blur and pixelate",
    "continual": "one shuffled pass of each of ImageNet-C's 15 corruptions",
    "mixed": "one pass, with another of the 15 corruptions on every frame",
    "label-shift": "the yardstick's corruptions, each class by class",
    "recurring": "the yardstick's corruptions, visited again and again",
    "drift-easy": "each corruption fades into the next, with the frozen model held near 40%",
    "drift-medium": "the same, near 20%",
    "drift-hard": "the same, near 0%",
    "folders": "each --images folder or table as it is, in the order of its rows or its names",
    "safety": "a suite of streams that real cameras give, each beside the frozen model",
    "noisy-source": "the yardstick, with Gaussian noise on the model's weights",
    "permuted-source": "the yardstick, with a model whose classes are shuffled",
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    scenario: str = option(
        "yardstick",
        "; ".join(f"{name}: {text}" for name, text in SCENARIOS.items()).replace("%", "%%"),
        str,
        "NAME",
        choices=SCENARIOS,
    )
    corruptions: tuple[str, ...] | None = option(
        None, "in place of the scenario's own", str, "NAME", nargs="+"
    )
    severity: int = option(5, "from 1 to 5", whole(1, 5))
    frames: int | None = option(None, "in each segment; default: every image once", whole(1))
    shuffle: bool = option(False, "in folders, play the frames in a random order")
    visits: int = option(3, "to each corruption, in recurring", whole(1))
    weight_noise: float = option(0.1, "its size, in noisy-source", non_negative)
    seed: int = option(0, "of the stream and the learner", whole(0))
