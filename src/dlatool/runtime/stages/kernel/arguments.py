"""Parses --arg, and checks the arguments against a kernel's parameters."""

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
_QUALIFIERS = ("const", "volatile", "unsigned", "restrict")
_FORMS_HINT = (
    "Write in=FILE.npy, inout=FILE.npy, out=float32:1024x3, or a scalar such as int32=1024."
)


@dataclass(frozen=True, slots=True)
class Argument:
    """Describes one argument of a kernel: an array or a scalar.

    An argument that names a file has no type, shape or data until it is loaded.
    """

    spec: str  # as the user wrote it
    role: str  # "in", "inout", "out" or "scalar"
    dtype: str = ""
    shape: tuple[int, ...] = ()
    data: Array | None = None
    path: str | None = None
    name: str = ""
    tensor: str = ""  # the pipeline's tensor that it stands for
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
    """Name each argument by its position, and read any file that it names."""
    loaded = []
    for position, argument in enumerate(arguments):
        if argument.path:
            array = _read_array(argument.path)
            argument = replace(argument, dtype=array.dtype.name, shape=array.shape, data=array)
        loaded.append(replace(argument, name=f"arg{position}"))
    return loaded


def check_arguments(arguments: Sequence[Argument], kernel: Kernel) -> None:
    """Refuse arguments whose count, sizes or types differ from the kernel's parameters."""
    sizes = [parameter.size_bytes for parameter in kernel.parameters]
    c_types = parameter_types(kernel.name)
    if len(c_types) != len(sizes):
        c_types = [""] * len(sizes)  # an extern "C" name has no types in it
    problem = _first_mismatch(arguments, sizes, c_types)
    if problem is None:
        return
    lines = [f"{demangle(kernel.name)}: {problem}. Its parameters are:"]
    for position, (size, c_type) in enumerate(zip(sizes, c_types, strict=True)):
        type_prefix = f"{c_type}, " if c_type else ""
        lines.append(f"  arg{position}: {type_prefix}{counted(size, 'byte')}")
    raise UsageError(
        "\n".join(lines), f"Give one --arg for each parameter, in order. {_FORMS_HINT}"
    )


def _first_mismatch(
    arguments: Sequence[Argument], sizes: Sequence[int], c_types: Sequence[str]
) -> str | None:
    if len(arguments) != len(sizes):
        return f"it takes {counted(len(sizes), 'argument')}, but was given {len(arguments)}"
    for argument, size, c_type in zip(arguments, sizes, c_types, strict=True):
        problem = _mismatch(argument, size, c_type)
        if problem:
            return f"--arg {argument.spec} {problem}"
    return None


def _mismatch(argument: Argument, size: int, c_type: str) -> str | None:
    """Say how an argument differs from its parameter, if it does."""
    is_array = argument.role != "scalar"
    argument_size = _POINTER_BYTES if is_array else argument.size_bytes
    if argument_size != size:
        return f"gives {counted(argument_size, 'byte')} for {argument.name}, which takes {size}"

    is_pointer = "*" in c_type
    if is_pointer and not is_array:
        is_null = argument.data is not None and not argument.data.any()
        return None if is_null else f"is a scalar, but {argument.name} is a pointer"
    words = [word for word in re.findall(r"\w+", c_type) if word not in _QUALIFIERS]
    dtype = _C_TYPES.get(" ".join(words))
    if dtype and is_array and not is_pointer:
        return f"is an array, but {argument.name} is not a pointer"

    wrong_type = f"is {argument.dtype}, but {argument.name} is {c_type}"
    # A kernel that was written for a packed int8 tensor would otherwise be given floats.
    if argument.tensor and re.search(r"signed char[^*]*\*$", c_type) and "float" in argument.dtype:
        return wrong_type
    if dtype and c_type.count("*") <= 1 and argument.dtype.removeprefix("u") != dtype:
        return wrong_type
    return None


def parse_array_type(text: str) -> tuple[str, tuple[int, ...]] | None:
    """Parse a type and a shape such as float32:1024x3. Return None for any other text."""
    found = re.fullmatch(r"(\w+):([1-9]\d{0,11}(?:x[1-9]\d{0,11}){0,7})", text)
    if found is None or found[1] not in DTYPES:
        return None
    shape = tuple(map(int, found[2].split("x")))
    return (found[1], shape) if math.prod(shape) <= MAX_ARRAY_BYTES else None


def parse_argument(spec: str) -> Argument:
    """Parse one --arg. A file that it names is not read yet."""
    kind, _, value = spec.partition("=")
    if kind in ("in", "inout") and value:
        return Argument(spec, kind, path=value)
    array_type = parse_array_type(value)
    if kind == "out" and array_type:
        return Argument(spec, kind, *array_type)
    if kind in DTYPES:
        with contextlib.suppress(ValueError):
            numbers = np.array([_parse_number(text, kind) for text in value.split(",")], kind)
            return Argument(spec, "scalar", kind, numbers.shape, numbers)
        raise UsageError(f"'{value}' in {spec} is not a value of {kind}", _FORMS_HINT)
    raise UsageError(f"cannot read {spec}", f"{_FORMS_HINT} The types are {', '.join(DTYPES)}.")


def _parse_number(text: str, dtype: str) -> float:
    """Raise ValueError for text that is not a number, or is beyond the range of `dtype`."""
    if dtype.startswith("float"):
        number = float(text)
        fits = not math.isfinite(number) or abs(number) <= float(np.finfo(dtype).max)
    elif dtype == "bool":
        number = _parse_integer(text)
        fits = number in (0, 1)
    else:
        number = _parse_integer(text)
        fits = np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    if not fits:
        raise ValueError(text)
    return number


def _parse_integer(text: str) -> int:
    if text in ("true", "false"):
        return int(text == "true")
    return int(text, 16 if "x" in text else 10)


def _read_array(path: str) -> Array:
    with open_input(path, MAX_ARRAY_BYTES) as (file, size):
        kind = detect.identify(file.read(detect.HEAD_BYTES))
        if kind != detect.NPY:
            raise detect.wrong_kind(path, kind, "a .npy array", "Save it with numpy.save.")
        file.seek(0)
        array = StoredArray(file, size, path).read_all()
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
