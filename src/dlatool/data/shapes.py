"""Deciding how an array's axes map to a tensor's."""

from dataclasses import dataclass
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import without_unit_axes
from dlatool.units import format_shape

# For each number of axes, the readings in order of preference.
_READINGS = {
    0: ("",),
    1: ("c", "n"),
    2: ("nc", "hw"),
    3: ("chw", "hwc", "nhw"),
    4: ("nchw", "nhwc"),
}
_CHANNELS_LAST = ("hwc", "nhwc")
_CHANNELS_FIRST = ("chw", "nchw")
_PICTURE_CHANNELS = (1, 3, 4)

# In place of a --layout, for an array that is NCHW if it fits both ways.
PREFER_NCHW = "prefer nchw"


class ShapeError(FileError):
    """An array does not fit the shape that is wanted."""


class Wanted(NamedTuple):
    """All that a data set needs to know of what will take its samples."""

    name: str
    shape: tuple[int, ...]  # NCHW, unless it is plain
    channels: tuple[int, ...]  # the counts that will do, its own first
    is_plain: bool = False  # its first axis counts samples, and the others may mean anything

    @property
    def is_nchw(self) -> bool:
        return not self.is_plain or (len(self.shape) == 4 and self.shape[1] in _PICTURE_CHANNELS)

    def as_picture(self, label: str) -> tuple["Wanted", bool]:
        """As NCHW, and whether its channels really come last."""
        if self.is_plain and len(self.shape) == 4 and {self.shape[1], self.shape[3]} <= {3, 4}:
            raise ShapeError(
                f"{label}: '{self.name}' is {format_shape(self.shape)}, so its channels could be "
                "first or last",
                "Give it a .npy array.",
            )
        if self.is_nchw:
            return self, False
        sample = without_unit_axes(self.shape[1:])
        sample = (1, *sample) if len(sample) == 2 else sample
        if len(sample) != 3 or not {sample[0], sample[2]} & set(_PICTURE_CHANNELS):
            raise ShapeError(
                f"{label}: '{self.name}' is {format_shape(self.shape)}, unlike any image",
                "Give it a .npy array.",
            )
        is_last = sample[0] not in _PICTURE_CHANNELS
        planes = (sample[2], *sample[:2]) if is_last else sample
        return Wanted(self.name, (self.shape[0], *planes), planes[:1]), is_last


@dataclass(frozen=True, slots=True)
class Reading:
    axes: str  # a letter of "nchw" for each axis of the array
    shape: tuple[int, ...]  # as NCHW

    @property
    def channels(self) -> int:
        return self.shape[1] if self.shape[1:] else 1

    @property
    def has_samples_axis(self) -> bool:
        return self.axes.startswith("n")

    def to_nchw(self, array: Array) -> Array:
        order = [self.axes.index(axis) for axis in "nchw" if axis in self.axes]
        return array.transpose(order).reshape(-1, *self.shape[1:])


class _InOrder(Reading):
    """Of a plain tensor's samples, whose elements stay in their order."""

    def to_nchw(self, array: Array) -> Array:
        return array.reshape(-1, *self.shape[1:])


def choose_reading(
    shape: tuple[int, ...], wanted: Wanted, layout: str | None, label: str
) -> Reading:
    if not (wanted.is_nchw and layout == "nhwc") and (plain := _plain_reading(shape, wanted)):
        return plain
    if not wanted.is_nchw:
        raise ShapeError(
            f"{label} has the shape {format_shape(shape)}, "
            f"but a sample of '{wanted.name}' is {format_shape(wanted.shape[1:])}",
            "Save it so, or with samples along one more axis in front. It is never reshaped.",
        )
    possible = _nchw_readings(shape, wanted)
    readings = _allowed_by(layout, possible)
    if not readings:
        hint = (
            f"Remove --layout {layout}: it fits the other way."
            if possible
            else _hint(shape, wanted)
        )
        raise ShapeError(
            f"{label} has the shape {format_shape(shape)}, "
            f"but '{wanted.name}' is {format_shape(wanted.shape)} (NCHW)",
            hint,
        )
    chosen = readings[0]
    if layout is None:
        _check_one_layout(readings, shape, label)
    if chosen.axes in _CHANNELS_LAST and layout != "nhwc":
        messages.note(f"{label} is {chosen.axes.upper()}; transposing it")
    elif len(shape) < 4:
        messages.note(f"reading {label} ({format_shape(shape)}) as {format_shape(chosen.shape)}")
    return chosen


