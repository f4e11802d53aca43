"""Makes and pads the NHWC arrays that hold a graph's values."""

import numpy as np

from dlatool.nvdla.records import Pair
from dlatool.nvdla.steps import LayerValue
from dlatool.tensors.placement import Array


def allocate(value: LayerValue, samples: int, zeroed: bool = False) -> Array:
    channels, height, width = value.shape
    make = np.zeros if zeroed else np.empty
    return make((samples, height, width, channels), value.dtype)


def pad(source: Array, padding: Pair, size: Pair, fill: float, dtype: str) -> Array:
    """Move `source` down and right by `padding`, and then cut or fill it to `size`."""
    top, left = padding
    height, width = size
    inside = source[:, : max(0, height - top), : max(0, width - left)]
    if inside.shape[1:3] == size:
        return inside.astype(dtype, copy=False)
    bottom = top + inside.shape[1]
    right = left + inside.shape[2]
    result = np.empty((len(source), height, width, source.shape[3]), dtype)
    result[:, :top] = result[:, bottom:] = fill
    result[:, :, :left] = result[:, :, right:] = fill
    result[:, top:bottom, left:right] = inside
    return result
