"""Finds the scale of each integer tensor. No loadable stores any, so they come from the user."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import FileError, UsageError, about
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.formats import calibration, detect
from dlatool.formats.binary import FormatError
from dlatool.tensors.names import find_name, plain_name, unknown_name_error
from dlatool.tensors.ports import Ports

# Wide enough for any real network. Hex digits that were cut short land far outside.
_MIN_SCALE = 1e-30
_MAX_SCALE = 1e30
_BOTH_ENDS_HINT = (
    "Give the calibration.json that ONNX Runtime wrote with it, or calibrate with "
    "extra_options={'symmetric': True}."
)


def is_usable(scale: float) -> bool:
    """Tell whether a number could be the scale of a real tensor."""
    return _MIN_SCALE <= scale <= _MAX_SCALE


class ScaleArgument(NamedTuple):
    """Holds one --scale [NAME=]VALUE argument."""

    name: str | None
    value: float

    @classmethod
    def parse(cls, text: str) -> "ScaleArgument":
        name, equals, number = text.rpartition("=")
        with contextlib.suppress(ValueError):
            if is_usable(float(number)):
                return cls(name if equals else None, float(number))
        raise UsageError(
            f"'{number}' is not a positive number",
            "Write it as --scale 0.0078 or --scale NAME=0.0078.",
        )


def resolve_scales(
    ports: Ports, calib: str | None, scales: Sequence[ScaleArgument]
) -> dict[str, float]:
    """Return the scales by tensor name. A --scale wins over the calibration file."""
    explicit: dict[str, float] = {}
    for scale in scales:
        if scale.name is None:
            name = _lone_integer_tensor(ports)
        else:
            name = _find_integer_tensor(scale.name, ports)
        if explicit.setdefault(name, scale.value) != scale.value:
            raise UsageError(f"--scale gives '{name}' two values", "Remove one of the values.")
    if calib is None:
        return explicit

    tensors = (*ports.inputs, *ports.outputs)
    needed = [
        tensor.name for tensor in tensors if tensor.is_integer and tensor.name not in explicit
    ]
    if not needed:
        messages.warn("--calib has no effect: no integer input or output needs a scale")
    found = scales_in_file(calib, needed, "Calibrate again, or give that tensor a --scale.")
    missing = [name for name in needed if name not in found]
    if missing:
        messages.warn(f"{calib} has no scale for {messages.quoted(missing)}")
    return found | explicit


def parse_cache(path: str, data: bytes) -> dict[str, float]:
    """Parse the bytes of a calibration cache into scales by tensor name."""
    kind = detect.identify(data)
    if kind not in (detect.TEXT, detect.UNKNOWN):
        raise detect.wrong_kind(path, kind, "a calibration cache")
    with about(path):
        return calibration.parse_calibration(decode_text(data))


def read_cache(path: str) -> dict[str, float]:
    """Read a calibration cache, or ONNX Runtime's table of ranges, as scales by tensor name."""
    data = read_bytes(path, calibration.MAX_FILE_BYTES)
    scales = parse_cache(path, data)
    if calibration.is_range_table(decode_text(data)):
        return _with_negative_sides(path, scales)
    return scales


def _with_negative_sides(path: str, scales: dict[str, float]) -> dict[str, float]:
    """Complete ONNX Runtime's table of highest values from the JSON beside it, which has both."""
    json_path = os.path.splitext(path)[0] + ".json"
    with contextlib.suppress(FileError, FormatError):
        ends = calibration.parse_ends(
            decode_text(read_bytes(json_path, calibration.MAX_FILE_BYTES))
        )
        if calibration.is_table_of(scales, ends):
            messages.note(
                f"{path} has only each tensor's highest value; reading the lowest from {json_path}"
            )
            return {name: calibration.scale_spanning(*ends[name]) for name in scales}
    negative = [name for name, scale in scales.items() if scale < 0]
    if negative:
        raise FileError(
            f"{path}: the range of '{negative[0]}' is negative, so this table has each tensor's "
            "highest value, and not its largest magnitude",
            _BOTH_ENDS_HINT,
        )
    messages.warn(
        f"{path} may have only each tensor's highest value, which would clip larger negative "
        f"ones. {_BOTH_ENDS_HINT}"
    )
    return scales


def scales_in_file(path: str, names: Sequence[str], hint: str) -> dict[str, float]:
    """Read the scales of those of the named tensors that a calibration file has."""
    return scales_among(path, read_cache(path), names, hint)


def scales_among(
    path: str, entries: dict[str, float], names: Sequence[str], hint: str
) -> dict[str, float]:
    """Pick the named tensors' scales from a file's entries. `hint` is for an unusable one."""
    table = {plain_name(name): scale for name, scale in entries.items()} | entries
    scales = {name: table[name] for name in names if name in table}
    for name, scale in scales.items():
        if not is_usable(scale):
            raise FileError(f"{path}: the scale of '{name}' {_describe_flaw(scale)}", hint)
    return scales


def _describe_flaw(scale: float) -> str:
    if scale == 0:
        return "is 0: the tensor was zero on every calibration sample"
    if scale > _MAX_SCALE:
        return f"is {scale:g}: the tensor overflowed, or held infinity, on a calibration sample"
    if math.isnan(scale):
        return "is not a number: the entry has an offset, or the tensor held NaN"
    if scale < 0:
        return f"is {scale:g}, and must be positive"
    return f"is {scale:g}, which is too small to be real: its line may be cut short"


def _find_integer_tensor(typed_name: str, ports: Ports) -> str:
    tensors = {tensor.name: tensor for tensor in (*ports.inputs, *ports.outputs)}
    name = find_name(typed_name, list(tensors))
    if name is None:
        raise unknown_name_error(typed_name, "tensor", list(tensors))
    if not tensors[name].is_integer:
        raise UsageError(
            f"'{name}' is {tensors[name].dtype}, and takes no scale", "Remove that --scale."
        )
    return name


def _lone_integer_tensor(ports: Ports) -> str:
    """Name the tensor for a bare --scale: the integer input, or else the integer output."""
    for tensors in ports:
        names = [tensor.name for tensor in tensors if tensor.is_integer]
        if len(names) == 1:
            return names[0]
        if names:
            raise UsageError(
                f"--scale could mean any of {messages.quoted(names)}", "Write --scale NAME=VALUE."
            )
    raise UsageError("the model has no integer tensor to scale", "Remove --scale.")
