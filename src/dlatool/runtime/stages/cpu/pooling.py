"""Pools with the hardware's own rounding."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from dlatool.nvdla.graph import Pooling
from dlatool.runtime.stages.cpu.arithmetic import round_to_half, shift_right
from dlatool.runtime.stages.cpu.arrays import pad
from dlatool.tensors.placement import Array


def pool(layer: Pooling, source: Array) -> Array:
    is_float = layer.source.bounds is None
    if is_float:
        dtype = "float32"
    elif layer.method == "average":
        dtype = "int32"
    else:
        dtype = source.dtype.name
    data = pad(source, layer.padding, layer.reach, layer.padding_value, dtype)
    if layer.method != "average":
        result = _reduce_windows(layer, data, np.maximum if layer.method == "max" else np.minimum)
    elif is_float:
        result = _reduce_windows(layer, data, lambda total, term: _to_fp17(total + term))
        for count in reversed(layer.window):
            result = _to_fp17(result * _to_fp17(np.array([1 / count], np.float32)))
        round_to_half(result, ties_away=False)
    else:
        # The hardware rounds twice, so the result is not always the true mean's.
        result = _reduce_windows(layer, data, np.add).astype(np.float64)
        for count in reversed(layer.window):
            result *= 65536 // count
            shift_right(result, 16)
    return result.astype(layer.output.dtype, copy=False)


def _reduce_windows(layer: Pooling, data: Array, combine: Callable[[Array, Array], Array]) -> Array:
    """Combine along each row of a window, and then its rows."""
    _, height, width = layer.output.shape
    rows, columns = layer.window
    stride_y, stride_x = layer.stride
    lines = reduce(combine, (data[:, :, x::stride_x][:, :, :width] for x in range(columns)))
    return reduce(combine, (lines[:, y::stride_y][:, :height] for y in range(rows)))


def _to_fp17(x: Array) -> Array:
    """Round float32 to the 11 significant bits that PDP works in."""
    mantissa, exponent = np.frexp(x)
    rounded: Array = np.ldexp(np.rint(mantissa * 2048), exponent - 11)
    return rounded
