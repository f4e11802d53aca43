"""Says where each element of a cube of data lies in a run of bytes.

Every DLA layout is a case of one rule. Channels come in groups of `lanes`, and element (c, y, x)
is at offset + (c // lanes) * surface + y * line + x * pixel + (c % lanes) * lane.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Buffers = NDArray[np.uint8]  # one row of bytes for each sample or inference
Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True, slots=True)
class Placement:
    """Locates a cube of channels, lines and pixels in a buffer. Strides are in bytes."""

    offset: int
    shape: Shape
    dtype: str
    lanes: int
    lane_stride: int
    pixel_stride: int
    line_stride: int
    surface_stride: int

    @classmethod
    def grouped(
        cls, offset: int, shape: Shape, dtype: str, lanes: int, line: int, surface: int
    ) -> "Placement":
        """Place pixels of `lanes` adjacent channels back to back within a line."""
        size = np.dtype(dtype).itemsize
        return cls(offset, shape, dtype, lanes, size, lanes * size, line, surface)

    @classmethod
    def flat(cls, offset: int, count: int, dtype: str = "uint8") -> "Placement":
        """Place `count` elements one after another."""
        return cls.grouped(offset, (count, 1, 1), dtype, count, 0, 0)

    @property
    def groups(self) -> int:
        return -(-self.shape[0] // self.lanes)

    @property
    def atom_bytes(self) -> int:
        """The bytes that one pixel of one group takes, unused lanes included."""
        return (self.lanes - 1) * self.lane_stride + np.dtype(self.dtype).itemsize

    @property
    def end(self) -> int:
        """The offset just past the last byte."""
        last_atom = sum((count - 1) * stride for count, stride in self.axes)
        return self.offset + last_atom + self.atom_bytes

    @property
    def axes(self) -> tuple[tuple[int, int], ...]:
        """The count and stride of groups, lines and pixels."""
        _, height, width = self.shape
        return (
            (self.groups, self.surface_stride),
            (height, self.line_stride),
            (width, self.pixel_stride),
        )

    @property
    def overlaps_itself(self) -> bool:
        spanned = self.atom_bytes
        for count, stride in sorted(self.axes, key=lambda axis: axis[1]):
            if count > 1 and stride < spanned:
                return True
            spanned += (count - 1) * stride
        return False

    def moved(self, distance: int) -> "Placement":
        """Return the same placement, `distance` bytes further on."""
        return replace(self, offset=self.offset + distance)


def load(buffers: Buffers, placement: Placement) -> Array:
    """Read a cube from each row, as NHWC. The result may be a view of `buffers`."""
    lanes = _lanes(buffers, placement)
    merged = lanes.reshape(*lanes.shape[:3], placement.groups * placement.lanes)
    return merged[..., : placement.shape[0]]


def store(buffers: Buffers, placement: Placement, values: Array) -> None:
    """Write NHWC values into each row. Unused lanes and the gaps between lines are left alone."""
    lanes = _lanes(buffers, placement)
    whole, rest = divmod(placement.shape[0], placement.lanes)
    split = whole * placement.lanes
    if whole:
        target = lanes[:, :, :, :whole]
        target[...] = values[..., :split].reshape(*values.shape[:3], whole, placement.lanes)
    if values.strides[3] > values.strides[2]:
        # From planar data, a plane at a time is several times faster than a pixel at a time.
        for lane in range(rest):
            lanes[:, :, :, whole, lane] = values[..., split + lane]
    elif rest:
        lanes[:, :, :, whole, :rest] = values[..., split:]


def atoms(buffer: Array, placement: Placement) -> Array:
    """View every byte that the placement spans in one flat array of bytes."""
    counts, strides = zip(*placement.axes, strict=True)
    shape = (*counts, placement.atom_bytes)
    return np.ndarray(shape, buffer.dtype, buffer, placement.offset, (*strides, 1))


def _lanes(buffers: Buffers, placement: Placement) -> Array:
    """View the buffers by row, y, x, group and lane. NumPy checks that the view fits them."""
    _, height, width = placement.shape
    shape = (len(buffers), height, width, placement.groups, placement.lanes)
    strides = (
        buffers.shape[1],
        placement.line_stride,
        placement.pixel_stride,
        placement.surface_stride,
        placement.lane_stride,
    )
    return np.ndarray(shape, placement.dtype, buffers, placement.offset, strides)
