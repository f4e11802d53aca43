"""What a stage reads and writes."""

from dataclasses import dataclass
from typing import NamedTuple

from dlatool.tensors.placement import Placement

DENSE = "dense"


@dataclass(frozen=True, slots=True)
class Tensor:
    """An input or output: a model's, which is NCHW, or a kernel's DENSE array of any shape."""

    name: str
    shape: tuple[int, ...]
    dtype: str | None
    size_bytes: int
    strides: tuple[int, ...] = ()
    layout: str | None = DENSE  # None if dlatool cannot decode it; raw bytes still pass through
    placement: Placement | None = None  # None if there is nothing to pack
    padded: "Tensor | None" = None  # the DLA's own, where an emulator takes a tighter buffer

    @property
    def batch(self) -> int:
        return 1 if self.layout == DENSE else self.shape[0]

    @property
    def is_image(self) -> bool:
        return self.layout == "dla_hwc4"

    @property
    def is_integer(self) -> bool:
        return self.dtype is not None and "int" in self.dtype


class Ports(NamedTuple):
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
