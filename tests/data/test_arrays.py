"""Each form of array, through a network that copies its input."""

import io
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nvdla_writer import Network
from tests.support.networks import write_identity

X = np.arange(60).reshape(1, 3, 4, 5)


@pytest.fixture
def copy(dlatool):
    def copy(array, *options, shape=(3, 4, 5), dtype="int8", batch=1):
        np.save("x.npy", array)
        model = write_identity(shape, dtype, batch=batch)
        return dlatool("run", model, "-i", "x.npy", "-o", "y.npy", *options)

    return copy


def assert_output(outcome, expected):
    outcome.succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), expected)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "g", "u1", "i1", ">i2", ">u4", "<i8"])
@pytest.mark.parametrize("order", "CF")
def test_any_type_byte_order_and_memory_order(copy, dtype, order):
    x = np.concatenate([X, X + 1, X + 2])
    assert_output(copy(x.astype(dtype, order=order), dtype="float16"), x)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_fortran_order_is_read_in_blocks(dlatool, save):
    x = np.random.default_rng(0).integers(-128, 128, (1100, 3, 4, 5), np.int8)
    with open("x", "wb") as file:
        save(file, np.asfortranarray(x))
    assert_output(dlatool("run", write_identity((3, 4, 5)), "-i", "x", "-o", "y.npy"), x)


def test_fp16_overflow_is_reported(copy):
    outcome = copy(
        np.array([[1e6, -np.inf, 1, 2]]), "--allow-clipping", shape=(4, 1, 1), dtype="float16"
    )
    assert_output(outcome, np.reshape([65504, -65504, 1, 2], (1, 4, 1, 1)))
    assert "50% of x.npy (2 of 4 values) overflowed" in outcome.stderr


def test_floats_are_scaled_rounded_and_clipped(copy):
    outcome = copy(
        np.array([[0.3, -0.8, 100, -100]]), "--scale", 0.5, "--allow-clipping", shape=(4, 1, 1)
    )
    assert_output(outcome, np.reshape([1, -2, 127, -128], (1, 4, 1, 1)))
    assert "50% of x.npy (2 of 4 values) was clipped" in outcome.stderr


def test_floats_need_a_scale(copy):
    copy(X.astype(float)).failed(3, "--scale", "--calib")


def test_nan_cannot_be_quantised(copy):
    copy(np.where(X == 7, np.nan, X), "--scale", 1).failed(3, "NaN")


@pytest.mark.parametrize(("dtype", "value"), [("u1", 128), ("i8", -129), ("u8", 2**64 - 1)])
def test_integers_are_never_wrapped(copy, dtype, value):
    copy(np.full(X.shape, value, dtype)).failed(3, f"holds {value}")


@pytest.mark.parametrize(
    ("given", "shape", "expected"),
    [
        (X[0], (3, 4, 5), X),
        (X[0, 0], (1, 4, 5), X[:, :1]),
        (X[0], (1, 4, 5), X.reshape(3, 1, 4, 5)),
        (X[0, 0], (5, 1, 1), X[0, 0].reshape(4, 5, 1, 1)),
        (X[0, 0, 0], (5, 1, 1), X[0, 0, 0].reshape(1, 5, 1, 1)),
        (X.transpose(0, 2, 3, 1), (3, 4, 5), X),
        (X[0].transpose(1, 2, 0), (3, 4, 5), X),
    ],
)
def test_shapes_with_one_reading(copy, given, shape, expected):
    outcome = copy(given.astype(np.int8), shape=shape)
    assert_output(outcome, expected)
    assert "note: " in outcome.stderr


def test_an_ambiguous_shape_needs_a_layout(copy):
    x = np.arange(27).reshape(1, 3, 3, 3)
    copy(x, shape=(3, 3, 3)).failed(2, "--layout nchw", "--layout nhwc")
    assert_output(copy(x, "--layout", "nchw", shape=(3, 3, 3)), x)
    assert_output(copy(x, "--layout", "nhwc", shape=(3, 3, 3)), x.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("shape", [(1, 3, 5, 4), (60,), (1, 60), (1, 1, 3, 4, 5)])
def test_the_same_element_count_is_not_enough(copy, shape):
    copy(X.reshape(shape)).failed(3, "x".join(map(str, shape)), "1x3x4x5")


@pytest.mark.parametrize("samples", [1, 4, 131])
def test_a_short_last_batch_is_padded_and_trimmed(copy, samples):
    x = np.random.default_rng(0).integers(-128, 128, (samples, 3, 4, 5))
    assert_output(copy(x, batch=2), x)


@pytest.mark.parametrize(
    ("array", "phrase"),
    [
        (np.array([{}], object), "pickled"),
        (X.astype(complex), "complex128"),
        (X[:0], "empty"),
        (X.astype(str), "not real numbers"),
    ],
)
def test_arrays_that_are_not_numbers(copy, array, phrase):
    copy(array).failed(3, phrase)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (npy(X)[:-1], "truncated"),
        (npy(X)[:20], "truncated"),
        (npy(X) * 2, "longer than one array"),
        (npy(X).replace(b"(1, 3, 4, 5), }      ", b"(9999999, 3, 4, 5), }"), "truncated"),
        (pickle.dumps(X), "does not load pickles"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes(60), "must be 640 bytes, not 60"),
    ],
    ids=range(8),
)
def test_files_that_are_not_arrays(dlatool, data, phrase):
    Path("x.npy").write_bytes(data)
    dlatool("run", write_identity((3, 4, 5)), "-i", "x.npy").failed(3, "x.npy", phrase)


