"""Models with Q/DQ nodes, in the forms that exporters write, and other tools' caches."""

import json
import math
import shlex
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import dlatool as package
from dlatool.networks.names import MARK
from dlatool.networks.quantisation.scale_propagation import propagate_scales
from dlatool.networks.reading import graph_of
from tests.networks.test_building import (
    SHAPE,
    Reader,
    cache_of,
    classifier,
    cosine,
    of_the_original,
    operators,
    samples,
)
from tests.support.onnx_models import Net, by_onnx_runtime


@pytest.fixture
def build(dlatool):
    def build(*flags, view="json"):
        return dlatool("build", "model.onnx", "-o", "out", "--no-compile", "--format", view, *flags)

    return build


class QuantisedNet(Net):
    def pair(self, x, scale, zero=0, dtype="int8", top=None, **axis):
        """With `top`, as PyTorch writes a range of 7 bits."""
        zero = self.constant(np.full(np.shape(scale), zero), dtype)
        steps = self.node("QuantizeLinear", x, scale, zero, **axis)
        if top:
            steps = self.node("Clip", steps, "", self.constant(top, dtype))
        elif dtype == "uint8":
            steps = self.node("Cast", steps, to=onnx.TensorProto.UINT8)
        return self.node("DequantizeLinear", steps, scale, zero, **axis)

    def layer(self, x, channels, bias=0.0, **names):
        weights = self.random.normal(size=(8, channels, 3, 3)) / math.sqrt(9 * channels)
        scales = np.abs(weights).max(axis=(1, 2, 3)) / 127
        return self.node("Conv", x, self.pair(weights, scales, axis=0), np.full(8, bias), **names)


def cosine_of_the_folder(x):
    with package.load("out") as model:
        return cosine(model.run(x)["y"], of_the_original(x, "y"))


def test_the_error_of_requantising_is_that_of_the_weights(build):
    # With one scale for them all, the peak of 100 steps is not TensorRT's 127.
    steps = np.array([100.0, 37, -58])
    net = QuantisedNet()
    weights = net.pair(steps.reshape(1, 3, 1, 1) / 100, 0.01)
    x = net.node("Conv", net.pair(net.input(SHAPE), 0.03), weights, name="first")
    net.save(net.layer(net.pair(x, 0.04), 1, output="y"))
    error = np.linalg.norm(np.rint(steps * 1.27) / 1.27 - steps) / np.linalg.norm(steps)
    report = build().succeeded().json
    figures = report["requantising"]
    assert (figures["layers"], figures["worst_node"]) == (1, "first")
    assert figures["max_weight_error"] == pytest.approx(error, rel=1e-3)
    assert (figures["measured_on"], report["cosine"]) == ("random inputs", None)
    assert f"{error:.2%} in 'first'" in build(view="table").succeeded().stdout
    x = samples()
    figures = build("-i", "x.npy").succeeded().json["requantising"]
    assert figures["measured_on"] == "samples"
    assert figures["cosine"] == pytest.approx(cosine_of_the_folder(x), abs=1e-6)


@pytest.mark.parametrize("flags", [(), ("-i", "x.npy")])
def test_a_model_that_requantising_ruins_is_not_written(build, flags):
    # Three equal channels. The large weights cancel, and the small one would round to 0.
    net = QuantisedNet()
    x = net.node("Conv", net.pair(net.input(SHAPE), 0.03), np.full((3, 3, 1, 1), 1 / 3))
    weights = np.reshape([1000.0, -1000, 1], (1, 3, 1, 1))
    x = net.node("Conv", net.pair(x, 0.02), net.pair(weights, np.abs(weights).ravel(), axis=1))
    net.save(net.layer(net.pair(x, 0.02), 1, bias=0.01, output="y"))
    samples()
    outcome = build(*flags)
    assert (outcome.code, outcome.json["passed"]) == (1, False)
    assert not Path("out").exists()


def test_onnx_runtimes_model_with_dead_channels_and_int32_biases(build):
    model = onnx.load(classifier())
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    weights[:2] *= 1e-9
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "c0"))
    onnx.save(model, "float.onnx")
    options = {"ActivationSymmetric": True}
    quantization.quantize_static(
        "float.onnx", "model.onnx", Reader(), per_channel=True, extra_options=options
    )
    assert build("-i", "x.npy").succeeded().json["cosine"] > 0.999


@pytest.mark.parametrize("jetpack", [5, 6, 7])
def test_onnx_runtimes_default_needs_samples_and_gets_its_relus_back(build, jetpack):
    Path(classifier()).rename("float.onnx")
    quantization.quantize_static("float.onnx", "model.onnx", Reader())
    assert "Relu" not in operators("model.onnx")
    build("--jetpack", jetpack).failed(5, "zero point", "ActivationSymmetric", "-i DATA")
    assert build("--jetpack", jetpack, "-i", "x.npy").succeeded().json["cosine"] > 0.999
    assert operators().count("Relu") == 3
    stored = map(onnx.numpy_helper.to_array, onnx.load("out/dla.onnx").graph.initializer)
    assert not any(value.any() for value in stored if value.dtype == np.int8 and not value.ndim)


