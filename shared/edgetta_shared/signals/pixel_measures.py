"""Ten measures of what a frame looks like, whatever is in it: fog, night, noise, blur.

They come from the pixels and not from the model. So they cost the same for every architecture,
and stay comparable while the model changes.
"""

import math

import numpy as np

from edgetta_shared.arrays import Floats, Pixels

MIN_SIDE = 16

_LINES = 16
_GREY_AND_COLOUR = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1]], np.float32)
_LEAST_DIFFERENCE = 0.05


def _scan(pixels: Pixels) -> tuple[Floats, int]:
    """Grey and colour, along evenly spaced rows and then columns of the middle square.

    The lines are interleaved, so a step along all of them at once is a shift by their number.
    """
    side = min(pixels.shape[:2])
    top, left = ((extent - side) // 2 for extent in pixels.shape[:2])
    square, step = pixels[top : top + side, left : left + side], max(1, side // _LINES)
    rows, columns = square[step // 2 :: step], square[:, step // 2 :: step]
    lines = np.empty((3, 2, side, len(rows)), np.float32)
    lines[:, 0], lines[:, 1] = rows.transpose(2, 1, 0), columns.transpose(2, 0, 1)
    return (_GREY_AND_COLOUR @ lines.reshape(3, -1)).reshape(2, 2, -1), len(rows)


def pixel_measures(pixels: Pixels) -> Floats:
    """Ten measures of one frame. Most are ratios, which depend little on the subject."""
    planes, lines = _scan(pixels)
    grey, colour = planes
    ones = np.ones(grey.shape[1], np.float32)

    def means(values: Floats) -> list[float]:
        size = values.shape[1]
        return [total / size for total in (values @ ones[:size]).tolist()]

    def gaps(values: Floats, apart: int) -> Floats:
        return values[:, apart * lines :] - values[:, : -apart * lines]

    def roots(sizes: Floats) -> list[float]:
        return [mean**2 for mean in means(np.sqrt(sizes))]

    slopes = gaps(grey, 1)
    edges, bends = np.abs(slopes), np.abs(gaps(slopes, 1))
    fine_across, fine_down = means(np.abs(gaps(grey, 2)))
    coarse, fine, edge, edge_root, bend, bend_root, colour_edge = (
        math.log((across + down) / 2 + _LEAST_DIFFERENCE)
        for across, down in (
            means(np.abs(gaps(grey, 8))),
            (fine_across, fine_down),
            means(edges),
            roots(edges),
            means(bends),
            roots(bends),
            means(np.abs(gaps(colour, 1))),
        )
    )
    levels = means(planes[:, 0])
    centred = planes[:, 0] - np.array(levels, np.float32)[:, None]
    contrast, colour_contrast = (
        math.log(math.sqrt(variance) + 0.5) for variance in means(centred * centred)
    )
    measures = [
        levels[0] / 128,
        contrast,
        coarse - contrast,  # the slope of the spectrum, in three bands
        fine - coarse,
        bend - fine,
        bend_root - bend,  # sparse differences, as blocks and impulses give
        edge_root - edge,
        colour_edge - edge,
        colour_contrast - contrast,
        # Blur in one direction
        math.log((fine_across + _LEAST_DIFFERENCE) / (fine_down + _LEAST_DIFFERENCE)),
    ]
    return np.array(measures, np.float32)


def disparity(measures: Floats) -> float:
    """How much the finest detail differs from frame to frame.

    The subject has little say in it: under one condition it stays below 0.3.
    """
    return math.sqrt(measures[:, 3:5].var(axis=0).sum())
