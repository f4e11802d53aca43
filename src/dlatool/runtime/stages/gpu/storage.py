"""Decides how values lie in device memory, and which of them can share it."""

import numpy as np

from dlatool.nvdla.graph import LayerGraph
from dlatool.nvdla.steps import LayerValue
from dlatool.units import round_up

ALIGNMENT = 256


def pitch_of(value: LayerValue) -> int:
    """Count a pixel's channels with their padding to 4, 8 or a multiple of 16 bytes."""
    channels = value.shape[0]
    size = np.dtype(value.dtype).itemsize
    if value.dtype == "uint8" and value.shape[1:] == (1, 1):
        return channels  # a device buffer, which is copied as it is
    piece = next((piece for piece in (4, 8) if channels * size <= piece), 16)
    return round_up(channels * size, piece) // size


def bytes_of(value: LayerValue) -> int:
    """Return the bytes that one sample of a value takes."""
    return pitch_of(value) * value.shape[1] * value.shape[2] * np.dtype(value.dtype).itemsize


def plan_scratch(graph: LayerGraph) -> tuple[dict[LayerValue, int], int]:
    """Return each intermediate value's offset, and the total, in bytes for one sample.

    For a batch, both are multiplied by its size.
    """
    offsets: dict[LayerValue, int] = {}
    live: dict[LayerValue, tuple[int, int]] = {}
    results = set(graph.results)
    total = 0
    for layer, dead_values in zip(graph.layers, graph.last_uses(), strict=True):
        if layer.output not in results:
            size = round_up(bytes_of(layer.output), ALIGNMENT)
            offset = _first_gap(size, sorted(live.values()))
            offsets[layer.output] = offset
            live[layer.output] = (offset, offset + size)
            total = max(total, offset + size)
        for value in dead_values:
            live.pop(value, None)
    return offsets, total


def _first_gap(size: int, used_ranges: list[tuple[int, int]]) -> int:
    offset = 0
    for start, end in used_ranges:
        if offset + size <= start:
            break
        offset = end
    return offset
