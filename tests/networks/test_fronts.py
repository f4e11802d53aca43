"""Models that take uint8 or NHWC pictures, and normalise them inside."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import dlatool as library
from tests.support.onnx_models import Net, by_onnx_runtime

HEIGHT, WIDTH = 10, 12
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TO_NCHW = {"perm": [0, 3, 1, 2]}


def as_pytorch_exports(net):
    x = net.node("Transpose", net.input([1, HEIGHT, WIDTH, 3], dtype="uint8"), **TO_NCHW)
    x = net.node("Div", net.node("Cast", x, to=1), 255.0)
    x = net.node("Sub", net.node("Gather", x, [2, 1, 0], axis=1), MEAN.reshape(3, 1, 1))
    return net.node("Div", x, STD.reshape(1, 3, 1, 1))


def as_keras_exports(net):
    x = net.node("Slice", net.input([1, HEIGHT, WIDTH, 3]), [-1], [-9], [3], [-1])
    x = net.node("Mul", net.node("Sub", x, 255 * MEAN), 1 / (255 * STD))
    return net.node("Transpose", net.node("Pad", x, [0, 0, 0, 0, 0, 1, 1, 0]), **TO_NCHW)


def channel_by_channel(net):
    x = net.node("Cast", net.input([2, 3, HEIGHT, WIDTH], dtype="uint8"), to=1)
    planes = net.node("Split", x, axis=1, count=3)
    planes = [net.node("Sub", 100.0 + at, plane) for at, plane in enumerate(planes)]
    return net.node("Mul", net.node("Concat", *planes[::-1], axis=1), 0.02)


def grey(net):
    x = net.node("Cast", net.input([1, HEIGHT, WIDTH, 1], dtype="uint8"), to=1)
    x = net.node("Reshape", net.node("Add", net.node("Div", x, 127.5), -1.0), [1, 1, HEIGHT, WIDTH])
    return net.node("Tile", x, [1, 3, 1, 1])


def flipped_and_padded_as_integers(net):
    planes = net.node("Split", net.input([1, HEIGHT, WIDTH, 3], dtype="uint8"), axis=3, count=3)
    x = net.node("Concat", *(net.node("Cast", plane, to=7) for plane in planes[::-1]), axis=3)
    x = net.node("Pad", net.node("Cast", x, to=2), [0, 1, 0, 0, 0, 0, 1, 0])
    return net.node("Transpose", net.node("Div", net.node("Cast", x, to=1), 255.0), **TO_NCHW)


FRONTS = [
    flipped_and_padded_as_integers,
    as_pytorch_exports,
    as_keras_exports,
    channel_by_channel,
    grey,
]


def save(front, pads=1, ending=lambda net, x: x):
    """The model, and six samples of its input's own shape and type in x.npy."""
    net = Net()
    x = net.conv(front(net), 3, 8, 3, pads=[pads] * 4, name="first")
    x = net.conv(net.node("Relu", net.conv(net.node("Relu", x), 8, 8)), 8, 4)
    kind = net.inputs[0].type.tensor_type
    batch, *sample = (axis.dim_value for axis in kind.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    samples = net.random.integers(0, 256, (6, *sample)).astype(dtype)
    np.save("x.npy", samples)
    path = net.save(ending(net, x))
    inferences = [by_onnx_runtime(path, x=run) for run in np.split(samples, 6 // batch)]
    return np.concatenate([result for run in inferences for result in run.values()])


def run_and_load(model):
    library.run(model, input="x.npy", output="y.npy")
    return np.load("y.npy")


def assert_close(found, expected, share=0.004):
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("front", FRONTS)
def test_a_front_leaves_no_layer_and_changes_no_result(dlatool, front, pads):
    expected = save(front, pads)
    report = library.build("model.onnx", output="out", no_compile=True)
    dla = onnx.load("out/dla.onnx").graph
    assert [node.op_type for node in dla.node] == ["Conv", "Relu", "Conv", "Relu", "Conv"]
    assert [axis.dim_value for axis in dla.input[0].type.tensor_type.shape.dim][2:] == [10, 12]
    assert report.built_multiply_adds <= report.multiply_adds
    assert_close(run_and_load("out"), expected)
    dlatool("run", "out", "-i", "x.npy", "--expect", "model.onnx").succeeded()


@pytest.mark.parametrize("jetpack", [5, 6, 7])
@pytest.mark.parametrize("front", [as_pytorch_exports, as_keras_exports])
def test_in_int8(dlatool, front, jetpack):
    expected = save(front)
    options = {"int8": True, "input": "x.npy", "method": "minmax", "jetpack": jetpack}
    report = library.build("model.onnx", output="out", no_compile=True, **options)
    assert report.cosine > 0.999
    assert "first" not in {*report.fp16_nodes, *report.fp16_io_nodes}
    assert_close(run_and_load("out"), expected, 0.04)
    ranked = library.run("out", input="x.npy", layers=True).layers
    assert max(tensor.harm for tensor in ranked) < 0.01


def test_a_cache_of_the_original_gives_the_input_its_scale():
    expected = save(as_pytorch_exports)
    library.calibrate("model.onnx", input="x.npy", output="x.cache", method="minmax")
    report = library.build("model.onnx", output="out", int8=True, calib="x.cache", no_compile=True)
    assert report.fp16_nodes == []
    assert_close(run_and_load("out"), expected, 0.04)


def test_images_and_python_calls():
    expected = save(as_pytorch_exports)
    Image.fromarray(np.load("x.npy")[0]).save("x.png")
    library.build("model.onnx", output="out", no_compile=True)
    with library.load("out") as model:
        assert model.inputs[0].shape == (1, HEIGHT, WIDTH, 3)
        for given in ("x.png", np.load("x.npy")[:1], np.load("x.npy")[:1]):
            assert_close(next(iter(model.run(given).values())), expected[:1])


def test_what_the_original_refuses_its_folder_refuses(dlatool):
    save(as_pytorch_exports)
    np.save("normalised.npy", np.load("x.npy") / 255)
    library.build("model.onnx", output="out", no_compile=True)
    for model in ("model.onnx", "out", "out/dla.onnx"):
        for data in (["normalised.npy"], ["x.npy", "--std=255"]):
            assert (
                "does not fit the uint8 input"
                in dlatool("run", model, "-i", *data).failed(3).stderr
            )


def test_small_filters_keep_their_digits():
    net = Net()
    sizes = np.array([1, 1e-4, 1e-4, 1e-4])
    weights = net.random.normal(size=(4, 3, 3, 3)) * sizes.reshape(-1, 1, 1, 1)
    x = net.node("Conv", as_pytorch_exports(net), weights)
    net.save(net.node("BatchNormalization", x, 1 / sizes, *np.zeros((2, 4)), np.ones(4)))
    np.save("x.npy", net.random.integers(0, 256, (1, HEIGHT, WIDTH, 3), np.uint8))
    library.build("model.onnx", output="out", no_compile=True)
    assert len(onnx.load("out/dla.onnx").graph.node) == 2
    assert_close(run_and_load("out"), *by_onnx_runtime("model.onnx", x=np.load("x.npy")).values())


def test_the_tail_may_read_the_input_too():
    def plus_brightness(net, x):
        pixels = net.node("Cast", "x", to=1)
        return net.node("Add", x, net.node("Log", net.node("ReduceMean", pixels)))

    expected = save(as_pytorch_exports, ending=plus_brightness)
    assert library.build("model.onnx", output="out", no_compile=True).fits == "cut"
    assert_close(run_and_load("out"), expected)


def test_a_layer_outside_the_front_still_reads_the_input_as_it_was():
    def plus_its_tanh(net, x):
        other = net.node("Transpose", net.node("Tanh", net.node("Mul", "x", 0.01)), **TO_NCHW)
        return net.node("Add", x, net.conv(other, 3, 4, 3, pads=[1, 1, 2, 2]))

    expected = save(as_keras_exports, ending=plus_its_tanh)
    assert library.build("model.onnx", output="out", no_compile=True).fits == "rewritten"
    assert_close(run_and_load("out"), expected)


def test_the_part_keeps_its_format_by_itself_and_in_another_pipeline():
    expected = save(channel_by_channel)
    library.build("model.onnx", output="out", no_compile=True)
    Path("mine.yaml").write_text("version: 1\nstages:\n- model: out/dla.onnx\n")
    for model in ("out/dla.onnx", "mine.yaml"):
        assert_close(run_and_load(model), expected)


def test_a_float_nchw_input_keeps_its_meaning():
    expected = save(lambda net: net.node("Sub", net.input([1, 3, HEIGHT, WIDTH]), 128.0))
    assert library.build("model.onnx", output="out", no_compile=True).input_formats == {}
    shutil.copy("out/dla.onnx", "alone.onnx")
    assert_close(run_and_load("alone.onnx"), expected)


def test_a_mean_for_each_pixel_is_no_input_format():
    def front(net):
        x = net.node("Transpose", net.input([1, HEIGHT, WIDTH, 3]), **TO_NCHW)
        return net.node("Sub", x, 100 * net.random.random((1, 3, HEIGHT, WIDTH)))

    expected = save(front)
    report = library.build("model.onnx", output="out", no_compile=True)
    assert report.input_formats == {
        "x": {"layout": "nhwc", "dtype": "float32", "mean": [0] * 3, "std": [1] * 3}
    }
    assert_close(run_and_load("out"), expected)
