"""The scale of each integer tensor. No loadable stores one, so it comes from the user."""

from collections.abc import Sequence

from dlatool import files, messages
from dlatool.errors import FileError, UsageError, about
from dlatool.formats import calibration, detect
from dlatool.tensors.layouts import Tensor, plain_name
from dlatool.tensors.names import find_name, unknown_name

# Wide enough for any real network. Hex digits that were cut short land far outside.
_SMALLEST, _LARGEST = 1e-30, 1e30


def resolve_scales(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], calib: str | None, arguments: Sequence[str]
) -> dict[str, float]:
    """Scales by tensor name. `arguments` are those of --scale, and win over the file."""
    given: dict[str, float] = {}
    for argument in arguments:
        name, scale = _parse_argument(argument, inputs, outputs)
        if given.setdefault(name, scale) != scale:
            raise UsageError(f"--scale gives '{name}' two values", "Remove one.")
    if calib is None:
        return given
    wanted = [
        each.name for each in (*inputs, *outputs) if each.is_integer and each.name not in given
    ]
    return _from_file(calib, wanted) | given


def _from_file(path: str, wanted: Sequence[str]) -> dict[str, float]:
    data = files.read_bytes(path, calibration.MAX_FILE_BYTES)
    kind = detect.identify(data)
    if kind not in (detect.TEXT, detect.UNKNOWN):
        raise detect.wrong_kind(path, kind, "a calibration cache")
    with about(path):
        entries = calibration.parse_calibration(files.decode_text(data))
    table = {plain_name(name): scale for name, scale in entries.items()} | entries
    scales = {name: table[name] for name in wanted if name in table}
    for name, scale in scales.items():
        if not _SMALLEST <= scale <= _LARGEST:
            raise FileError(
                f"{path}: the entry for '{name}' is not a positive scale without an offset "
                f"(it reads as {scale:g})",
                "The file may be cut short. Calibrate again, or override it with --scale.",
            )
    if missing := [name for name in wanted if name not in table]:
        messages.warn(f"{path} has no scale for {messages.quoted(missing)}")
    return scales


def _parse_argument(
    argument: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[str, float]:
    given, equals, number = argument.rpartition("=")
    try:
        scale = float(number)
    except ValueError:
        scale = 0.0
    if not _SMALLEST <= scale <= _LARGEST:
        raise UsageError(
            f"--scale {argument}: '{number}' is not a positive number",
            "Write it as --scale 0.0078 or --scale NAME=0.0078.",
        )
    if not equals:
        return _lone_integer_tensor(inputs, outputs), scale
    tensors = {tensor.name: tensor for tensor in (*inputs, *outputs)}
    name = find_name(given, list(tensors))
    if name is None:
        raise unknown_name(given, "tensor", list(tensors))
    if not tensors[name].is_integer:
        raise UsageError(
            f"'{name}' is {tensors[name].dtype}, and takes no scale", "Remove that --scale."
        )
    return name, scale


def _lone_integer_tensor(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str:
    """A scale without a name is the input's, or the output's if no input is an integer."""
    for tensors in (inputs, outputs):
        names = [tensor.name for tensor in tensors if tensor.is_integer]
        if len(names) == 1:
            return names[0]
        if names:
            raise UsageError(
                f"--scale could mean any of {messages.quoted(names)}", "Write --scale NAME=VALUE."
            )
    raise UsageError("the model has no integer tensor to scale", "Remove --scale.")
