"""The scenarios by name, and their options. Commands read this without importing torch."""

from dataclasses import dataclass

SCENARIOS = {
    "yardstick": "one shuffled pass each of gaussian_noise, fog, defocus_blur and pixelate",
    "continual": "one shuffled pass of each of ImageNet-C's 15 corruptions",
    "mixed": "one pass, with another of the 15 corruptions on every frame",
    "label-shift": "the yardstick's corruptions, each class by class",
    "recurring": "the yardstick's corruptions, visited again and again",
    "drift-easy": "each corruption fades into the next, with the frozen model held near 40%",
    "drift-medium": "the same, near 20%",
    "drift-hard": "the same, near 0%",
    "folders": "one shuffled pass of each --images folder, as it is",
    "safety": "a suite of streams that real cameras give, each beside the frozen model",
    "noisy-source": "the yardstick, with Gaussian noise on the model's weights",
    "permuted-source": "the yardstick, with a model whose classes are shuffled",
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    scenario: str
    corruptions: tuple[str, ...] | None = None
    """In place of the scenario's own."""
    severity: int = 5
    frames: int | None = None
    """In each segment. By default, every image once."""
    visits: int = 3
    weight_noise: float = 0.1
    seed: int = 0
