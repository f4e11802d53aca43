"""Convolves by matrix products, and applies per-element steps while the sums are in cache."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dlatool.nvdla.graph import Convolution
from dlatool.runtime.stages.cpu.arithmetic import BLOCK_ELEMENTS, Arithmetic, Values, blocks
from dlatool.runtime.stages.cpu.arrays import allocate, pad
from dlatool.tensors.placement import Array

_EXACT_IN_FLOAT32 = 1 << 24
# BLAS repacks the weights for every product, which fewer pixels than this would not repay.
_MIN_PIXELS = 400
_PATCH_ELEMENTS = 1 << 18
_MAX_PATCH_ELEMENTS = 1 << 23


class Convolver:
    """Computes one convolution layer, in the cheapest float type that is exact for it."""

    def __init__(self, layer: Convolution) -> None:
        self._layer = layer
        # BLAS may add in any order, and the bounds hold for every partial sum.
        is_exact = layer.sum_bounds and max(map(abs, layer.sum_bounds)) <= _EXACT_IN_FLOAT32
        self._dtype = "float32" if is_exact else "float64"
        self._matrix = layer.weights.reshape(len(layer.weights), -1).astype(self._dtype).T
        self._arithmetic = Arithmetic(layer.steps, layer.sum_bounds, layer.output)
        depth, kernels = self._matrix.shape
        pixels = max(_MIN_PIXELS, min(_PATCH_ELEMENTS // depth, BLOCK_ELEMENTS // kernels))
        self._rows_at_once = min(pixels, _MAX_PATCH_ELEMENTS // depth) // layer.output.shape[2]

    def __call__(self, values: Values, samples: int) -> Array:
        layer = self._layer
        kernels, height, width = layer.output.shape
        patches = self._patches(values[layer.source])
        output = allocate(layer.output, samples)
        rows_in_cache = BLOCK_ELEMENTS // (width * kernels)
        for block in blocks(samples, height, self._rows_at_once):
            part = np.ascontiguousarray(patches[block], self._dtype)
            sums = part.reshape(-1, len(self._matrix)) @ self._matrix
            sums = sums.reshape(*part.shape[:3], kernels)
            for sample_range, rows in blocks(len(sums), sums.shape[1], rows_in_cache):
                within = (_shift(sample_range, block[0].start), _shift(rows, block[1].start))
                self._arithmetic.run(sums[sample_range, rows], values, within, output)
        return output

    def _patches(self, source: Array) -> Array:
        """View the input by sample, output y and x, kernel y and x, and channel."""
        layer = self._layer
        _, height, width = layer.output.shape
        _, rows, columns, channels = layer.weights.shape
        # An element that many patches share is converted once, before they are gathered.
        dtype = self._dtype if rows * columns > 1 else source.dtype.name
        data = pad(source, layer.padding, layer.reach, layer.padding_value, dtype)
        sample, line, pixel, channel = data.strides
        stride_y, stride_x = layer.stride
        dilation_y, dilation_x = layer.dilation
        return as_strided(
            data,
            (len(data), height, width, rows, columns, channels),
            (
                sample,
                line * stride_y,
                pixel * stride_x,
                line * dilation_y,
                pixel * dilation_x,
                channel,
            ),
            writeable=False,
        )


def _shift(part: slice, distance: int) -> slice:
    return slice(part.start + distance, part.stop + distance)