@pytest.mark.parametrize(
    ("step", "top", "scale", "restored"),
    [(0.01, None, 2.55 / 127, "Relu"), (0.02, 127, 0.02, "Relu"), (6 / 255, None, 6 / 127, "Clip")],
)
def test_pytorchs_uint8_becomes_symmetric(build, step, top, scale, restored):
    net = QuantisedNet()
    x = net.layer(net.pair(net.input(SHAPE), 0.03, 128, "uint8"), 3, output="sums")
    net.save(net.layer(net.pair(x, step, 0, "uint8", top), 8, output="y"))
    assert build().succeeded().json["requantising"]["asymmetric_activations"] == 1
    assert operators() == ["Conv", restored, "Conv"]
    assert list(cache_of("out/scales.cache").values()) == pytest.approx([0.03, scale, scale])
    assert cosine_of_the_folder(samples()) > 0.999


def test_widened_ranges_that_fail_are_narrowed_to_the_samples(build):
    net = QuantisedNet()
    x = net.layer(net.pair(net.input(SHAPE), 0.03), 3)
    net.save(net.layer(net.pair(x, 0.2, 0, "uint8"), 8, output="y"))
    x = samples()
    build().succeeded()
    assert cosine_of_the_folder(x) < 0.99
    report = build("-i", "x.npy", "--min-cosine", 0.99).succeeded().json
    assert len(report["fp16_nodes"]) == 1
    assert cosine_of_the_folder(x) > 0.99


def test_pytorchs_fused_layer_stays_one_layer(build):
    net = QuantisedNet()
    x = net.layer(net.pair(net.input(SHAPE), 0.03), 3)
    x = net.node("Div", x, np.geomspace(0.01, 10, 8).reshape(1, 8, 1, 1))
    x = net.node("Add", x, np.linspace(-0.01, 0.01, 8).reshape(1, 8, 1, 1))
    terms = np.geomspace(0.01, 10, 8), np.full(8, 0.1), np.full(8, 0.02), np.full(8, 1.5)
    x = net.node("Relu", net.node("BatchNormalization", x, *terms))
    net.save(net.layer(net.pair(x, 0.03), 8, name="last", output="y"))
    assert build().succeeded().json["fp16_nodes"] == ["last"]
    assert operators() == ["Conv", "BatchNormalization", "Relu", "Conv"]
    assert cosine_of_the_folder(samples()) > 0.9999


def test_modelopts_fp16_export_is_given_one_type(build):
    net = QuantisedNet(19)
    x = net.node("Cast", net.input(SHAPE, dtype="float16"), to=onnx.TensorProto.FLOAT)
    terms = [np.full(8, value, "f2") for value in (0.5, 0.1, 0.02, 1.5)]
    x = net.node("BatchNormalization", net.layer(net.pair(x, 0.03), 3), *terms)
    net.save(net.layer(net.pair(x, 0.03), 8, output="y"))
    assert build().succeeded().json["requantising"]["cosine"] > 0.9999
    types = {tensor.data_type for tensor in onnx.load("out/dla.onnx").graph.initializer}
    assert types == {onnx.TensorProto.FLOAT}


@pytest.mark.parametrize(("jetpack", "zero"), [(6, 0), (6, 20), (7, 0)])
def test_int8_inputs_and_outputs_keep_their_integers(build, dlatool, jetpack, zero):
    net = QuantisedNet()
    x = net.node("DequantizeLinear", net.input(SHAPE, dtype="int8"), 0.02, np.int8(zero))
    x = net.layer(net.pair(net.node("Relu", net.layer(x, 3)), 0.05), 8)
    net.save(net.node("QuantizeLinear", x, 0.04, np.int8(0), output="y"))
    x = np.random.default_rng(0).integers(-128, 128, (8, *SHAPE[1:]), np.int8)
    np.save("x.npy", x)
    report = build("--jetpack", jetpack, "-i", "x.npy").succeeded().json
    dlatool(*shlex.split(report["check_command"])[1:]).succeeded()
    with package.load("out") as model:
        found = model.run(x)["y"]
    assert found.dtype == np.int8
    np.save("real.npy", x * np.float32(0.02))
    dlatool("run", "out", "-i", "real.npy").failed(3, "int8")
    assert np.abs(found.astype(int) - of_the_original(x, "y")).max() <= 2
    if (jetpack, zero) == (6, 0):
        assert operators() == ["Conv", "Relu", "Conv"]


