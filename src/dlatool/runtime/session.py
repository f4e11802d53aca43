"""All that the commands know of a backend."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dlatool.nvdla.graph import Graph
from dlatool.tensors.layouts import Tensor
from dlatool.tensors.placement import Array, Buffers


class LayerTime(NamedTuple):
    name: str
    start_ms: float
    duration_ms: float


class Session(Protocol):
    """A loaded model. One run takes one device buffer for each input, and fills each output's."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    device_name: str
    capacity: int  # how many runs one `execute` can do

    def staging(self, runs: int) -> list[Buffers]:
        """Zeroed memory to pack each input into, of the kind that `write` takes fastest."""

    def write(self, buffers: Sequence[Buffers], runs: int) -> None:
        """Take `runs` rows of bytes for each input. They must not change until after `execute`."""

    def execute(self) -> None:
        """Do the runs that were written, and return when they are complete."""

    def read(self) -> list[Buffers]:
        """A row of bytes for each run of each output, valid until the next `execute`."""

    def read_layers(self) -> dict[str, Array]:
        """Each layer's NCHW output, from an emulator that was asked to keep them."""

    def time_layers(self, dla_megahertz: int) -> list[LayerTime]:
        """Execute once more, timing each layer. The DLA counts cycles, and so needs its clock."""


def plain_staging(inputs: Sequence[Tensor], runs: int) -> list[Buffers]:
    return [np.zeros((runs, tensor.size_bytes), np.uint8) for tensor in inputs]


def layer_times(graph: Graph, moments: Sequence[float]) -> list[LayerTime]:
    """From the seconds at which the first layer began and each ended, by operation."""
    times: list[LayerTime] = []
    for layer, start, end in zip(graph.layers, moments, moments[1:], strict=False):
        name, duration = graph.labels[layer.output], (end - start) * 1000
        if times and times[-1].name == name:
            times[-1] = times[-1]._replace(duration_ms=times[-1].duration_ms + duration)
        else:
            times.append(LayerTime(name, (start - moments[0]) * 1000, duration))
    return times
