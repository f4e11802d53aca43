"""Does the part of a model's own preprocessing that is applied while an input is packed."""

from typing import NamedTuple

import numpy as np

from dlatool.tensors.placement import Array

NCHW = "nchw"
NHWC = "nhwc"


class InputFormat(NamedTuple):
    """Says how the original model's input becomes the input of its DLA part."""

    layout: str  # the original's; the DLA part's is NCHW
    dtype: str  # the original's
    mean: tuple[float, ...]  # subtracted from each channel
    std: tuple[float, ...]  # which is then divided by this

    def original_shape(self, nchw: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the original's input, which has no padding channel."""
        batch, _, height, width = nchw
        channels = len(self.mean)
        if self.layout == NHWC:
            return batch, height, width, channels
        return batch, channels, height, width

    def apply(self, samples: Array) -> Array:
        """Turn the original's samples into the DLA part's, as float32."""
        if self.layout == NHWC:
            samples = samples.transpose(0, 3, 1, 2)
        mean, std = np.array([self.mean, self.std], np.float32).reshape(2, -1, 1, 1)
        with np.errstate(over="ignore"):
            values: Array = np.subtract(samples, mean, dtype=np.float32)
            values /= std
        return values
