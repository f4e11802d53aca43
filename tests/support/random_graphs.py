"""Seeded ONNX graphs that chain the forms which exporters write, in any order."""

import numpy as np

from tests.support.onnx_models import Net


def random_graph(seed, layers=10):
    """The net, and the names of its two outputs."""
    random = np.random.default_rng(seed)
    net = Net(int(random.choice([11, 13, 14, 18])), seed)
    maps = [(net.conv(net.input([1, 3, 16, 16]), 3, 8, 3), (8, 16, 16))]
    for _ in range(layers):
        x, shape = maps[-1]
        alike = [name for name, other in maps if other == shape]
        step = STEPS[random.integers(len(STEPS))]
        maps.append(step(net, x, shape, alike[random.integers(len(alike))]))
    ends = maps[-1], maps[random.integers(len(maps))]
    return net, [net.conv(x, shape[0], 4) for x, shape in ends]


def _pick(net, *choices):
    return choices[net.random.integers(len(choices))]


def _convolution(net, x, shape, _):
    filters, rate = _pick(net, 4, 8, 12), _pick(net, 1, 1, 2, 6, 36)
    x = net.conv(x, shape[0], filters, 3, dilations=[rate] * 2, pads=[rate] * 4)
    return x, (filters, *shape[1:])


def _activation(net, x, shape, _):
    op = _pick(net, "Relu", "LeakyRelu", "Tanh", "HardSigmoid", "Neg", "Clip", "HardSwish")
    if op == "Clip":
        return net.node(op, x, _pick(net, -1.0, 0.0), 6.0), shape
    if op == "HardSwish" and net.opset < 14:
        return net.node("Mul", x, net.node("Sigmoid", x)), shape
    return net.node(op, x), shape


def _with_a_constant(net, x, shape, _):
    value = 0.5 + net.random.random(_pick(net, (), (1,), (shape[0], 1, 1), (1, shape[0], 1, 1)))
    return net.node(_pick(net, "Add", "Sub", "Mul", "Div", "PRelu"), x, value), shape


def _with_another(net, x, shape, other):
    op = _pick(net, "Add", "Sub", "Max", "Sum", "Concat")
    if op == "Concat":
        return net.node(op, x, other, axis=1), (2 * shape[0], *shape[1:])
    return net.node(op, x, other, *[net.node("Relu", x)] * (op == "Sum")), shape


def _gate(net, x, shape, _):
    gate = net.conv(net.node("GlobalAveragePool", x), shape[0], shape[0])
    return net.node("Mul", x, net.node("Sigmoid", gate)), shape


def _pool(net, x, shape, _):
    side = _pick(net, 3, 9)
    window = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4}
    return net.node(_pick(net, "MaxPool", "AveragePool"), x, **window), shape


def _resampling(net, x, shape, _):
    channels, height, width = shape
    if height > 8:
        x = net.node("SpaceToDepth", x, blocksize=2)
        return net.conv(x, 4 * channels, 8), (8, height // 2, width // 2)
    if _pick(net, "Resize", "ConvTranspose") == "Resize":
        x = net.node("Resize", x, net.constant([], "float32"), [1.0, 1, 2, 2])
    else:
        weights = net.weights(channels, channels, 4, 4)
        x = net.node("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4)
    return x, (channels, 2 * height, 2 * width)


def _channels_moved(net, x, shape, _):
    channels, *sides = shape
    if _pick(net, "shuffle", "halves") == "shuffle":
        x = net.node("Reshape", x, [1, 2, channels // 2, *sides])
        return net.node(
            "Reshape", net.node("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, *shape]
        ), shape
    first = net.node("Slice", x, [0], [channels // 2], [1])
    second = net.node("Slice", x, [channels // 2], [channels], [1])
    return net.node("Concat", net.node("Relu", second), first, axis=1), shape


def _softmax(net, x, shape, _):
    return net.node("Softmax", x, axis=_pick(net, 1, 3) if net.opset >= 13 else 3), shape


STEPS = (
    *(_convolution, _activation, _with_a_constant, _with_another) * 2,
    *(_gate, _pool, _resampling, _channels_moved, _softmax),
)
