"""ONNX's TensorProto, in which its test data is stored. The field numbers are onnx.proto's."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from dlatool.formats import binary
from dlatool.formats.binary import Bytes, FormatError

_VARINT = 0
_COUNTED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_DIMS = 1
_TYPE = 2
_NAME = 8
_RAW = 9
_EXTERNAL = 13
_FLOAT_FIELDS = (4, 10)
_INTEGER_FIELDS = (5, 7, 11)  # float16 is among them, as its bits
_MAX_AXES = 32
# As NumPy spells them.
_TYPES = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "b1",
    10: "f2",
    11: "f8",
    12: "u4",
    13: "u8",
}


class TensorProto(NamedTuple):
    """Holds one ONNX tensor: its name, shape, NumPy type and raw values."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    data: Bytes


def parse_tensor_proto(data: bytes) -> TensorProto:
    name = ""
    code = 0
    shape: list[int] = []
    values = bytearray()
    integers: list[int] = []
    for field, value in _fields(data):
        if field == _EXTERNAL:
            raise FormatError(
                "the tensor's values are in another file", "Save the tensor as .npy instead."
            )
        if field in (_DIMS, *_INTEGER_FIELDS):
            numbers = [value] if isinstance(value, int) else _packed(value)
            if field == _DIMS:
                shape += numbers
            else:
                integers += numbers
        elif isinstance(value, int):
            if field == _TYPE:
                code = value
        elif field == _NAME:
            name = binary.text(value)
        elif field in (_RAW, *_FLOAT_FIELDS):
            values += value
    if code not in _TYPES:
        raise FormatError(
            f"the tensor has ONNX's type {code}, which dlatool cannot read",
            "Save the tensor as float32.",
        )
    width = int(_TYPES[code][1])
    values += b"".join(struct.pack("<Q", number % 2**64)[:width] for number in integers)
    if len(shape) > _MAX_AXES or not values or math.prod(shape) * width != len(values):
        raise FormatError("truncated or damaged: the tensor's values do not fill its shape")
    return TensorProto(name, tuple(shape), f"<{_TYPES[code]}", values)


def _fields(data: bytes) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        field, form = divmod(key, 8)
        if form in (_VARINT, _COUNTED):
            number, position = _varint(data, position)
        elif form in _FIXED_BYTES:
            number = _FIXED_BYTES[form]
        else:
            raise FormatError("damaged: the file is not a Protocol Buffers message")
        if form == _VARINT:
            yield field, number
        else:
            yield field, binary.span(data, position, number)
            position += number


def _packed(data: Bytes) -> Iterator[int]:
    position = 0
    while position < len(data):
        number, position = _varint(data, position)
        yield number


def _varint(data: Bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise FormatError("truncated or damaged: a number does not end")
