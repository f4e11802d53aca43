"""Each rewrite, on drawn shapes and settings, against ONNX Runtime on the original."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlatool.networks.building.parts import parts_of
from dlatool.networks.partition import partition
from dlatool.networks.reading import graph_of
from dlatool.networks.rewrites.rewriting import PATTERNS
from dlatool.networks.rules.judging import judge
from dlatool.networks.target import choose_target
from tests.support.onnx_models import Net, by_onnx_runtime

CASES = {}


def case(*patterns, opsets=(11, 13, 18)):
    """A function that adds a refused form to a net. `patterns` are what must take it."""

    def register(function):
        CASES[function.__name__] = function, patterns, opsets
        return function

    return register


class Draws:
    def __init__(self, data):
        self.draw = data.draw

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]


def features(net, d, channels=None, sides=None):
    """A computed map, and its shape."""
    shape = [d.int(1, 2), channels or d.int(2, 6), *(sides or d.ints(2, 3, 9))]
    return net.conv(net.input([shape[0], 3, *shape[2:]]), 3, shape[1]), shape


def with_axes(net, op, x, axes, since=18, **attributes):
    if net.opset >= since:
        return net.node(op, x, axes, **attributes)
    return net.node(op, x, axes=axes, **attributes)


@case("_reduction")
def global_pool(net, d):
    x, _ = features(net, d, sides=d.ints(2, 2, 75))
    return net.node(d.one("GlobalAveragePool", "GlobalMaxPool"), x)


@case("_reduction")
def reduction(net, d):
    x, _ = features(net, d, sides=d.ints(2, 2, 20))
    op = d.one("ReduceMean", "ReduceSum", "ReduceMax")
    axes = d.one([2, 3], [-1, -2], [2], [3], *[[1], [1, 2, 3]] * (op != "ReduceMax"))
    return with_axes(net, op, x, axes, 13 if op == "ReduceSum" else 18, keepdims=1)


@case("_same_elements", "_dense_as_conv")
def dense_head(net, d):
    x, (_, *sample) = features(net, d)
    size, count, flip = int(np.prod(sample)), d.int(2, 9), d.int(0, 1)
    x = net.node("Flatten", x) if d.one(True, False) else net.node("Reshape", x, [-1, size])
    if d.one("Gemm", "MatMul") == "MatMul":
        return net.node("MatMul", x, net.weights(size, count))
    weights = net.weights(*((count, size) if flip else (size, count)))
    bias = net.weights(*d.one((count,), (1, count), (1,)))
    return net.node("Gemm", x, weights, bias, transB=flip, alpha=d.one(1.0, 0.5), beta=2.0)


@case("_unary", "_arithmetic", "_over_features")
def after_a_dense_layer(net, d):
    x, (_, *sample) = features(net, d)
    x = net.node("MatMul", net.node("Flatten", x), net.weights(int(np.prod(sample)), 5))
    x = net.node(d.one("Add", "Mul", "Sub"), x, net.weights(d.one(1, 5)))
    x = net.node(d.one("Relu", "Sigmoid", "Tanh", "LeakyRelu"), x)
    if d.one("normalised", "joined") == "joined":
        return net.node("Concat", x, net.node("Relu", x), axis=d.one(1, -1))
    return net.node("BatchNormalization", x, *(net.weights(5) for _ in range(3)), np.full(5, 2.0))


@case("_max_pool")
def wide_max_pool(net, d):
    x, _ = features(net, d, sides=d.ints(2, 15, 24))
    kernel = [d.int(9, 15), d.int(1, 15)]
    pads = [d.int(0, each // 2) for each in kernel * 2]
    return net.node("MaxPool", x, kernel_shape=kernel, pads=pads, strides=d.ints(2, 1, 3))


@case("_tiling_average")
def tiling_average_pool(net, d):
    kernel = [d.one(9, 10, 12, 16), d.one(2, 9, 14)]
    x, _ = features(net, d, sides=[each * d.int(1, 2) for each in kernel])
    return net.node("AveragePool", x, kernel_shape=kernel, strides=kernel)


@case("_average_as_conv")
def wide_average_pool(net, d):
    x, _ = features(net, d, sides=d.ints(2, 14, 20))
    kernel = [d.int(9, 13), d.int(2, 13)]
    window = {"kernel_shape": kernel, "strides": d.ints(2, 1, 3)}
    pads = [d.int(0, each // 2) for each in kernel * 2]
    return net.node("AveragePool", x, pads=pads, count_include_pad=d.int(0, 1), **window)


@case("_merged_pad")
def pad_before_a_window(net, d):
    x, shape = features(net, d)
    top, left, bottom, right = d.int(1, 2), *d.ints(3, 0, 2)
    x = net.node("Pad", net.node("Relu", x), [0, 0, top, left, 0, 0, bottom, right])
    op, strides = d.one("Conv", "MaxPool", "AveragePool"), d.ints(2, 1, 2)
    if op == "Conv":
        return net.conv(x, shape[1], 4, 3, pads=[0] * 4, strides=strides)
    return net.node(op, x, kernel_shape=[3, 3], strides=strides)


@case("_lone_pad")
def zeros_before_a_max_pool_of_signed_values(net, d):
    x = net.node("Pad", features(net, d)[0], [0, 0, 1, 1, 0, 0, 1, 1])
    return net.node("MaxPool", x, kernel_shape=[3, 3])


@case("_lone_pad")
def lone_pad(net, d):
    x, _ = features(net, d, channels=4)
    return net.node("Pad", x, [0, d.int(-1, 2), d.int(1, 5), d.int(-1, 5), 0, *d.ints(3, -1, 3)])


@case("_padded_apart")
def padding_beyond_the_kernel(net, d):
    x, shape = features(net, d)
    return net.conv(x, shape[1], 4, pads=[d.int(1, 3), *d.ints(3, 0, 3)], strides=d.ints(2, 1, 2))


@case("_in_parts")
def overflowing_convolution(net, d):
    channels = d.one(256, 300)
    x = net.input([1, channels, 3, d.one(1000, 1500)])
    return net.conv(x, channels, 2, 3, group=d.int(1, 2))


@case("_plain_deconvolution")
def padded_deconvolution(net, d):
    x, _ = features(net, d, channels=4)
    kernel, strides, group = d.ints(2, 3, 4), d.ints(2, 1, 3), d.one(1, 2, 4)
    attributes = {
        "pads": [1, *d.ints(3, 0, 1)],
        "output_padding": [d.int(0, each - 1) for each in strides],
        "dilations": d.ints(2, 1, 2),
    }
    inputs = x, net.weights(4, 2, *kernel), net.weights(2 * group)
    return net.node("ConvTranspose", *inputs, strides=strides, group=group, **attributes)


@case("_hard_sigmoid", opsets=(14, 22))
def hard_activation(net, d):
    x, _ = features(net, d)
    if d.one("HardSwish", "HardSigmoid") == "HardSwish":
        return net.node("HardSwish", x)
    return net.node("HardSigmoid", x, alpha=d.one(0.2, 1 / 6, 1.0), beta=d.one(0.5, 0.0))


@case("_clip")
def clip_from_elsewhere(net, d):
    low, high = d.one((-1.0, 1.0), (0.5, 0.75), (-3.0, ""), ("", 2.0), (1.0, 4.0))
    return net.node("Clip", features(net, d)[0], low, high)


@case("_negation")
def negation(net, d):
    return net.node("Neg", features(net, d)[0])


@case("_with_constant")
def division_or_square(net, d):
    x, shape = features(net, d)
    divisors = 1 + net.random.random(d.one((), (shape[1], 1, 1), (1, *shape[1:])))
    return net.node("Div", x, divisors) if d.one("Div", "Pow") == "Div" else net.node("Pow", x, 2.0)


@case("_spread_operands")
def broadcast_operand(net, d):
    x, shape = features(net, d)
    other = net.conv(x, shape[1], 1) if d.one("plane", "row") == "plane" else net.weights(shape[3])
    return net.node(d.one("Add", "Mul"), x, other)


@case("_slice_as_split")
def slice_of_a_map(net, d):
    x, _ = features(net, d, channels=5)
    axes = d.one([1], [2], [-1], [1, 3])
    ends = [d.one(-1, 2, 2**62) for _ in axes]
    return net.node("Slice", x, [1] * len(axes), ends, axes)


@case("_resize")
def resize_by_sizes(net, d):
    x, shape = features(net, d)
    sizes = [*shape[:2], *(side * d.int(2, 4) for side in shape[2:])]
    modes = d.one(("nearest", "half_pixel"), ("linear", "half_pixel"), ("linear", "half_pixel"))
    nothing = net.constant([], "float32") if net.opset < 13 else ""
    attributes = dict(zip(("mode", "coordinate_transformation_mode"), modes, strict=True))
    return net.node("Resize", x, nothing, nothing, sizes, **attributes)


@case("_as_one_hot")
def focus(net, d):
    x = net.input([1, 3, 2 * d.int(2, 5), 2 * d.int(2, 5)])
    corners = d.draw(st.permutations([[0, 0], [1, 0], [0, 1], [1, 1]]))
    slices = [net.node("Slice", x, corner, [99, 99], [2, 3], [2, 2]) for corner in corners]
    return net.node("Concat", *slices, axis=1)


@case("_as_one_hot")
def space_and_depth(net, d):
    block = d.int(2, 3)
    x, _ = features(net, d, block**2 * d.int(1, 2), [block * each for each in d.ints(2, 1, 3)])
    if mode := d.one(None, "DCR", "CRD"):
        return net.node("DepthToSpace", x, blocksize=block, mode=mode)
    return net.node("SpaceToDepth", x, blocksize=block)


@case("_as_one_hot")
def channel_shuffle(net, d):
    groups, each = d.ints(2, 2, 4)
    x, shape = features(net, d, groups * each)
    if d.one("Gather", "Transpose") == "Gather":
        return net.node("Gather", x, net.random.permutation(shape[1])[:3], axis=1)
    x = net.node("Reshape", x, [shape[0], groups, each, *shape[2:]])
    return net.node("Reshape", net.node("Transpose", x, perm=[0, 2, 1, 3, 4]), shape)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=12)
@given(data=st.data())
def test_a_rewrite_computes_what_the_original_does(name, data):
    build, patterns, opsets = CASES[name]
    draws = Draws(data)
    net = Net(draws.one(*opsets), seed=draws.int(0, 9))
    original = net.model(build(net, draws))
    target = choose_target("orin", 6)
    divided = partition(graph_of("model", original), target)
    parts = parts_of(divided)

    assert parts.tail is None
    assert set(patterns) <= {each.apply.__name__ for each in divided.rewriting.patterns.values()}
    onnx.checker.check_model(parts.dla, full_check=True)
    rewritten = graph_of("dla", parts.dla)
    findings = filter(None, (judge(rewritten, node, target) for node in rewritten.nodes))
    assert "refused" not in {each.verdict for each in findings}
    shape = [axis.dim_value for axis in net.inputs[0].type.tensor_type.shape.dim]
    x = net.random.normal(scale=3, size=shape).astype(np.float32)
    ((output, expected),) = by_onnx_runtime(original, x=x).items()
    found = by_onnx_runtime(parts.dla, x=x)[output]
    assert found.shape == (*expected.shape, 1, 1)[:4]
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=2e-4, rtol=1e-4)


def test_no_rewrite_is_left_untested():
    tested = {pattern for _, patterns, _ in CASES.values() for pattern in patterns}
    # These two compute nothing, and are tested with the folders that they leave.
    untested = {each.apply.__name__ for each in PATTERNS} - tested
    assert untested == {"_stripped", "_cast_of_an_input"}
