"""Data as people hold it: folders, patterns, image formats and other tools' files."""

import base64
import io
import json
import os
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

from tests.doubles.build import double_model, tensor
from tests.support.networks import write_identity

PIXELS = (np.arange(60) * 4).astype(np.uint8).reshape(4, 5, 3)
X = np.arange(-90, 90, dtype=np.float32).reshape(3, 3, 4, 5)


def save_greys(greys):
    for path, grey in greys.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4), grey).save(path)


def greys_of(samples):
    return samples[:, 0, 0, 0].tolist()


def test_subfolders_patterns_order_and_limit(given, dlatool):
    save_greys({"set/a/10.png": 1, "set/a/2.bmp": 2, "set/a-b/1.tif": 3, "set/b/deep/1.png": 4})
    os.symlink("..", "set/b/up")
    assert greys_of(given("set")) == [1, 2, 3, 4]
    assert "--order natural" in given.said
    assert greys_of(given("set/", "--order=natural", "--limit=3")) == [2, 1, 3]
    assert greys_of(given("set/a*/*.[pt]*")) == [1, 3]
    assert greys_of(given("x=set/a*")) == [1, 2, 3]
    dlatool("run", "model", "-i", "set/*.jpg").failed(3, "matches no file")
    dlatool("run", "model", "-i", "set/a/10.png", "set/a/2.bmp").failed(2, "in quotes")


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "WEBP", "GIF", "TGA", "JPEG2000", "QOI", "PCX"])
def test_formats_by_content(given, kind):
    os.mkdir("set")
    image = Image.fromarray(np.tile(PIXELS, (1, 2, 1)))
    image.save("set/image", kind, **({"lossless": True} if kind == "WEBP" else {}))
    for path in ("set", "set/image"):
        np.testing.assert_array_equal(given(path, shape=(3, 4, 10))[0].transpose(1, 2, 0), image)


@pytest.mark.parametrize(
    ("name", "data", "phrase"),
    [
        ("b.heic", b"\0\0\0\x18ftypheic\0\0\0\0", "Convert it to PNG"),
        ("b.webp", b"", "empty"),
        ("b.bmp", b"<html>404</html>", "a text file"),
        ("b", b"II*\0\xff\xff", "damaged"),
    ],
)
def test_an_unreadable_image_is_never_skipped(dlatool, name, data, phrase):
    save_greys({"set/x/a.png": 1})
    Path("set/x", name).write_bytes(data)
    dlatool("run", write_identity((3, 4, 5), "float16"), "-i", "set").failed(
        3, f"set/x/{name}", phrase
    )


def test_deep_grey_keeps_its_values(given):
    values = np.arange(10, 1010, 50).reshape(4, 5)
    Path("ten.pgm").write_bytes(
        b"P5\n# from a sensor\n5 4\n1023\n" + values.astype(">u2").tobytes()
    )
    cv2.imwrite("sixteen.tif", values.astype(np.uint16))
    cv2.imwrite("floats.tif", values.astype(np.float32))
    for path in ("ten.pgm", "sixteen.tif", "floats.tif"):
        np.testing.assert_array_equal(given(path, shape=(1, 4, 5))[0, 0], values)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm", "a.jp2"])
def test_deep_colour_is_refused_by_name(dlatool, name):
    assert cv2.imwrite(name, np.full((64, 64, 3), 1004, np.uint16))
    dlatool("run", write_identity((3, 64, 64), "float16"), "-i", name).failed(3, name, "16 bits")


