"""Drops the DLA's padding from inputs, which the host would otherwise have to write and upload.

An RGB image in chw32 is nine parts padding, and the emulator only unpacks it again.
"""

import math
from dataclasses import replace

import numpy as np

from dlatool.nvdla.graph import Layer, LayerGraph, Unpack, sources_of
from dlatool.nvdla.steps import LayerValue
from dlatool.tensors.placement import Placement
from dlatool.tensors.ports import Tensor

_MIN_SHRINK_FACTOR = 2


def with_dense_inputs(graph: LayerGraph) -> LayerGraph:
    """Return the graph with plain planes in place of each input that is mostly padding."""
    inputs = list(graph.inputs)
    values = list(graph.input_values)
    replacements: dict[Layer, Layer] = {}
    for index, (tensor, value) in enumerate(zip(graph.inputs, graph.input_values, strict=True)):
        dense = _without_padding(tensor)
        if dense is None or value in graph.results or graph.input_values.count(value) > 1:
            continue
        moves = dict(zip(_placements(tensor), _placements(dense), strict=True))
        readers = [layer for layer in graph.layers if value in sources_of(layer)]
        unpackers = [
            layer for layer in readers if isinstance(layer, Unpack) and layer.placement in moves
        ]
        # A layer that reads the buffer in any other way may well read its padding.
        if len(unpackers) != len(readers):
            continue
        inputs[index] = dense
        values[index] = LayerValue.of((dense.size_bytes, 1, 1), "uint8")
        for unpack in unpackers:
            replacements[unpack] = Unpack(unpack.output, values[index], moves[unpack.placement])
    layers = tuple(replacements.get(layer, layer) for layer in graph.layers)
    return replace(graph, inputs=tuple(inputs), input_values=tuple(values), layers=layers)


def _without_padding(tensor: Tensor) -> Tensor | None:
    if tensor.placement is None:
        return None
    shape = tensor.placement.shape
    dtype = tensor.placement.dtype
    line = shape[2] * np.dtype(dtype).itemsize
    size = math.prod(tensor.shape) * np.dtype(dtype).itemsize
    if _MIN_SHRINK_FACTOR * size > tensor.size_bytes:
        return None
    planes = Placement.grouped(0, shape, dtype, 1, line, shape[1] * line)
    return replace(tensor, size_bytes=size, placement=planes, padded=tensor)


def _placements(tensor: Tensor) -> list[Placement]:
    """Return the placement of each sample in a batch."""
    assert tensor.placement is not None
    step = tensor.size_bytes // tensor.batch
    return [tensor.placement.moved(item * step) for item in range(tensor.batch)]