@pytest.mark.parametrize("start", [b"\x01\x02\x03", b"\xff\xd8\xff"])
def test_raw_bytes_pass_through(dlatool, start):
    Path("x.bin").write_bytes(start + bytes(29))
    outcome = dlatool("run", write_identity((3, 1, 1)), "-i", "x.bin", "-o", "y.npy")
    assert_output(outcome, np.frombuffer(start, np.int8).reshape(1, 3, 1, 1))


def test_an_archive_is_matched_by_name(dlatool):
    model = write_identity((3, 4, 5), names=("a", "b/c:0"))
    np.savez("x.npz", **{"b/c:0'": X, "a": -X, "spare": [1, 2]})
    outcome = dlatool("run", model, "-i", "x.npz", "-o", "y.npz").succeeded()
    np.testing.assert_array_equal(np.load("y.npz")["a_out"], -X)
    np.testing.assert_array_equal(np.load("y.npz")["b/c:0_out"], X)
    assert "'spare'" in outcome.stderr
    np.savez("x.npz", **{"b/c:0": X, "a": X, "a2": X})
    dlatool("run", model, "-i", "x.npz").failed(2, "'a2'", "write -i b/c:0=x.npz -i a=x.npz")
    dlatool("run", model, "-i", "b/c:0=x.npz", "-i", "a=x.npz").succeeded()
    np.savez("x.npz", a=X, typo=X)
    dlatool("run", model, "-i", "x.npz").failed(3, "Missing: 'b/c:0'", "Extra: 'typo'")


def test_an_archive_with_a_wrong_checksum(dlatool):
    np.savez("x.npz", X)
    data = Path("x.npz").read_bytes()
    Path("x.npz").write_bytes(data.replace(X.tobytes(), (X + 1).tobytes()))
    dlatool("run", write_identity((3, 4, 5)), "-i", "x.npz").failed(3, "CRC")


def test_an_archive_past_the_unpacked_limit(dlatool):
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", npy(X))
        archive.filelist[0].file_size = 1 << 40
    dlatool("run", write_identity((3, 4, 5)), "-i", "x.npz").failed(3, "64.0 GiB unpacked")


def test_naming_inputs(dlatool):
    model = write_identity((3, 4, 5), names=("a", "b"))
    np.save("x.npy", X)
    np.save("two.npy", np.concatenate([X, X]))
    dlatool("run", model).failed(2, "'a' (1x3x4x5 int8), 'b' (1x3x4x5 int8)")
    dlatool("run", model, "-i", "x.npy", "-i", "x.npy").failed(2, "NAME=FILE")
    dlatool("run", model, "-i", "c=x.npy").failed(2, "no input named 'c'", "'a', 'b'")
    dlatool("run", model, "-i", "a=x.npy", "-i", "a=x.npy").failed(2, "twice")
    dlatool("run", model, "-i", "a=x.npy", "-i", "b=two.npy").failed(3, "1 sample", "has 2")
    dlatool("run", model, "-i", "a=x.npy", "-i", "b=absent.npy").failed(3, "absent.npy")


def test_a_file_with_the_whole_name_wins(dlatool):
    np.save("a.npy", -X)
    np.save("x=a.npy", X)
    assert_output(dlatool("run", write_identity((3, 4, 5)), "-i", "x=a.npy", "-o", "y.npy"), X)


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_memory_does_not_grow_with_the_samples(dlatool, save):
    network = Network()
    network.output(
        "y", network.pool(network.input("x", (8, 32, 32), "int8"), "max", (8, 8), (16, 16))
    )
    Path("model").write_bytes(network.to_bytes())

    def peak(samples):
        with open("x", "wb") as file:
            save(file, np.zeros((samples, 8, 32, 32), np.int8))
        tracemalloc.start()
        dlatool("run", "model", "-i", "x").succeeded()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # The larger input has 57 MB more.
    assert peak(8000) - peak(1000) < 10e6
