"""What `build` prepares, as NVIDIA's real ONNX parser reads it."""

import lzma
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dlatool as package
from dlatool.networks.building.parts import parts_of
from dlatool.networks.partition import partition
from dlatool.networks.reading import graph_of
from dlatool.networks.target import choose_target
from tests.networks.test_rewrites import CASES, Draws
from tests.support.onnx_models import (
    LIGHT,
    MODELS,
    SHARED,
    Net,
    by_onnx_runtime,
    needs_real_models,
)
from tests.support.tensorrt_parser import Parser, needs_tensorrt

pytestmark = needs_tensorrt

DLA_LAYERS = {
    *("CONVOLUTION", "DECONVOLUTION", "POOLING", "ACTIVATION", "PARAMETRIC_RELU", "SCALE"),
    *("ELEMENTWISE", "CONCATENATION", "LRN", "RESIZE", "SLICE", "SHUFFLE", "SOFTMAX", "UNARY"),
    "REDUCE",
}
# It has a constant for each element, which no other layer can take, and is reported as risky.
KEEP_A_CONSTANT = {"broadcast_operand"}


@pytest.fixture(scope="module")
def parser():
    parser = Parser()
    yield parser
    parser.close()


def prepared(model, jetpack=6):
    return parts_of(partition(graph_of("model", model), choose_target("orin", jetpack))).dla


def check_layers(parser, model, takes_constants=False):
    """Only layers that the DLA has, of rank 4, and one of each node's name for its pin."""
    layers = parser.layers_of(model.SerializeToString())
    slopes = {each.inputs[1] for each in layers if each.kind == "PARAMETRIC_RELU"}
    for layer in layers:
        if layer.kind == "CONSTANT":
            assert takes_constants or layer.outputs.keys() <= slopes, layer
        else:
            assert layer.kind in DLA_LAYERS, layer
        assert {len(shape) for shape in layer.outputs.values()} == {4}, layer
    working = {each.name for each in layers if each.kind != "CONSTANT"}
    assert {node.name for node in model.graph.node} <= working
    return layers


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=4)
@given(data=st.data())
def test_every_rewrite(parser, name, data):
    build, _, opsets = CASES[name]
    draws = Draws(data)
    net, jetpack = Net(draws.one(*opsets)), draws.one(6, 7)
    model = prepared(net.model(build(net, draws)), jetpack)
    check_layers(parser, model, jetpack == 7 or name in KEEP_A_CONSTANT)


@needs_real_models
@pytest.mark.parametrize(
    "path",
    [
        *(
            MODELS / f"{name}.onnx"
            for name in ("yolox_nano", "yunet_n_320_320", "super_resolution")
        ),
        MODELS / "ultraface-slim-320.onnx",
        *(LIGHT / f"light_{name}.onnx" for name in ("squeezenet", "shufflenet", "inception_v2")),
        *(SHARED / "skeletons" / f"{name}.onnx.xz" for name in ("yolov8n_seg", "ssdlite320")),
    ],
    ids=lambda path: path.name,
)
def test_real_models(parser, path):
    data = path.read_bytes()
    model = onnx.load_from_string(lzma.decompress(data) if path.suffix == ".xz" else data)
    for weights in model.graph.initializer:
        if weights.doc_string.startswith("std="):
            weights.raw_data = np.full(weights.dims, 0.01, "<f4").tobytes()
    check_layers(parser, prepared(model))


def upsampled_softmax(net, x):
    x = net.node("Upsample", x, [1.0, 1, 2, 2], name="larger", output="large")
    return net.node("Softmax", x, axis=3)


def named_like_its_slope(net, x):
    slope = net.weights(5, 1, 1)
    return net.node("PRelu", x, slope, name=slope)


FORMS = {
    "an old Softmax": (9, upsampled_softmax),
    "antialias": (
        18,
        lambda net, x: net.node("Resize", x, "", [1.0, 1, 2, 2], mode="linear", antialias=1),
    ),
    "axes": (18, lambda net, x: net.node("Resize", x, "", [3.0, 2], axes=[3, 2])),
    "an uneven Split": (18, lambda net, x: net.node("Split", x, axis=1, num_outputs=2, count=2)[1]),
    "a Sum of one": (13, lambda net, x: net.node("Relu", net.node("Sum", x))),
    "a PRelu": (13, named_like_its_slope),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_node_is_spelled_as_every_parser_takes_it(parser, form):
    opset, build = FORMS[form]
    net = Net(opset)
    original = net.model(build(net, net.conv(net.input([1, 3, 4, 4]), 3, 5)))
    model = prepared(original)
    layers = check_layers(parser, model)
    shuffles = [each for each in layers if each.kind == "SHUFFLE"]
    assert len(shuffles) == (form == "an old Softmax")
    attributes = {each.name for node in model.graph.node for each in node.attribute}
    assert attributes.isdisjoint({"antialias", "axes", "num_outputs"})
    x = net.random.normal(size=(1, 3, 4, 4)).astype("f4")
    ((name, expected),) = by_onnx_runtime(original, x=x).items()
    np.testing.assert_allclose(by_onnx_runtime(model, x=x)[name], expected, atol=1e-5)
    if form == "an old Softmax":
        assert [list(each.outputs) for each in layers if each.name == "larger"] == [["large"]]


def test_an_int8_layer_has_every_scale_and_no_slice_escapes_its_pin(parser):
    net = Net()
    x = net.node("HardSigmoid", net.conv(net.input([1, 3, 8, 8]), 3, 8, 3))
    x = net.node("Sum", x, net.node("Relu", x), net.node("Tanh", x))
    halves = net.node("Split", net.conv(x, 8, 8), axis=1, count=2, name="halves")
    net.save(net.conv(net.node("Add", *halves), 4, 4))
    np.save("x.npy", net.random.normal(size=(8, 3, 8, 8)).astype("f4"))
    options = {"int8": True, "input": "x.npy", "method": "minmax", "no_compile": True}
    report = package.build("model.onnx", output="out", fp16_nodes="halves", **options)
    scaled = {each.name for each in package.inspect("out/scales.cache").scales}
    pinned = {*report.fp16_nodes, *report.fp16_io_nodes}
    layers = parser.layers_of(Path("out/dla.onnx").read_bytes())
    assert {"halves", "halves_1"} <= {each.name for each in layers}
    for layer in (each for each in layers if each.name not in pinned):
        has_every_scale = {*layer.inputs, *layer.outputs} <= scaled
        assert has_every_scale == (layer.name != "halves_1"), layer