def choose_frame_reading(
    shape: tuple[int, ...], wanted: Wanted, layout: str | None, label: str
) -> Reading:
    """For pictures of any size, in grey or colour."""
    wanted, _ = wanted.as_picture(label)
    readings = _allowed_by(layout, _frame_readings(shape, wanted))
    if not readings:
        raise ShapeError(
            f"{label} has the shape {format_shape(shape)}, which is not that of frames",
            "Save them as NHWC or NCHW, with 1, 3 or 4 channels, and check --layout.",
        )
    readings = [reading for reading in readings if _fits(reading, wanted)] or readings
    if layout is None:
        _check_one_layout(readings, shape, label)
    count, _, height, width = readings[0].shape
    frames = messages.counted(count, "frame")
    messages.note(f"reading {label} as {frames}, {width} wide and {height} high")
    return readings[0]


def count_samples(shape: tuple[int, ...], wanted: Wanted, are_frames: bool) -> int:
    """How many samples an array of this shape would be, or 0 if it does not fit."""
    if plain := _plain_reading(shape, wanted):
        return plain.shape[0]
    readings = _nchw_readings(shape, wanted) if wanted.is_nchw else []
    if are_frames and len(shape) > 2:
        readings += _frame_readings(shape, wanted)
    return readings[0].shape[0] if readings else 0


def _plain_reading(shape: tuple[int, ...], wanted: Wanted) -> Reading | None:
    if not wanted.is_plain:
        return None
    sample = wanted.shape[1:]
    if shape and without_unit_axes(shape[1:]) == without_unit_axes(sample):
        return _InOrder("n", (shape[0], *sample))
    if without_unit_axes(shape) == without_unit_axes(sample):
        return _InOrder("", (1, *sample))
    return None


def _nchw_readings(shape: tuple[int, ...], wanted: Wanted) -> list[Reading]:
    readings = (_read_as(axes, shape) for axes in _READINGS.get(len(shape), ()))
    return [reading for reading in readings if _fits(reading, wanted)]


def _frame_readings(shape: tuple[int, ...], wanted: Wanted) -> list[Reading]:
    # For a grey network, three planes are three frames.
    skipped = ("", "c", "n", "nc", *["chw"] * (wanted.channels[-1] == 1))
    readings = (
        _read_as(axes, shape) for axes in _READINGS.get(len(shape), ()) if axes not in skipped
    )
    return [reading for reading in readings if reading.channels in _PICTURE_CHANNELS]


def _allowed_by(layout: str | None, readings: list[Reading]) -> list[Reading]:
    excluded = {"nchw": _CHANNELS_LAST, "nhwc": _CHANNELS_FIRST}.get(layout or "", ())
    return [reading for reading in readings if reading.axes not in excluded]


def _check_one_layout(readings: list[Reading], shape: tuple[int, ...], label: str) -> None:
    first, *others = readings
    if any(other.axes in _CHANNELS_LAST and not _same(first, other) for other in others):
        raise UsageError(
            f"{label} is {format_shape(shape)}, so its channels could be first or last",
            "Add --layout nchw if they are first, or --layout nhwc if they are last.",
        )


def _read_as(axes: str, shape: tuple[int, ...]) -> Reading:
    lengths = dict(zip(axes, shape, strict=True))
    return Reading(axes, tuple(lengths.get(axis, 1) for axis in "nchw"))


def _fits(reading: Reading, wanted: Wanted) -> bool:
    # A stack of planes is a run of samples only where a sample cannot be several planes.
    channels = wanted.shape[1:2] if reading.axes in ("n", "nhw") else wanted.channels
    return reading.shape[1] in channels and reading.shape[2:] == wanted.shape[2:]


def _same(one: Reading, other: Reading) -> bool:
    """Whether two readings differ in axes of length one alone."""
    return one.shape == other.shape and (one.shape[1] == 1 or one.shape[2:] == (1, 1))


def _hint(shape: tuple[int, ...], wanted: Wanted) -> str:
    height, width = wanted.shape[2:]
    for axes in _READINGS.get(len(shape), ()):
        if 3 in wanted.channels and _read_as(axes, shape).shape[1:] == (1, height, width):
            return "It is grey, and the network takes colour. Repeat it in three channels."
        if height != width and _read_as(axes, shape).shape[2:] == (width, height):
            return "Its height and width seem to be swapped. Transpose it when saving."
    return (
        f"Save it as {format_shape(wanted.shape)}, or with more samples on the first axis. "
        "It is never reshaped; uint8 frames can be scaled with --resize, --crop or --letterbox."
    )
