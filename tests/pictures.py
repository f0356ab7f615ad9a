"""What NumPy and matplotlib say a preview should be, worked out one pixel at a time."""

import io
import math

import numpy as np
from matplotlib import colormaps
from PIL import Image

import gpuprof

NAN, PLUS_INFINITY, MINUS_INFINITY = (255, 0, 255), (255, 60, 0), (0, 229, 255)


def look(array, **options):
    return gpuprof.show(array, display=False, **options)


def opened(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA"))


def where(image, colour):
    return np.argwhere((image[..., :3] == colour).all(-1)).tolist()


def pixel_of(block, reduce):
    for odd in (np.nan, np.inf, -np.inf):
        if np.isin(odd, block) or (math.isnan(odd) and np.isnan(block).any()):
            return odd
    return getattr(np, reduce)(block)


def picture_of(values, step=1, reduce="mean", cmap="viridis", scale=None):
    finite = values[np.isfinite(values)]
    low, high = scale or (finite.min(), finite.max())
    rows, columns = (range(0, length, step) for length in values.shape)
    blocks = [[values[y : y + step, x : x + step] for x in columns] for y in rows]
    pixels = np.array([[pixel_of(block, reduce) for block in row] for row in blocks], float)
    image = colormaps[cmap]((pixels - low) / (float(high) - low))[..., :3] * 255
    image[np.isnan(pixels)] = NAN
    image[pixels == np.inf], image[pixels == -np.inf] = PLUS_INFINITY, MINUS_INFINITY
    return image


def assert_same_picture(image, expected):
    """A mean that is rounded differently may land on the next of 256 colours."""
    assert image.dtype == np.uint8
    assert image.shape == expected.shape
    difference = np.abs(image.astype(float) - expected)
    assert difference.max() <= 4
    assert (difference > 0.51).mean() < 0.1 or difference.size < 300
