"""Computes each kind of layer. This is the definition that other backends must match."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dlatool.nvdla import graph
from dlatool.runtime.stages.cpu.arithmetic import BLOCK_ELEMENTS, Arithmetic, Values, blocks
from dlatool.runtime.stages.cpu.arrays import allocate
from dlatool.runtime.stages.cpu.convolution import Convolver
from dlatool.runtime.stages.cpu.pooling import pool
from dlatool.tensors.placement import Array, Shape, atoms, load, store

# Computes a layer's output from the values so far and the number of samples.
LayerFunction = Callable[[Values, int], Array]


def prepare(layer: graph.Layer) -> LayerFunction:
    """Return the function that computes a layer, with its weights and steps made ready."""
    match layer:
        case graph.Convolution():
            return Convolver(layer)
        case graph.Pointwise():
            arithmetic = Arithmetic(layer.steps, layer.source_bounds, layer.output)
            return partial(_pointwise, layer, arithmetic)
        case graph.Pooling():
            return lambda values, _: pool(layer, values[layer.source])
        case graph.SquareSum():
            return lambda values, _: _square_sum(layer, values[layer.source])
        case graph.Softmax():
            return lambda values, _: _softmax(values[layer.source])
        case graph.DepthToSpace():
            return lambda values, _: _depth_to_space(layer, values[layer.source])
        case graph.Assemble():
            return partial(_assemble, layer)
        case graph.Pack():
            return partial(_pack, layer)
        case graph.Unpack():
            return lambda values, _: load(as_rows(values[layer.source]), layer.placement)


def as_rows(packed: Array) -> Array:
    """Flatten a value of bytes to one contiguous row for each sample."""
    return np.ascontiguousarray(packed).reshape(len(packed), -1)


def _pointwise(
    layer: graph.Pointwise, arithmetic: Arithmetic, values: Values, samples: int
) -> Array:
    channels, height, width = layer.output.shape
    output = allocate(layer.output, samples)
    for block in blocks(samples, height, BLOCK_ELEMENTS // (width * channels)):
        arithmetic.run(values[layer.source][block], values, block, output)
    return output


def _square_sum(layer: graph.SquareSum, source: Array) -> Array:
    channels = layer.source.shape[0]
    half = layer.window // 2
    squares = np.pad(source.astype(layer.output.dtype) ** 2, [(0, 0)] * 3 + [(half, half)])
    total = allocate(layer.output, len(source), zeroed=True)
    for first in range(layer.window):
        total += squares[..., first : first + channels]
    return total


def _softmax(source: Array) -> Array:
    scores = source.astype(np.float32)
    scores -= scores.max(axis=-1, keepdims=True)
    # Through float64, so that the result does not depend on a maths library's last bit.
    powers = np.exp(scores.astype(np.float64)).astype(np.float32)
    # The runtime adds in order. So does cumsum, where sum would add in pairs.
    shares: Array = powers / np.cumsum(powers, axis=-1)[..., -1:]
    return shares


def _depth_to_space(layer: graph.DepthToSpace, source: Array) -> Array:
    samples, height, width, _ = source.shape
    rows, columns = layer.block
    spread = source.reshape(samples, height, width, rows, columns, -1).transpose(0, 1, 3, 2, 4, 5)
    whole = spread.reshape(samples, height * rows, width * columns, -1)
    return whole[_box((0, 0, 0), layer.output.shape)]


def _assemble(layer: graph.Assemble, values: Values, samples: int) -> Array:
    first = layer.pieces[0]
    if first.shape == layer.output.shape:
        return values[first.source][_box(first.source_origin, first.shape)]
    output = allocate(layer.output, samples, zeroed=True)
    for piece in layer.pieces:
        part = values[piece.source][_box(piece.source_origin, piece.shape)]
        output[_box(piece.origin, piece.shape)] = part
    return output


def _pack(layer: graph.Pack, values: Values, samples: int) -> Array:
    output = allocate(layer.output, samples, zeroed=True)
    rows = as_rows(output)
    if layer.background is not None:
        rows[...] = layer.background
    for value, placement in layer.parts:
        if placement.shape[0] % placement.lanes:
            for row in rows:
                atoms(row, placement)[-1] = 0
        store(rows, placement, values[value])
    return output


def _box(origin: Shape, shape: Shape) -> tuple[slice, ...]:
    """Return the index of a box, given in CHW order, in an NHWC array."""
    channels, rows, columns = (
        slice(start, start + length) for start, length in zip(origin, shape, strict=True)
    )
    return (slice(None), rows, columns, channels)
