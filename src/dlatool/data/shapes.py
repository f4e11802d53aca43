"""Decides how an array's axes map to a tensor's."""

from dataclasses import dataclass
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import without_unit_axes
from dlatool.units import format_shape

# For each rank, what an array's axes can mean, in order of preference.
_AXES_BY_RANK = {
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
    """Reports an array or an image that does not fit its tensor's shape."""


class SampleSpec(NamedTuple):
    """Describes the tensor that a data set's samples are for."""

    name: str
    shape: tuple[int, ...]  # NCHW, unless it is plain
    channels: tuple[int, ...]  # the accepted counts, with the tensor's own first
    is_plain: bool = False  # its first axis counts samples, and the others may mean anything

    @property
    def is_nchw(self) -> bool:
        return not self.is_plain or (len(self.shape) == 4 and self.shape[1] in _PICTURE_CHANNELS)

    def as_picture(self, label: str) -> tuple["SampleSpec", bool]:
        """Describe the tensor as NCHW pictures, and tell whether its channels really come last."""
        subject = f"{label}: '{self.name}' is {format_shape(self.shape)}"
        hint = "Give this input a .npy array instead."
        if self.is_plain and len(self.shape) == 4 and {self.shape[1], self.shape[3]} <= {3, 4}:
            raise ShapeError(f"{subject}, so its channels could be first or last", hint)
        if self.is_nchw:
            return self, False
        sample = without_unit_axes(self.shape[1:])
        if len(sample) == 2:
            sample = (1, *sample)
        if len(sample) != 3 or not {sample[0], sample[2]} & set(_PICTURE_CHANNELS):
            raise ShapeError(f"{subject}, unlike any image", hint)
        has_channels_last = sample[0] not in _PICTURE_CHANNELS
        if has_channels_last:
            sample = (sample[2], *sample[:2])
        return SampleSpec(self.name, (self.shape[0], *sample), sample[:1]), has_channels_last


@dataclass(frozen=True, slots=True)
class AxisMapping:
    """Says what each axis of an array means, and rearranges the array to NCHW."""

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


class _PlainMapping(AxisMapping):
    """Maps an array to a plain tensor's samples, whose elements stay in their order."""

    def to_nchw(self, array: Array) -> Array:
        return array.reshape(-1, *self.shape[1:])


def choose_mapping(
    shape: tuple[int, ...], spec: SampleSpec, layout: str | None, label: str
) -> AxisMapping:
    """Decide what an array's axes mean. Refuse a shape that fits in no way, or in two."""
    must_transpose = spec.is_nchw and layout == "nhwc"
    plain = _plain_mapping(shape, spec)
    if plain and not must_transpose:
        return plain
    if not spec.is_nchw:
        raise ShapeError(
            f"{label} has the shape {format_shape(shape)}, "
            f"but a sample of '{spec.name}' is {format_shape(spec.shape[1:])}",
            "Save the array in that shape, or stack such samples. Arrays are never reshaped.",
        )
    possible = _nchw_mappings(shape, spec)
    mappings = _allowed_by(layout, possible)
    if not mappings:
        if possible:
            hint = f"Remove --layout {layout}: the array fits in the other layout."
        else:
            hint = _mismatch_hint(shape, spec)
        raise ShapeError(
            f"{label} has the shape {format_shape(shape)}, "
            f"but '{spec.name}' is {format_shape(spec.shape)} (NCHW)",
            hint,
        )
    chosen = mappings[0]
    if layout is None:
        _check_one_layout(mappings, shape, label)
    if chosen.axes in _CHANNELS_LAST and layout != "nhwc":
        messages.note(f"{label} is {chosen.axes.upper()}; transposing it")
    elif len(shape) < 4:
        messages.note(f"reading {label} ({format_shape(shape)}) as {format_shape(chosen.shape)}")
    return chosen


def choose_frame_mapping(
    shape: tuple[int, ...], spec: SampleSpec, layout: str | None, label: str
) -> AxisMapping:
    """Decide what the axes of an array of frames mean. They may be any size, grey or colour."""
    spec, _ = spec.as_picture(label)
    mappings = _allowed_by(layout, _frame_mappings(shape, spec))
    if not mappings:
        raise ShapeError(
            f"{label} has the shape {format_shape(shape)}, so it cannot hold frames",
            "Save the frames as NHWC or NCHW, with 1, 3 or 4 channels, and check --layout.",
        )
    mappings = [mapping for mapping in mappings if _fits(mapping, spec)] or mappings
    if layout is None:
        _check_one_layout(mappings, shape, label)
    count, _, height, width = mappings[0].shape
    frames = messages.counted(count, "frame")
    messages.note(f"reading {label} as {frames}, {width} wide and {height} high")
    return mappings[0]


def count_samples(shape: tuple[int, ...], spec: SampleSpec, are_frames: bool) -> int:
    """Count the samples in an array of this shape. Return 0 if it does not fit."""
    plain = _plain_mapping(shape, spec)
    if plain:
        return plain.shape[0]
    mappings = _nchw_mappings(shape, spec) if spec.is_nchw else []
    if are_frames and len(shape) > 2:
        mappings += _frame_mappings(shape, spec)
    return mappings[0].shape[0] if mappings else 0


def _plain_mapping(shape: tuple[int, ...], spec: SampleSpec) -> AxisMapping | None:
    if not spec.is_plain:
        return None
    sample = spec.shape[1:]
    if shape and without_unit_axes(shape[1:]) == without_unit_axes(sample):
        return _PlainMapping("n", (shape[0], *sample))
    if without_unit_axes(shape) == without_unit_axes(sample):
        return _PlainMapping("", (1, *sample))
    return None


def _all_mappings(shape: tuple[int, ...]) -> list[AxisMapping]:
    return [_map_as(axes, shape) for axes in _AXES_BY_RANK.get(len(shape), ())]


def _nchw_mappings(shape: tuple[int, ...], spec: SampleSpec) -> list[AxisMapping]:
    return [mapping for mapping in _all_mappings(shape) if _fits(mapping, spec)]


def _frame_mappings(shape: tuple[int, ...], spec: SampleSpec) -> list[AxisMapping]:
    excluded = {"", "c", "n", "nc"}
    if spec.channels[-1] == 1:
        # For a grey network, three planes are three frames.
        excluded.add("chw")
    return [
        mapping
        for mapping in _all_mappings(shape)
        if mapping.axes not in excluded and mapping.channels in _PICTURE_CHANNELS
    ]


def _allowed_by(layout: str | None, mappings: list[AxisMapping]) -> list[AxisMapping]:
    excluded = {"nchw": _CHANNELS_LAST, "nhwc": _CHANNELS_FIRST}.get(layout or "", ())
    return [mapping for mapping in mappings if mapping.axes not in excluded]


def _check_one_layout(mappings: list[AxisMapping], shape: tuple[int, ...], label: str) -> None:
    first, *others = mappings
    if any(other.axes in _CHANNELS_LAST and not _are_equivalent(first, other) for other in others):
        raise UsageError(
            f"{label} is {format_shape(shape)}, so its channels could be first or last",
            "Add --layout nchw if they are first, or --layout nhwc if they are last.",
        )


def _map_as(axes: str, shape: tuple[int, ...]) -> AxisMapping:
    lengths = dict(zip(axes, shape, strict=True))
    return AxisMapping(axes, tuple(lengths.get(axis, 1) for axis in "nchw"))


def _fits(mapping: AxisMapping, spec: SampleSpec) -> bool:
    # A stack of planes is a run of samples only where a sample cannot be several planes.
    channels = spec.shape[1:2] if mapping.axes in ("n", "nhw") else spec.channels
    return mapping.shape[1] in channels and mapping.shape[2:] == spec.shape[2:]


def _are_equivalent(one: AxisMapping, other: AxisMapping) -> bool:
    """Tell whether both put the elements in the same order."""
    return one.shape == other.shape and (one.shape[1] == 1 or one.shape[2:] == (1, 1))


def _mismatch_hint(shape: tuple[int, ...], spec: SampleSpec) -> str:
    height, width = spec.shape[2:]
    for mapping in _all_mappings(shape):
        if 3 in spec.channels and mapping.shape[1:] == (1, height, width):
            return "The array is grey, but the network takes colour. Repeat it in three channels."
        if height != width and mapping.shape[2:] == (width, height):
            return "The array's height and width seem to be swapped. Transpose it when saving."
    return (
        f"Save the array as {format_shape(spec.shape)}, or with more samples on the first axis. "
        "Arrays are never reshaped, but --resize, --crop or --letterbox can scale uint8 frames."
    )
