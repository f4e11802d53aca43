"""The commands that `build` and `calibrate` suggest, each whole so that it can be pasted."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from dlatool.options.networks import BUILD
from dlatool.options.option import Given, Option
from dlatool.options.running import INPUT, LIMIT, PREPROCESSING, SHAPE
from dlatool.tensors.names import NamedFile
from dlatool.units import format_shape

# These say how to read the samples' files, which a folder does not record.
_OF_FILES = ("input", "layout", "raw", "order", "limit")
_COSINES_TO_SUGGEST = (0.99, 0.98, 0.95)
# A DLA rounds otherwise than the simulation, so a suggested limit leaves room for more error.
_MARGIN = 2


def build_command(model: str, given: Given) -> str:
    return shlex.join(["dlatool", "build", _as_operand(model), *_arguments(given)])


def compile_command(folder: str) -> str:
    """The command that compiles a prepared folder, on the board."""
    return shlex.join(["dlatool", "build", _as_operand(folder)])


def check_command(folder: str, given: Given, checks: Sequence[str]) -> str:
    """`run` on the samples that the build was given."""
    samples = _arguments({name: given[name] for name in _OF_FILES if name in given})
    if "input" not in given:
        samples = ["-i", "DATA"]
    return shlex.join(["dlatool", "run", _as_operand(folder), *samples, *checks])


def simulation_command(model: str, given: Given) -> str:
    """`run` with the cache that `calibrate` has written, on its samples."""
    of_samples = {option.name for option in (INPUT, SHAPE, *PREPROCESSING, LIMIT)}
    samples = _arguments({name: given[name] for name in given.keys() & of_samples})
    checks = [
        "--calib",
        given["output"],
        "--expect",
        model,
        "--min-cosine",
        str(_COSINES_TO_SUGGEST[-1]),
    ]
    return shlex.join(["dlatool", "run", _as_operand(model), *samples, *checks, "--layers"])


def cosine_to_check(measured: float | None, limit: float) -> float:
    """The strictest of the usual limits that the build meets with room to spare."""
    if measured is None:
        return _COSINES_TO_SUGGEST[0]
    met = (usual for usual in _COSINES_TO_SUGGEST if 1 - usual >= _MARGIN * (1 - measured))
    return max(limit, next(met, limit))


def _as_operand(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _arguments(given: Given) -> list[str]:
    return [word for option in BUILD if option.name in given for word in _words(option, given)]


def _words(option: Option, given: Given) -> Iterator[str]:
    flag, value = option.flags.split()[0], given[option.name]
    if option.value is None:
        yield flag
    elif option.many and not option.value.is_list:
        for item in value:
            yield from (flag, _text(option, item))
    else:
        yield from (flag, _text(option, value))


def _text(option: Option, value: Any) -> str:
    if isinstance(value, NamedFile):
        return value.whole
    if option.name == "shape":
        name, shape = value
        return f"{name}={format_shape(shape)}" if name else format_shape(shape)
    if isinstance(value, tuple):
        return ",".join(_text(option, item) for item in value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
