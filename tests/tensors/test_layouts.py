import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlatool.errors import FileError
from dlatool.formats.descriptor import TensorDescriptor
from dlatool.tensors.layouts import describe_tensors
from dlatool.tensors.packing import pack, unpack
from tests.support.networks import random_array


def describe(shape, size, data_type, category, pixel_format, strides, name="t"):
    described = TensorDescriptor(name, size, shape, data_type, category, pixel_format, 0, strides)
    return describe_tensors([described], "input")[0]


@pytest.mark.parametrize(
    ("fields", "layout", "dtype"),
    [
        # What real cuDLA printed in cuda-samples issue 192.
        (((1, 4, 512, 960), 1966080, 4, 0, 12, (1, 3840, 0, 0)), "dla_hwc4", "int8"),
        (((1, 64, 32, 60), 131072, 4, 3, 0, (1, 64, 2048, 2048)), "dla_linear", "int8"),
        # Descriptors in files.
        (((1, 32, 7, 7), 3136, 2, 2, 36, (2, 224, 1568, 0, 3136)), "chw16", "float16"),
        (((1, 1, 28, 28), 6272, 4, 2, 37, (1, 224, 6272)), "chw8", "int8"),
        (((1, 32, 8, 8), 2048, 4, 2, 36, (1, 256, 2048)), "chw32", "int8"),
        (((1, 32, 8, 8), 2048, 4, 2, 36, (1, 64, 512)), "chw8", "int8"),
    ],
)
def test_real_descriptors(fields, layout, dtype):
    tensor = describe(*fields, name="input'")
    assert (tensor.name, tensor.layout, tensor.dtype) == ("input", layout, dtype)


def test_a_real_batched_descriptor_has_its_samples_a_share_of_its_size_apart():
    """As cuDLA printed it in HendrikLambert/nvdla-ppf."""
    tensor = describe((512, 512, 1, 1), 524288, 2, 2, 36, (2, 32, 32, 0, 1024), name="input'")
    assert (tensor.name, tensor.layout, tensor.dtype) == ("input", "chw16", "float16")
    values = np.random.default_rng(0).normal(size=tensor.shape).astype(np.float16)
    buffer = np.zeros((1, tensor.size_bytes), np.uint8)
    pack(tensor, values, buffer)
    # With one pixel and whole groups of channels, there is no padding at all.
    assert buffer.tobytes() == values.tobytes()


def test_a_layout_that_overruns_its_size_is_refused():
    with pytest.raises(FileError, match="does not fit"):
        describe((1, 64, 32, 60), 131000, 4, 3, 0, (1, 64, 2048, 2048))


@given(
    layout=st.sampled_from(["linear", "hwc4", "32-byte groups", "8-byte groups"]),
    dtype=st.sampled_from(["int8", "float16"]),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 4), st.integers(1, 5)),
    gap=st.sampled_from([0, 32, 96]),
)
def test_each_element_lands_where_the_documentation_says(layout, dtype, shape, gap):
    batch, channels, height, width = shape
    size = np.dtype(dtype).itemsize
    if layout == "hwc4":
        channels = (1, 3, 4)[channels % 3]
    category, pixel_format, lanes = {
        "linear": (3, 0, 1),
        "hwc4": (0, 0, 1) if channels == 1 else (0, 12, 4),
        "32-byte groups": (2, 36, 32 // size),
        "8-byte groups": (2, 37, 8 // size),
    }[layout]
    line = width * lanes * size + (0 if layout == "8-byte groups" else gap)
    surface = height * line + gap
    sample = -(-channels // lanes) * surface
    x = random_array(np.random.default_rng(0), (2 * batch, channels, height, width), dtype)
    expected = bytearray(2 * batch * sample)
    for n, c, y, column in np.ndindex(x.shape):
        at = n * sample + c // lanes * surface + y * line + (column * lanes + c % lanes) * size
        expected[at : at + size] = x[n, c, y, column].tobytes()

    strides = (size, line, 0 if layout == "hwc4" else surface)
    data_type = 4 if dtype == "int8" else 2
    tensor = describe(
        (batch, *x.shape[1:]), batch * sample, data_type, category, pixel_format, strides
    )
    buffers = np.zeros((2, tensor.size_bytes), np.uint8)
    pack(tensor, x, buffers)
    assert buffers.tobytes() == expected
    np.testing.assert_array_equal(unpack(tensor, buffers), x, strict=True)
