"""A tensor's descriptor, as both a loadable and cuDLA (cudla.h) give it."""

import codecs
from dataclasses import dataclass

from dlatool.formats import binary

CATEGORY_IMAGE = 0
CATEGORY_FEATURE = 2
CATEGORY_PLANAR = 3
PITCH_LINEAR = 0
# The open compiler's code for features in 8-byte groups. To cuDLA it means "unknown".
PIXEL_FEATURE_X8 = 37

DTYPES = {1: "float32", 2: "float16", 3: "int16", 4: "int8", 5: "uint8", 6: "uint16"}


@dataclass(frozen=True, slots=True)
class TensorDescriptor:
    """Describes the buffer of an input or output: its shape, type, layout and strides."""

    name: str
    size: int
    shape: tuple[int, int, int, int]
    data_type: int
    category: int
    pixel_format: int
    pixel_mapping: int
    strides: tuple[int, ...]


def parse_cudla_descriptor(data: bytes) -> TensorDescriptor:
    """Read the 168 bytes of a cudlaModuleTensorDescriptor."""
    name, size, n, c, h, w = binary.unpack("81s7x5Q", data)
    data_type, category, pixel_format, pixel_mapping = binary.unpack("4B", data, 129)
    return TensorDescriptor(
        # Not final, so that a character which the 80-byte limit cut in two is dropped.
        name=codecs.utf_8_decode(name.partition(b"\0")[0], "backslashreplace", False)[0],
        size=size,
        shape=(n, c, h, w),
        data_type=data_type,
        category=category,
        pixel_format=pixel_format,
        pixel_mapping=pixel_mapping,
        strides=binary.unpack("8I", data, 136),
    )