ACTIVATIONS = {
    "SiLU": lambda net, x: net.node("Mul", x, net.node("Sigmoid", x)),
    "HardSwish": lambda net, x: net.node("HardSwish", x),
    "HardSwish, spelt out": lambda net, x: net.node(
        "Div", net.node("Mul", x, net.node("Clip", net.node("Add", x, 3.0), 0.0, 6.0)), 6.0
    ),
    "a Tanh gate": lambda net, x: net.node("Mul", x, net.node("Tanh", net.node("Relu", x))),
    "LeakyRelu": lambda net, x: net.node("LeakyRelu", x, alpha=0.1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_in_int8_with_its_negative_side_whole(build, name):
    net = QuantisedNet(14)
    x = net.layer(net.pair(net.input(SHAPE), 0.03), 3, bias=-2.0)
    net.save(net.layer(net.pair(ACTIVATIONS[name](net, x), 2 / 127), 8, name="last", output="y"))
    x, flags = samples(), ()
    if name == "LeakyRelu":
        build().failed(5, "no layer", "-i DATA")
        flags = ("-i", "x.npy")
    assert build(*flags).succeeded().json["fp16_nodes"] == ["last"]
    assert cosine_of_the_folder(x) > 0.995


def carried(net, last, **scales):
    graph = graph_of("model", net.model(net.conv(last, 3, 3)))
    return propagate_scales(scales, graph, may_fuse=False)


def test_a_mean_says_nothing_of_what_was_averaged():
    net = Net()
    x = net.conv(net.input(SHAPE), 3, 3, output="wide")
    x = net.node("AveragePool", x, kernel_shape=[4, 4], output="mean")
    assert carried(net, x, x=0.1, mean=0.01).keys() == {"x", "mean"}


def test_one_input_of_a_concat_says_nothing_of_another():
    net = Net()
    x = net.node("Concat", net.input(SHAPE), net.conv("x", 3, 3), axis=2)
    assert carried(net, x, x=0.1).keys() == {"x"}


def test_an_addend_may_be_larger_than_its_sum():
    net = Net()
    x = net.node("Add", net.conv(net.input(SHAPE), 3, 3, output="addend"), "x", output="sum")
    assert carried(net, x, x=0.1, sum=0.05)["addend"] == pytest.approx(0.15)


def test_overlapping_taps_of_a_rewritten_resize_add_up():
    net = Net()
    taps = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16
    weights, settings = np.tile(taps, (3, 1, 1, 1)), {"group": 3, "strides": [2, 2]}
    x = net.node("ConvTranspose", net.input(SHAPE), weights, name=f"up{MARK}1", **settings)
    peak = by_onnx_runtime(net.model(x), x=np.ones(SHAPE, "f4"))[x].max()
    assert carried(net, x, x=0.1)[x] == pytest.approx(0.1 * peak)


@pytest.mark.parametrize(("scale", "cause"), [(0, "zero on every"), (math.inf, "overflowed")])
def test_an_entry_that_is_no_scale_is_named_with_its_cause(build, scale, cause):
    classifier()
    bits = struct.pack(">f", scale).hex()
    Path("in.cache").write_text(f"TRT-8602-EntropyCalibration2\nx: 3c010204\nearly: {bits}\n")
    outcome = build("--int8", "--calib", "in.cache")
    outcome.failed(3, "'early'", cause)
    assert "--scale" not in outcome.stderr


def test_onnx_runtimes_calibration_table(build):
    net = Net()
    x = net.conv(net.input(SHAPE, "in: 0"), 3, 3)
    x = net.node("Conv", x, np.full((3, 3, 1, 1), 0.1), np.full(3, -5.0), output="negative")
    net.save(net.conv(net.conv(x, 3, 3), 3, 3))
    x = samples() - 1
    reader = Reader()
    feeds = ({"in: 0": row[None]} for row in x)
    reader.get_next = lambda: next(feeds, None)
    calibrator = quantization.create_calibrator("model.onnx")
    calibrator.collect_data(reader)
    quantization.write_calibration_table(calibrator.compute_data())
    for table in ("calibration.cache", "calibration.json"):
        build("--int8", "--calib", table).succeeded()
        assert cache_of("out/scales.cache")["in: 0"] == pytest.approx(-x.min() / 127)
    # Another calibration's JSON must not be taken for the table's own.
    Path("calibration.json").write_text(json.dumps({"in: 0": [-1, 1]}))
    build("--int8", "--calib", "calibration.cache").failed(3, "negative", "symmetric")
    table = Path("calibration.cache")
    table.write_text(table.read_text().replace(" -", " "))
    assert "highest value" in build("--int8", "--calib", table).succeeded().stderr
    assert cache_of("out/scales.cache")["in: 0"] == pytest.approx(x.max() / 127)
