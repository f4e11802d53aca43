"""All that the commands know of a backend."""

from collections.abc import Sequence
from typing import Protocol

from dlatool.tensors.layouts import Tensor
from dlatool.tensors.placement import Array, Buffers


class Session(Protocol):
    """A loaded model. One run takes one device buffer for each input, and fills each output's."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    capacity: int  # how many runs one `execute` can do

    def write(self, buffers: Sequence[Buffers], runs: int) -> None:
        """Take `runs` rows of bytes for each input. They must not change until after `execute`."""

    def execute(self) -> None:
        """Do the runs that were written, and return when they are complete."""

    def read(self) -> list[Buffers]:
        """A row of bytes for each run of each output, valid until the next `execute`."""

    def read_layers(self) -> dict[str, Array]:
        """Each layer's NCHW output, from an emulator that was asked to keep them."""
