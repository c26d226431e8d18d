"""Augmented copies of a batch of pixels (0 to 255, channel last)."""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transform

_COLOUR = (
    (transform.adjust_brightness, 0.6, 1.4),
    (transform.adjust_contrast, 0.7, 1.3),
    (transform.adjust_saturation, 0.5, 1.5),
    (transform.adjust_hue, -0.06, 0.06),
    (transform.adjust_gamma, 0.7, 1.3),
)
_LEAST_ZOOMED_AREA = 0.08


def strong(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """ROID's augmentation: colour jitter, a small warp and a flip, drawn once for the batch."""
    images: Tensor = pixels.permute(0, 3, 1, 2) / 255
    height, width = images.shape[2:]
    for index in rng.permutation(len(_COLOUR)):
        adjust, low, high = _COLOUR[index]
        images = adjust(images, rng.uniform(low, high))
    # Wide enough that the warp never reaches the empty corners.
    margin = min(height, width) // 3
    shift = rng.uniform(-1 / 16, 1 / 16, 2) * (width + min(height, width), 2 * height)
    images = transform.affine(
        transform.pad(images, [margin], padding_mode="reflect"),
        angle=rng.uniform(-15, 15),
        translate=shift.round().tolist(),
        scale=rng.uniform(0.9, 1.1),
        shear=[0.0],
        interpolation=InterpolationMode.BILINEAR,
    )
    images = images[..., margin:-margin, margin:-margin]
    if rng.random() < 0.5:
        images = images.flip(3)
    return 255 * images.permute(0, 2, 3, 1)


def strong_and_degraded(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """CoTTA's and RoTTA's augmentation: `strong`, and then a slight blur and faint noise."""
    images: Tensor = strong(pixels, rng).permute(0, 3, 1, 2)
    images = transform.gaussian_blur(images, [5, 5], [rng.uniform(0.001, 0.5)]).permute(0, 2, 3, 1)
    noise = images.new_tensor(rng.standard_normal(images.shape, np.float32))
    return (images + 0.005 * 255 * noise).clamp(0, 255)


def light(pixels: Tensor, rng: np.random.Generator, mirror: bool) -> Tensor:
    """A shift, a gain and, where it keeps the class, a flip for each sample.

    Nothing is resampled, since that would smooth away the noise or the blocks being learned.
    """
    count, height, width, _ = pixels.shape
    margin = min(height, width) // 14
    padded = transform.pad(pixels.permute(0, 3, 1, 2), [margin], padding_mode="reflect")
    views = []
    for image in padded.permute(0, 2, 3, 1):
        top, left = rng.integers(0, 2 * margin + 1, 2)
        view = image[top : top + height, left : left + width]
        views.append(view.flip(1) if mirror and rng.random() < 0.5 else view)
    gains = pixels.new_tensor(rng.uniform(0.7, 1.3, (count, 1, 1, 1)), dtype=torch.float32)
    return (torch.stack(views) * gains).clamp(max=255)


def zoomed(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """A crop of each sample at full size, such as the usual training recipe for photos takes."""
    height, width = pixels.shape[1:3]
    views = []
    for image in pixels.permute(0, 3, 1, 2):
        side = np.sqrt(rng.uniform(_LEAST_ZOOMED_AREA, 1))
        rows, columns = round(side * height), round(side * width)
        top, left = rng.integers((height - rows + 1, width - columns + 1)).tolist()
        views.append(transform.resized_crop(image, top, left, rows, columns, [height, width]))
    return torch.stack(views).permute(0, 2, 3, 1)
