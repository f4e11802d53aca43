"""How values lie in device memory, and which of them can share it."""

import numpy as np

from dlatool.nvdla.graph import LayerGraph
from dlatool.nvdla.steps import LayerValue
from dlatool.units import round_up

ALIGNMENT = 256


def pitch_of(value: LayerValue) -> int:
    """Channels with their padding: whole 16-byte pieces, or 4 or 8 bytes for an image's few."""
    channels, size = value.shape[0], np.dtype(value.dtype).itemsize
    if value.dtype == "uint8" and value.shape[1:] == (1, 1):
        return channels  # a device buffer, which is copied as it is
    piece = next((piece for piece in (4, 8) if channels * size <= piece), 16)
    return round_up(channels * size, piece) // size


def bytes_of(value: LayerValue) -> int:
    """For one sample."""
    return pitch_of(value) * value.shape[1] * value.shape[2] * np.dtype(value.dtype).itemsize


def plan_scratch(graph: LayerGraph) -> tuple[dict[LayerValue, int], int]:
    """Each intermediate value's offset, and the total, in bytes for one sample.

    For a batch both are multiplied by its size. A value takes the first gap that it fits.
    """
    offsets: dict[LayerValue, int] = {}
    live: dict[LayerValue, tuple[int, int]] = {}
    results, total = set(graph.results), 0
    for layer, finished in zip(graph.layers, graph.last_uses(), strict=True):
        if layer.output not in results:
            size, offset = round_up(bytes_of(layer.output), ALIGNMENT), 0
            for start, end in sorted(live.values()):
                if offset + size <= start:
                    break
                offset = end
            offsets[layer.output], live[layer.output] = offset, (offset, offset + size)
            total = max(total, offset + size)
        for value in finished:
            live.pop(value, None)
    return offsets, total
