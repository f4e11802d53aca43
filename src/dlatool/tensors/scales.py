"""The scale of each integer tensor. No loadable stores one, so it comes from the user."""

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
from dlatool.tensors.names import find_name, plain_name, unknown_name
from dlatool.tensors.ports import Ports

# Wide enough for any real network. Hex digits that were cut short land far outside.
_SMALLEST, _LARGEST = 1e-30, 1e30
_BOTH_ENDS = (
    "Give the calibration.json that ONNX Runtime wrote with it, or calibrate with "
    "extra_options={'symmetric': True}."
)


def is_usable(scale: float) -> bool:
    return _SMALLEST <= scale <= _LARGEST


class GivenScale(NamedTuple):
    name: str | None
    value: float

    @classmethod
    def parse(cls, text: str) -> "GivenScale":
        name, equals, number = text.rpartition("=")
        with contextlib.suppress(ValueError):
            if is_usable(float(number)):
                return cls(name if equals else None, float(number))
        raise UsageError(
            f"'{number}' is not a positive number",
            "Write it as --scale 0.0078 or --scale NAME=0.0078.",
        )


def resolve_scales(
    ports: Ports, calib: str | None, scales: Sequence[GivenScale]
) -> dict[str, float]:
    """By tensor name. Those that are given win over the file."""
    given: dict[str, float] = {}
    for scale in scales:
        name = _lone_integer_tensor(ports) if scale.name is None else _named(scale.name, ports)
        if given.setdefault(name, scale.value) != scale.value:
            raise UsageError(f"--scale gives '{name}' two values", "Remove one.")
    if calib is None:
        return given
    tensors = (*ports.inputs, *ports.outputs)
    wanted = [each.name for each in tensors if each.is_integer and each.name not in given]
    if not wanted:
        messages.warn("--calib has no effect: no integer input or output is in need of a scale")
    found = scales_in_file(calib, wanted, "Calibrate again, or give that tensor a --scale.")
    if missing := [name for name in wanted if name not in found]:
        messages.warn(f"{calib} has no scale for {messages.quoted(missing)}")
    return found | given


def parse_cache(path: str, data: bytes) -> dict[str, float]:
    kind = detect.identify(data)
    if kind not in (detect.TEXT, detect.UNKNOWN):
        raise detect.wrong_kind(path, kind, "a calibration cache")
    with about(path):
        return calibration.parse_calibration(decode_text(data))


def read_cache(path: str) -> dict[str, float]:
    data = read_bytes(path, calibration.MAX_FILE_BYTES)
    scales = parse_cache(path, data)
    if calibration.is_range_table(decode_text(data)):
        return _with_negative_sides(path, scales)
    return scales


def _with_negative_sides(path: str, scales: dict[str, float]) -> dict[str, float]:
    """ONNX Runtime's table has each tensor's highest value. The JSON beside it has both ends."""
    beside = os.path.splitext(path)[0] + ".json"
    with contextlib.suppress(FileError, FormatError):
        ends = calibration.parse_ends(decode_text(read_bytes(beside, calibration.MAX_FILE_BYTES)))
        if calibration.is_table_of(scales, ends):
            messages.note(f"{path} has only each tensor's highest value; the lowest are {beside}'s")
            return {name: calibration.scale_spanning(*ends[name]) for name in scales}
    if negative := [name for name, scale in scales.items() if scale < 0]:
        raise FileError(
            f"{path}: the range of '{negative[0]}' is negative, so this table has each tensor's "
            "highest value, and not its largest magnitude",
            _BOTH_ENDS,
        )
    messages.warn(
        f"{path} may have only each tensor's highest value, which would clip larger negative "
        f"ones. {_BOTH_ENDS}"
    )
    return scales


def scales_in_file(path: str, wanted: Sequence[str], hint: str) -> dict[str, float]:
    """Of those that it has."""
    return scales_among(path, read_cache(path), wanted, hint)


def scales_among(
    path: str, entries: dict[str, float], wanted: Sequence[str], hint: str
) -> dict[str, float]:
    """`hint` is what the caller's command can do about an entry that is no scale."""
    table = {plain_name(name): scale for name, scale in entries.items()} | entries
    scales = {name: table[name] for name in wanted if name in table}
    for name, scale in scales.items():
        if not is_usable(scale):
            raise FileError(f"{path}: the scale of '{name}' {_flaw_of(scale)}", hint)
    return scales


def _flaw_of(scale: float) -> str:
    if scale == 0:
        return "is 0: the tensor was zero on every calibration sample"
    if scale > _LARGEST:
        return f"is {scale:g}: the tensor overflowed, or held infinity, on a calibration sample"
    if math.isnan(scale):
        return "is not a number: the entry has an offset, or the tensor held NaN"
    if scale < 0:
        return f"is {scale:g}, and must be positive"
    return f"is {scale:g}, which is too small to be real: its line may be cut short"


def _named(given: str, ports: Ports) -> str:
    tensors = {tensor.name: tensor for tensor in (*ports.inputs, *ports.outputs)}
    name = find_name(given, list(tensors))
    if name is None:
        raise unknown_name(given, "tensor", list(tensors))
    if not tensors[name].is_integer:
        raise UsageError(
            f"'{name}' is {tensors[name].dtype}, and takes no scale", "Remove that --scale."
        )
    return name


def _lone_integer_tensor(ports: Ports) -> str:
    """A scale without a name is the input's, or the output's if no input is an integer."""
    for tensors in ports:
        names = [tensor.name for tensor in tensors if tensor.is_integer]
        if len(names) == 1:
            return names[0]
        if names:
            raise UsageError(
                f"--scale could mean any of {messages.quoted(names)}", "Write --scale NAME=VALUE."
            )
    raise UsageError("the model has no integer tensor to scale", "Remove --scale.")
