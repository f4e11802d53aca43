"""--arg, and checking it against a kernel's parameters."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlatool.data.array_files import MAX_ARRAY_BYTES, StoredArray
from dlatool.errors import UsageError
from dlatool.files.reading import open_input
from dlatool.formats import detect
from dlatool.formats.device_code import Kernel
from dlatool.messages import counted
from dlatool.native.toolchain.demangle import demangle, parameter_types
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import DTYPES
from dlatool.units import format_shape

_POINTER_BYTES = 8
# Without "unsigned". A char or void pointer is often just bytes, and takes any array.
_C_TYPES = {
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
}
_FORMS = "Write in=FILE.npy, inout=FILE.npy, out=float32:1024x3, or a scalar such as int32=1024."


@dataclass(frozen=True, slots=True)
class Argument:
    """One that names a file has no type, shape or data until it is loaded."""

    spec: str
    role: str  # "in", "inout", "out" or "scalar"
    dtype: str = ""
    shape: tuple[int, ...] = ()
    data: Array | None = None
    path: str | None = None
    name: str = ""
    tensor: str = ""  # of a pipeline, that it stands for
    padded_bytes: int = 0  # of a tensor in a model's layout

    def __str__(self) -> str:
        if self.role == "scalar":
            return f"{self.dtype}={','.join(map(str, np.asarray(self.data)))}"
        return f"{self.role}={self.dtype}:{format_shape(self.shape)}"

    @property
    def size_bytes(self) -> int:
        return self.padded_bytes or math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_read(self) -> bool:
        return self.role in ("in", "inout")

    @property
    def is_written(self) -> bool:
        return self.role in ("out", "inout")


def load_arguments(arguments: Sequence[Argument]) -> list[Argument]:
    """Each named by its position, and with its file read."""
    loaded = []
    for position, argument in enumerate(arguments):
        if argument.path:
            array = _read_array(argument.path)
            argument = replace(argument, dtype=array.dtype.name, shape=array.shape, data=array)
        loaded.append(replace(argument, name=f"arg{position}"))
    return loaded


def check_arguments(arguments: Sequence[Argument], kernel: Kernel) -> None:
    types = parameter_types(kernel.name)
    if len(types) != len(kernel.parameters):
        types = [""] * len(kernel.parameters)
    problem = None
    if len(arguments) != len(types):
        problem = f"it takes {counted(len(types), 'argument')}, and {len(arguments)} were given"
    for argument, parameter, c_type in zip(arguments, kernel.parameters, types, strict=False):
        problem = problem or _mismatch(argument, parameter.size_bytes, c_type)
    if problem:
        listed = (
            f"  arg{position}: "
            f"{c_type + ', ' if c_type else ''}{counted(parameter.size_bytes, 'byte')}"
            for position, (parameter, c_type) in enumerate(
                zip(kernel.parameters, types, strict=True)
            )
        )
        raise UsageError(
            "\n".join([f"{demangle(kernel.name)}: {problem}. Its parameters are:", *listed]),
            f"Give one --arg for each, in order. {_FORMS}",
        )


def _mismatch(argument: Argument, size: int, c_type: str) -> str | None:
    is_array = argument.role != "scalar"
    given = _POINTER_BYTES if is_array else argument.size_bytes
    if given != size:
        return (
            f"--arg {argument.spec} gives {counted(given, 'byte')} for {argument.name}, which "
            f"takes {size}"
        )
    words = [
        word
        for word in re.findall(r"\w+", c_type)
        if word not in ("const", "volatile", "unsigned", "restrict")
    ]
    wanted = _C_TYPES.get(" ".join(words))
    is_null = not is_array and argument.data is not None and not argument.data.any()
    if "*" in c_type and not is_array:
        return (
            None
            if is_null
            else f"--arg {argument.spec} is a scalar, and {argument.name} is a pointer"
        )
    if wanted and is_array and "*" not in c_type:
        return f"--arg {argument.spec} is an array, and {argument.name} is not a pointer"
    # A kernel that was written for a packed int8 tensor would otherwise be given floats.
    if argument.tensor and re.search(r"signed char[^*]*\*$", c_type) and "float" in argument.dtype:
        return f"--arg {argument.spec} is {argument.dtype}, and {argument.name} is {c_type}"
    if wanted and c_type.count("*") <= 1 and argument.dtype.removeprefix("u") != wanted:
        return f"--arg {argument.spec} is {argument.dtype}, and {argument.name} is {c_type}"
    return None


def parse_array_type(text: str) -> tuple[str, tuple[int, ...]] | None:
    """float32:1024x3."""
    found = re.fullmatch(r"(\w+):([1-9]\d{0,11}(?:x[1-9]\d{0,11}){0,7})", text)
    if found is None or found[1] not in DTYPES:
        return None
    shape = tuple(map(int, found[2].split("x")))
    return (found[1], shape) if math.prod(shape) <= MAX_ARRAY_BYTES else None


def parse_argument(spec: str) -> Argument:
    kind, _, value = spec.partition("=")
    if kind in ("in", "inout") and value:
        return Argument(spec, kind, path=value)
    if kind == "out" and (typed := parse_array_type(value)):
        return Argument(spec, kind, *typed)
    if kind in DTYPES:
        with contextlib.suppress(ValueError):
            numbers = np.array([_number(text, kind) for text in value.split(",")], kind)
            return Argument(spec, "scalar", kind, numbers.shape, numbers)
        raise UsageError(f"'{value}' in {spec} is not a value of {kind}", _FORMS)
    raise UsageError(f"cannot read {spec}", f"{_FORMS} The types are {', '.join(DTYPES)}.")


def _number(text: str, dtype: str) -> float:
    if dtype.startswith("float"):
        number = float(text)
        fits = not math.isfinite(number) or abs(number) <= float(np.finfo(dtype).max)
    else:
        number = (
            {"true": 1, "false": 0}[text]
            if text in ("true", "false")
            else int(text, 16 if "x" in text else 10)
        )
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= number <= high
    if not fits:
        raise ValueError(text)
    return number


def _read_array(path: str) -> Array:
    with open_input(path, MAX_ARRAY_BYTES) as (file, size):
        kind = detect.identify(file.read(detect.HEAD_BYTES))
        if kind != detect.NPY:
            raise detect.wrong_kind(path, kind, "a .npy array", "Save it with numpy.save.")
        file.seek(0)
        array = StoredArray(file, size, path).read_all()
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
