"""Rejoining a layer that the compiler cut into row slices to fit the convolution buffer.

An emulator has no such buffer, and one large convolution is faster than several small ones.
"""

from collections.abc import Sequence
from dataclasses import replace

from dlatool.formats.loadable import Address
from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import PER_ELEMENT, Conv, ConverterRecord, Cube, Sdp, SdpStage

_IDENTITY = ConverterRecord(scale=1, shift=0, enabled=0, offset=0)

_Pair = tuple[Operation, Operation]


def join_row_slices(operations: Sequence[Operation], atom_bytes: int) -> list[Operation]:
    joined: list[Operation] = []
    for operation in operations:
        joined.append(operation)
        if len(joined) >= 4 and (whole := _join_slices(joined[-4:], atom_bytes)):
            joined[-4:] = whole
    return joined


def _join_slices(four: list[Operation], atom_bytes: int) -> _Pair | None:
    upper_conv, upper_sdp, lower_conv, lower_sdp = (operation.record for operation in four)
    if not (
        isinstance(upper_conv, Conv)
        and isinstance(lower_conv, Conv)
        and isinstance(upper_sdp, Sdp)
        and isinstance(lower_sdp, Sdp)
        and (four[1].parent, four[3].parent) == (four[0].index, four[2].index)
        and len({operation.task_id for operation in four}) == 1
    ):
        return None
    cubes = _Cubes(four[0], atom_bytes)
    rows = upper_conv.destination.shape[1]
    conv = _join_convs(cubes, upper_conv, lower_conv)
    if (
        conv is None
        or not _streams(upper_conv, upper_sdp)
        or not _streams(lower_conv, lower_sdp)
        or not _continues(cubes, upper_sdp, lower_sdp, rows)
    ):
        return None
    height = conv.destination.shape[1]
    sdp = replace(
        upper_sdp,
        source=_with_height(upper_sdp.source, height),
        destination=_with_height(upper_sdp.destination, height),
    )
    if not _safe_at_once(cubes, conv, sdp):
        return None
    return replace(four[0], record=conv), replace(four[1], record=sdp)


class _Cubes:
    """Comparisons of cubes by where they really are."""

    def __init__(self, operation: Operation, atom_bytes: int) -> None:
        self._addresses = operation.addresses
        self._atom_bytes = atom_bytes

    def start(self, cube: Cube) -> Address:
        return self._addresses.resolve(cube.address, cube.offset)

    def rows_between(self, upper: Cube, lower: Cube) -> int | None:
        first = self.start(upper)
        second = self.start(lower)
        if first.memory_id != second.memory_id or _grid(upper) != _grid(lower):
            return None
        rows, rest = divmod(second.offset - first.offset, upper.line_stride or 1)
        return rows if rows >= 0 and not rest else None

    def surfaces(self, cube: Cube, dtype: str) -> int:
        element_bytes = 1 if dtype == "int8" else 2
        return -(-cube.shape[0] * element_bytes // self._atom_bytes)

    def overlap(self, one: Cube, other: Cube, dtype: str) -> bool:
        first = self.start(one)
        second = self.start(other)
        return (
            first.memory_id == second.memory_id
            and first.offset < second.offset + self._extent(other, dtype)
            and second.offset < first.offset + self._extent(one, dtype)
        )

    def _extent(self, cube: Cube, dtype: str) -> int:
        last_surface = (self.surfaces(cube, dtype) - 1) * cube.surface_stride
        return last_surface + cube.shape[1] * cube.line_stride


def _join_convs(cubes: _Cubes, upper: Conv, lower: Conv) -> Conv | None:
    first_row = cubes.rows_between(upper.source, lower.source)
    rows = upper.destination.shape[1]
    next_row = rows * upper.stride[0] - upper.padding[0]
    rows_read = next_row - upper.stride[0] + (upper.kernel[1] - 1) * upper.dilation[0] + 1
    if (
        upper.winograd
        or first_row != next_row
        or lower.padding != (0, upper.padding[1])
        or not rows_read <= upper.source.shape[1] <= next_row + lower.source.shape[1]
        or cubes.start(upper.weights) != cubes.start(lower.weights)
        or _arithmetic(upper, like=upper) != _arithmetic(lower, like=upper)
    ):
        return None
    return replace(
        upper,
        source=_with_height(upper.source, next_row + lower.source.shape[1]),
        destination=_with_height(upper.destination, rows + lower.destination.shape[1]),
    )


def _arithmetic(conv: Conv, like: Conv) -> Conv:
    """The record with all that may differ between slices taken from another."""
    converter = conv.input_converter
    # The compiler enables an identity converter in the first slice alone.
    is_idle = not converter.enabled or (
        replace(converter, enabled=0) == _IDENTITY and not conv.means
    )
    return replace(
        conv,
        source=like.source,
        destination=like.destination,
        weights=like.weights,
        padding=like.padding,
        input_converter=_IDENTITY if is_idle and conv.signed_samples else converter,
    )


def _streams(conv: Conv, sdp: Sdp) -> bool:
    same_shape = conv.destination.shape == sdp.source.shape == sdp.destination.shape
    return same_shape and sdp.source.streamed and not sdp.destination.streamed


def _continues(cubes: _Cubes, upper: Sdp, lower: Sdp, rows: int) -> bool:
    stages = ((upper.x1, lower.x1), (upper.x2, lower.x2), (upper.y, lower.y))
    moved = replace(
        lower,
        source=upper.source,
        destination=upper.destination,
        x1=upper.x1,
        x2=upper.x2,
        y=upper.y,
    )
    return (
        moved == upper
        and cubes.rows_between(upper.destination, lower.destination) == rows
        and all(_stage_continues(cubes, above, below, rows) for above, below in stages)
    )


def _stage_continues(
    cubes: _Cubes, upper: SdpStage | None, lower: SdpStage | None, rows: int
) -> bool:
    if upper is None or lower is None:
        return upper is lower
    if replace(lower, operands=upper.operands) != upper:
        return False
    if not upper.reads_memory:
        return True
    wanted = rows if upper.scope == PER_ELEMENT else 0
    return cubes.rows_between(upper.operands, lower.operands) == wanted


def _safe_at_once(cubes: _Cubes, conv: Conv, sdp: Sdp) -> bool:
    """Whether the taller cubes are sound, and no slice writes what a later one reads."""
    read = [conv.source]
    for stage in (sdp.x1, sdp.x2, sdp.y):
        if stage and stage.reads_memory and stage.scope == PER_ELEMENT:
            read.append(replace(stage.operands, shape=sdp.source.shape))
    if any(cubes.overlap(cube, sdp.destination, sdp.dtype) for cube in read):
        return False
    return all(
        cubes.surfaces(cube, sdp.dtype) == 1
        or cube.shape[1] * cube.line_stride <= cube.surface_stride
        for cube in (*read, sdp.destination)
    )


def _grid(cube: Cube) -> tuple[int, ...]:
    return (cube.shape[0], cube.shape[2], cube.line_stride, cube.surface_stride)


def _with_height(cube: Cube, height: int) -> Cube:
    return replace(cube, shape=(cube.shape[0], height, cube.shape[2]))
