"""Chooses a convolution's kernel and tiles, and lays its weights out for them."""

import math
from typing import NamedTuple

import numpy as np

from dlatool.nvdla.graph import Convolution
from dlatool.runtime.stages.gpu.calls import (
    Arguments,
    Call,
    call_with_threads,
    number_macros,
    shape_macros,
    specialise,
)
from dlatool.runtime.stages.gpu.step_code import steps_code
from dlatool.runtime.stages.gpu.storage import pitch_of
from dlatool.tensors.placement import Array
from dlatool.units import round_up

_SLICE_BYTES = 64


class Tiling(NamedTuple):
    """Says how a convolution's matrix product is divided among blocks and warps.

    Rows are pixels and columns are kernels. The fields are macros of kernels/convolution.cu.
    """

    tile_rows: int
    tile_columns: int
    warp_rows: int
    warp_columns: int
    stages: int
    blocks_at_once: int

    @property
    def threads(self) -> int:
        return 32 * (self.tile_rows // self.warp_rows) * (self.tile_columns // self.warp_columns)


def convolution_call(layer: Convolution) -> Call:
    """Specialise a kernel for a convolution: on tensor cores, if its types and sums allow."""
    macros = shape_macros(layer.output, layer.source)
    macros |= number_macros("", "WINDOW_HEIGHT WINDOW_WIDTH", layer.weights.shape[1:3])
    macros |= number_macros(
        "", "STRIDE_Y STRIDE_X DILATION_Y DILATION_X", layer.stride + layer.dilation
    )
    macros |= number_macros("PADDING_", "TOP LEFT", layer.padding)
    padding = np.full(16, layer.padding_value, layer.source.dtype)
    if _suits_tensor_cores(layer):
        return _tensor_core_call(layer, macros, padding)
    return _wide_call(layer, macros, padding)


def _wide_call(layer: Convolution, macros: dict[str, int | str], padding: Array) -> Call:
    arguments = Arguments([layer.source, layer.weights.transpose(1, 2, 3, 0), padding])
    macros["WEIGHT_TYPE"] = layer.weights.dtype.name
    macros["SUM_TYPE"] = "int64" if layer.sum_bounds else "float64"
    steps = steps_code(layer.steps, layer.sum_bounds, arguments)
    threads = math.prod(layer.output.shape[1:]) * pitch_of(layer.output)
    return call_with_threads("wide_convolution", macros, arguments, threads, steps)


def _tensor_core_call(layer: Convolution, macros: dict[str, int | str], padding: Array) -> Call:
    tiling = choose_tiling(layer)
    arguments = Arguments([layer.source, _tile_weights(layer, tiling), padding])
    macros |= {name.upper(): value for name, value in tiling._asdict().items()}
    overhangs = any(
        reach > size for reach, size in zip(layer.reach, layer.source.shape[1:], strict=True)
    )
    macros["SUM_TYPE"] = "int32" if layer.sum_bounds else "float32"
    macros["READS_PADDING"] = int(overhangs or any(layer.padding))
    macros["PADS_WITH_ZERO"] = int(layer.padding_value == 0)
    steps = steps_code(layer.steps, layer.sum_bounds, arguments)
    name, source = specialise("convolution", macros, arguments, steps)
    pixels = math.prod(layer.output.shape[1:])
    column_tiles = -(-len(layer.weights) // tiling.tile_columns)
    return Call(name, source, arguments, pixels, tiling.tile_rows, tiling.threads, column_tiles)


def choose_tiling(layer: Convolution) -> Tiling:
    """Choose tiles by the number of kernels.

    The larger two were the fastest of those tried on ResNet-50's layers, on an H200.
    """
    kernels = len(layer.weights)
    if kernels <= 32:
        columns = 16 if kernels <= 16 else 32
        return Tiling(128, columns, 32, columns, 3, 4)
    if kernels <= 64:
        return Tiling(64, 64, 32, 64, 4, 8)
    return Tiling(64, 128, 32, 64, 4, 4)


def _suits_tensor_cores(layer: Convolution) -> bool:
    if layer.sum_bounds is None:
        return layer.weights.dtype == np.float16
    return layer.weights.dtype == np.int8 and max(map(abs, layer.sum_bounds)) < 1 << 31


def _tile_weights(layer: Convolution, tiling: Tiling) -> Array:
    """Order the weights by tile, slice, column and byte, as each slice lies in shared memory."""
    kernels, rows, columns, channels = layer.weights.shape
    padded_shape = (round_up(kernels, tiling.tile_columns), rows, columns, pitch_of(layer.source))
    padded = np.zeros(padded_shape, layer.weights.dtype)
    padded[:kernels, ..., :channels] = layer.weights
    matrix = padded.reshape(len(padded), -1).view(np.uint8)
    missing_bytes = -matrix.shape[1] % _SLICE_BYTES
    if missing_bytes:
        matrix = np.pad(matrix, [(0, 0), (0, missing_bytes)])

    # Of each 8 columns, thread t of 4 gets columns 2t and 2t + 1. Make those its adjacent channels.
    by_thread = np.arange(len(matrix)).reshape(-1, 4, tiling.warp_columns // 8, 2)
    order = by_thread.swapaxes(1, 2).ravel()
    slices = matrix.shape[1] // _SLICE_BYTES
    chunks = matrix[order].view("V16").reshape(-1, tiling.tile_columns, slices, 4)

    tiled = np.empty_like(chunks.swapaxes(1, 2), order="C")
    # This matches the kernel's `swizzled`, which repeats every 8 columns.
    for column, chunk in np.ndindex(8, 4):
        swizzled = chunk ^ (column // 2)
        tiled[:, :, column::8, swizzled] = chunks[:, column::8, :, chunk].swapaxes(1, 2)
    return tiled.view(np.uint8)
