"""Following data through the loadable's memory, to learn which layer feeds which.

Operations only name addresses. A read may be one earlier write, a slice of one, several side by
side, or any bytes at all; each gets the cheapest layer that is exact.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dlatool.errors import UnavailableError
from dlatool.formats.binary import FormatError
from dlatool.formats.loadable import Memory
from dlatool.nvdla.graph import Assemble, Layer, Pack, Piece, Unpack
from dlatool.nvdla.steps import LayerValue
from dlatool.tensors.placement import Array, Placement, atoms, load, store


@dataclass(frozen=True, slots=True)
class _Write:
    placement: Placement
    value: LayerValue
    constant: Array | None  # the data itself, where it does not depend on an input


class MemoryTracker:
    """Records the writes to one memory, and turns each read into layers, through `emit`."""

    def __init__(self, memory: Memory, emit: Callable[[Layer], LayerValue]) -> None:
        self._memory = memory
        self._emit = emit
        self._writes: list[_Write] = []
        self._unpacked: dict[tuple[LayerValue, Placement], LayerValue] = {}

    def write(self, placement: Placement, value: LayerValue, constant: Array | None = None) -> None:
        self._check(placement)
        self._writes.append(_Write(placement, value, constant))

    def is_written(self, placement: Placement) -> bool:
        self._check(placement)
        return bool(self._visible_writes(placement)[0])

    def read(self, placement: Placement) -> LayerValue:
        self._check(placement)
        writes, covered = self._visible_writes(placement)
        if covered and len(writes) == 1:
            (write,) = writes
            if write.placement == placement:
                return write.value
            if write.placement == Placement.flat(write.placement.offset, write.value.elements):
                return self._unpack(write.value, placement.moved(-write.placement.offset))
        pieces = _pieces(placement, writes) if covered else None
        if pieces is not None:
            return self._emit(Assemble(_assemble(placement, pieces), pieces))
        start, end = _window(placement, writes)
        initial = None if covered else self._initial_bytes(start, end)
        background = initial if initial is not None and initial.any() else None
        parts = tuple((write.value, write.placement.moved(-start)) for write in writes)
        packed = self._emit(Pack(LayerValue.of((end - start, 1, 1), "uint8"), background, parts))
        return self._unpack(packed, placement.moved(-start))

    def read_if_constant(self, placement: Placement) -> Array | None:
        """The data as 1 x H x W x C, or None if it depends on what the network computes."""
        self._check(placement)
        writes, _ = self._visible_writes(placement)
        start, end = _window(placement, writes)
        if any(write.constant is None for write in writes):
            return None
        data = self._initial_bytes(start, end)[np.newaxis]
        for write in writes:
            assert write.constant is not None
            store(data, write.placement.moved(-start), write.constant)
        return load(data, placement.moved(-start))

    def read_constant(self, placement: Placement, what: str) -> Array:
        data = self.read_if_constant(placement)
        if data is None:
            raise UnavailableError(f"{what} that the network itself computes are not emulated")
        return data.reshape(-1)

    def _check(self, placement: Placement) -> None:
        if min(placement.shape) < 1:
            raise FormatError("damaged: a block of data is empty")
        if placement.end > self._memory.size:
            raise FormatError(
                f"damaged: a block of data reaches byte {placement.end:,} of memory "
                f"{self._memory.id}, "
                f"which has {self._memory.size:,}"
            )
        if placement.overlaps_itself:
            raise FormatError("damaged: the strides make a block of data overlap itself")

    def _unpack(self, packed: LayerValue, placement: Placement) -> LayerValue:
        if placement == Placement.flat(0, packed.elements):
            return packed
        if (packed, placement) not in self._unpacked:
            layer = Unpack(LayerValue.of(placement.shape, placement.dtype), packed, placement)
            self._unpacked[packed, placement] = self._emit(layer)
        return self._unpacked[packed, placement]

    def _initial_bytes(self, start: int, end: int) -> Array:
        data = np.zeros(end - start, np.uint8)
        for offset, blob in self._memory.contents:
            low = max(start, offset)
            high = min(end, offset + len(blob.data))
            if low < high:
                part = blob.data[low - offset : high - offset]
                data[low - start : high - start] = np.frombuffer(part, np.uint8)
        return data

    def _visible_writes(self, placement: Placement) -> tuple[list[_Write], bool]:
        """The writes that a read would see, oldest first, and whether they cover all of it."""
        visible: list[_Write] = []
        unseen: Array | None = None
        remaining = placement.atom_bytes * math.prod(count for count, _ in placement.axes)
        start = placement.offset
        end = placement.end
        for write in reversed(self._writes):
            if write.placement.offset >= end or write.placement.end <= start:
                continue
            if unseen is None:
                if write.placement == placement:
                    return [write], True
                unseen = np.zeros(self._memory.size, np.bool_)
                atoms(unseen, placement)[...] = True
            shown = atoms(unseen, write.placement)
            if count := int(np.count_nonzero(shown)):
                visible.append(write)
                shown[...] = False
                remaining -= count
            if not remaining:
                break
        return visible[::-1], not remaining


def _window(placement: Placement, writes: list[_Write]) -> tuple[int, int]:
    placements = [placement, *(write.placement for write in writes)]
    start = min(block.offset for block in placements)
    end = max(block.end for block in placements)
    return start, end


def _assemble(placement: Placement, pieces: tuple[Piece, ...]) -> LayerValue:
    known = [piece.source.bounds for piece in pieces if piece.source.bounds]
    if not known:
        return LayerValue.of(placement.shape, placement.dtype)
    lows, highs = zip(*known, strict=True)
    bounds = (min(0, *lows), max(0, *highs))
    return LayerValue(placement.shape, placement.dtype, bounds)


def _pieces(read: Placement, writes: list[_Write]) -> tuple[Piece, ...] | None:
    """The read as disjoint boxes of the writes, if they all share its grid of atoms."""
    if any(_grid(write.placement) != _grid(read) for write in writes):
        return None
    pieces = []
    atoms_found = 0
    for write in writes:
        origin = _origin_on_grid(read, write.placement)
        if origin is None:
            return None
        piece = _overlap(read, write, origin)
        if min(piece.shape) < 1:
            return None
        pieces.append(piece)
        atoms_found += -(-piece.shape[0] // read.lanes) * piece.shape[1] * piece.shape[2]
    return tuple(pieces) if atoms_found == math.prod(count for count, _ in read.axes) else None


def _grid(placement: Placement) -> tuple[object, ...]:
    strides = [stride for _, stride in placement.axes]
    return (placement.dtype, placement.lanes, placement.lane_stride, *strides)


def _origin_on_grid(read: Placement, write: Placement) -> tuple[int, ...] | None:
    """The group, line and pixel of the read at which the write starts, if there is just one."""
    origins = list(_origins(write.offset - read.offset, read.axes, write.axes))
    return origins[0] if len(origins) == 1 else None


def _origins(
    distance: int, read: tuple[tuple[int, int], ...], write: tuple[tuple[int, int], ...]
) -> Iterator[tuple[int, ...]]:
    """Each way to split a distance over the axes that leaves the two blocks overlapping."""
    if not read:
        if distance == 0:
            yield ()
        return
    read_count, stride = read[0]
    write_count, _ = write[0]
    candidates = [0]
    if stride:
        candidates = [distance // stride, distance // stride + 1]
    for steps in candidates:
        if -write_count < steps < read_count:
            for rest in _origins(distance - steps * stride, read[1:], write[1:]):
                yield (steps, *rest)


def _overlap(read: Placement, write: _Write, origin: tuple[int, ...]) -> Piece:
    start = np.array([origin[0] * read.lanes, origin[1], origin[2]])
    low = np.maximum(start, 0)
    high = np.minimum(start + write.placement.shape, read.shape)
    return Piece(
        source=write.value,
        source_origin=tuple((low - start).tolist()),
        origin=tuple(low.tolist()),
        shape=tuple((high - low).tolist()),
    )