def test_a_video_is_named(dlatool):
    os.mkdir("set")
    writer = cv2.VideoWriter("set/my clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (16, 16))
    writer.write(np.zeros((16, 16, 3), np.uint8))
    writer.release()
    Path("a.mp4").write_bytes(b"\0\0\0\x20ftypisom\0\0\2\0")
    model = write_identity((3, 4, 5), "float16")
    dlatool("run", model, "-i", "set").failed(3, "a video", "ffmpeg -i 'set/my clip.avi' frames/")
    dlatool("run", model, "-i", "a.mp4").failed(3, "a video", "ffmpeg -i a.mp4")


def test_a_folder_of_arrays(given, dlatool):
    os.mkdir("set")
    np.save("set/a.npy", X[:2])
    np.save("set/b.npy", X[2])
    np.testing.assert_array_equal(given("set"), X)
    dlatool("run", "model", "-i", "set", "-o", "set/b.npy").failed(2, "overwrite")
    np.save("set/b.npy", X[2].astype(np.int8))
    dlatool("run", "model", "-i", "set").failed(3, "b.npy", "one type")
    np.save("set/a.npy", X[0])
    np.save("set/b.npy", X[1:])
    dlatool("run", "model", "-i", "set").failed(3, "b.npy", "unlike")


def test_a_folder_of_outputs_reads_back(dlatool):
    np.savez("x.npz", **{"/a/b:0": X, "c": -X})
    run = ("run", write_identity(X.shape[1:], "float16", ["/a/b:0", "c"]), "-i", "x.npz")
    dlatool(*run, "-o", "out/", "--save-inputs", "in/").succeeded()
    assert (
        len(
            dlatool(*run, "--expect=out/", "--exact", "--format=json")
            .succeeded()
            .json["comparisons"]
        )
        == 2
    )
    dlatool(*run[:2], "-i", "in", "--expect=out", "--limit=2").succeeded()
    dlatool(*run, "--expect=out", "-o", "out").failed(2, "overwrite")
    np.save("out/c_out.npy", X)
    dlatool(*run, "--expect=out").failed(1)
    os.remove("out/c_out.npy")
    assert "lacks this output" in dlatool(*run, "--expect=out").failed(1).stdout


def test_references_named_after_their_images(dlatool):
    greys = {"a.k.png": 1, "a.png": 2, "a.o.png": 3}
    save_greys({f"set/{name}": grey for name, grey in greys.items()})
    os.mkdir("golden")
    for name, grey in greys.items():
        np.save(f"golden/{name[:-4]}.npy", np.full((3, 4, 5), grey, np.float32))
    dlatool("run", write_identity((3, 4, 5), "float16"), "-i", "set", "--expect=golden").succeeded()


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "int64"])
@pytest.mark.parametrize("is_raw", [True, False])
def test_onnx_tensors(given, dtype, is_raw):
    values = X.astype(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    onnx.save_tensor(
        onnx.helper.make_tensor("x", code, X.shape, values.tobytes() if is_raw else values, is_raw),
        "x.pb",
    )
    np.testing.assert_array_equal(given("x.pb"), X)


def test_a_folder_of_onnx_test_data(dlatool):
    os.mkdir("set")
    for role, names in (("input", "ba"), ("output", ("b_out", "a_out"))):
        for at, name in enumerate(names):
            onnx.save_tensor(onnx.numpy_helper.from_array(X + at, name), f"set/{role}_{at}.pb")
    model = write_identity(X.shape[1:], "float16", "ab")
    dlatool("run", model, "-i", "set", "--expect=set", "-o", "y.npz").succeeded()
    np.testing.assert_array_equal(np.load("y.npz")["a_out"], X + 1)
    dlatool(
        "run", model, "-i", "set/input_0.pb", "-i", "set/input_1.pb", "--expect=y.npz"
    ).succeeded()
    Path("set/input_0.pb").write_bytes(Path("set/input_0.pb").read_bytes()[:-5])
    dlatool("run", model, "-i", "set").failed(3, "input_0.pb", "truncated")


def encoded(array):
    file = io.BytesIO()
    np.save(file, array)
    return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}


def test_polygraphys_and_trtexecs_json(dlatool):
    results = [{"outputs": {"x_out": {"values": encoded(each[np.newaxis])}}} for each in X]
    documents = {
        "inputs": [{"x": encoded(each[np.newaxis])} for each in X],
        "outputs": {"lst": [["onnxrt", results]]},
        "both": {"lst": [["onnxrt", results], ["trt", results]]},
        "trtexec": [{"name": "x_out", "dimensions": "3x3x4x5", "values": X.ravel().tolist()}],
        "torch": [{"x": {"tensor": "gAJ9cQAu", "polygraphy_class": "Tensor"}}],
        "objects": [{"x": encoded(np.array([None]))}],
    }
    for name, document in documents.items():
        Path(name).write_text(json.dumps(document, indent=4))
    run = ("run", write_identity(X.shape[1:], "float16"), "-i")
    for reference in ("outputs", "trtexec"):
        assert dlatool(*run, "inputs", "--expect", reference, "--exact", "--format=json").json[
            "passed"
        ]
    dlatool(*run, "inputs", "--expect=both").failed(3, "several runners")
    dlatool(*run, "torch").failed(3, "pickled")
    dlatool(*run, "objects").failed(3, "pickled")


def test_raw_files(given, dlatool):
    os.mkdir("set")
    for at, sample in enumerate(X):
        sample.tofile(f"set/{at}.bin")
    X.transpose(0, 2, 3, 1).astype(np.int8).tofile("nhwc.bin")
    np.testing.assert_array_equal(given("set", "--raw=float32"), X)
    np.testing.assert_array_equal(given("nhwc.bin", "--raw=int8", "--layout=nhwc"), X)
    dlatool("run", "model", "-i", "set/1.bin").failed(3, "--raw float32")
    np.zeros(X[0].size + 1, np.int8).tofile("odd.bin")
    assert "--raw int8" not in dlatool("run", "model", "-i", "odd.bin").failed(3).stderr
    dlatool("run", "model", "-i", "set/1.bin", "--raw=float32", "--expect=set/1.bin").succeeded()
    dlatool("run", "model", "-i", "set/1.bin", "--raw=float64").failed(3, "240 bytes", "480")


def test_three_raw_channels_for_a_padded_input(board):
    entry = tensor("t", (1, 4, 4, 5), "float16", "dla_hwc4")
    Path("model").write_bytes(double_model([entry], [tensor("y", entry.shape, "float16", "chw16")]))
    X[0].tofile("x.bin")
    board("run", "model", "-i", "x.bin", "--raw=float32", "-o", "y.npy").succeeded()
    np.testing.assert_array_equal(np.load("y.npy")[0, :3], X[0])
