"""The scale of each integer tensor. No loadable stores one, so it comes from the user."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import FileError, UsageError, about
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.formats import calibration, detect
from dlatool.tensors.names import find_name, plain_name, unknown_name
from dlatool.tensors.ports import Ports

# Wide enough for any real network. Hex digits that were cut short land far outside.
_SMALLEST, _LARGEST = 1e-30, 1e30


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
    found = scales_in_file(calib, wanted)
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
    return parse_cache(path, read_bytes(path, calibration.MAX_FILE_BYTES))


def scales_in_file(path: str, wanted: Sequence[str]) -> dict[str, float]:
    """Of those that it has."""
    return scales_among(path, read_cache(path), wanted)


def scales_among(path: str, entries: dict[str, float], wanted: Sequence[str]) -> dict[str, float]:
    table = {plain_name(name): scale for name, scale in entries.items()} | entries
    scales = {name: table[name] for name in wanted if name in table}
    for name, scale in scales.items():
        if not is_usable(scale):
            raise FileError(
                f"{path}: the entry for '{name}' is not a positive scale without an offset "
                f"(it reads as {scale:g})",
                "The file may be cut short. Calibrate again. For a loadable, --scale overrides it.",
            )
    return scales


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
