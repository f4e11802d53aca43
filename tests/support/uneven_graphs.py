"""ONNX graphs whose channels differ widely in range, and reading what a build makes of them."""

import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.onnx_models import Net, by_onnx_runtime

CHANNELS, SIDE = 8, 8
# The sizes of a tensor's channels, of which one scale would leave the smallest no step.
SIZES = np.geomspace(1 / 300, 1, CHANNELS)


class UnevenNet(Net):
    def filters(self, count, depth, window=1):
        shape = (count, depth, window, window)
        return self.random.normal(size=shape) / np.sqrt(depth * window**2)

    def layer(self, x, reads=1, writes=1, depth=CHANNELS, window=1, **attributes):
        """A Conv from channels of the sizes `reads` to those of `writes`. All matter alike."""
        reads = np.broadcast_to(reads, depth).reshape(attributes.get("group", 1), -1)
        writes = np.broadcast_to(writes, CHANNELS)
        gains = writes[:, None] / reads.repeat(CHANNELS // len(reads), axis=0)
        weights = self.filters(*gains.shape, window) * gains[..., None, None]
        bias = 0.2 * self.random.normal(size=CHANNELS) * writes
        return self.node("Conv", x, weights, bias, pads=[window // 2] * 4, **attributes)

    def stem(self, writes=1, batch=1, side=SIDE):
        return self.layer(self.input([batch, 3, side, side]), 1, writes, depth=3, window=3)

    def silu(self, x):
        return self.node("Mul", x, self.node("Sigmoid", x))

    def sizes(self):
        return 10 ** self.random.uniform(-2, 0.5, CHANNELS)


def samples(count=16, side=SIDE, seed=1):
    return np.random.default_rng(seed).normal(size=(count, 3, side, side)).astype("f4")


def depthwise_network(batch=1, side=SIDE):
    """The net, and the input of a last layer. Each of its tensors has channels of `SIZES`."""
    net = UnevenNet()
    x = net.node("Relu", net.stem(SIZES, batch, side))
    x = net.node("Relu", net.layer(x, SIZES, SIZES[::-1], window=3, group=CHANNELS))
    return net, net.node("Relu", net.layer(x, SIZES[::-1]))


def save_depthwise_network(batch=1, side=SIDE):
    net, x = depthwise_network(batch, side)
    np.save("x.npy", samples(side=side))
    return net.save(net.layer(x, name="last", output="y"))


def tensors_of(model, x):
    """Every computed tensor by name, from ONNX Runtime, with all the samples on the first axis."""
    model = (
        onnx.load(model)
        if isinstance(model, str)
        else onnx.ModelProto.FromString(model.SerializeToString())
    )
    graph = model.graph
    del graph.output[:], graph.value_info[:]
    names = [name for node in graph.node for name in node.output]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "samples"
    return by_onnx_runtime(model, **{graph.input[0].name: x})


def constants_of(path, op="Conv"):
    """The constant inputs of each node of one operator, in order."""
    graph = onnx.load(path).graph
    arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    return [[arrays[name] for name in n.input[1:]] for n in graph.node if n.op_type == op]


def ranges_in(path="out/scales.cache"):
    entries = (line.rpartition(": ") for line in Path(path).read_text().splitlines()[1:])
    return {name: 127 * struct.unpack(">f", bytes.fromhex(bits))[0] for name, _, bits in entries}


def noise_share(actual, expected):
    """The squared error as a share of the variance, in the worst channel."""
    axes = (0, *range(2, expected.ndim))
    return float((np.square(actual - expected).mean(axes) / expected.var(axes)).max())


def _uneven(net, x, **attributes):
    return net.layer(x, 1, net.sizes(), **attributes)


def _transposed(net, x, group=1):
    weights = net.filters(CHANNELS, CHANNELS // group, 3)
    weights *= (
        net.sizes()
        .reshape(group, 1, -1, 1, 1)
        .repeat(CHANNELS // group, 1)
        .reshape(CHANNELS, -1, 1, 1)
    )
    return net.node("ConvTranspose", x, weights, pads=[1] * 4, group=group)


def _normalised(net, x):
    gain, variance = net.sizes(), 0.5 + net.random.random(CHANNELS)
    bias, mean = 0.1 * net.random.normal(size=(2, CHANNELS))
    return net.node("BatchNormalization", x, gain, gain * bias, mean, variance)


def _shared_weights(net, x):
    weights = net.constant(net.filters(CHANNELS, CHANNELS) * net.sizes().reshape(-1, 1, 1, 1))
    bias = net.constant(0.01 * net.random.normal(size=CHANNELS))
    return net.node("Conv", net.node("Relu", net.node("Conv", x, weights, bias)), weights, bias)


def _excited(net, x, gate="Sigmoid"):
    squeezed = net.node("Relu", _uneven(net, net.node("GlobalAveragePool", x)))
    weights, shut = net.filters(CHANNELS, CHANNELS), np.linspace(-2.9, 2, CHANNELS)
    return net.node("Mul", net.node(gate, net.node("Conv", squeezed, weights, shut)), x)


def _one_map(net, x):
    return net.node("Conv", x, net.filters(1, CHANNELS))


def _concatenated(net, *parts):
    depth = sum(3 if name == "x" else CHANNELS for name in parts)
    return net.layer(net.node("Concat", *parts, axis=1), 1, net.sizes(), depth)


def _halves_swapped(net, x, axis):
    first, second = net.node("Split", x, axis=axis, count=2)
    return net.node("Concat", net.node("Relu", second), first, axis=axis)


def _halves_added(net, x):
    total = net.node("Add", *net.node("Split", x, axis=1, count=2))
    return net.layer(total, 1, net.sizes(), CHANNELS // 2)


def _sliced(net, x):
    ends = (net.node("Slice", x, [start], [stop], [1]) for start, stop in ((3, CHANNELS), (0, 3)))
    return net.node("Concat", *ends, axis=1)


def _shuffled(net, x):
    x = net.node("Reshape", x, [-1, 2, CHANNELS // 2, SIDE, SIDE])
    x = net.node("Transpose", x, perm=[0, 2, 1, 3, 4])
    return net.node("Reshape", x, [-1, CHANNELS, SIDE, SIDE])


def _resized(net, x, mode):
    x = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return net.node("Resize", x, "", [1.0, 1, 2, 2], mode=mode)


def _dead_and_constant(net, x):
    weights = net.filters(CHANNELS, CHANNELS) * net.sizes().reshape(-1, 1, 1, 1)
    weights[:3] = 0
    # The fourth channel wakes only on inputs far beyond the samples.
    bias = [0, 0.3, -0.3, -20 * np.abs(weights[3]).sum(), *[0] * (CHANNELS - 4)]
    return net.node("Relu", net.node("Conv", x, weights, bias))


def _pool(op, **attributes):
    return lambda net, x: net.node(op, x, kernel_shape=[3, 3], pads=[1] * 4, **attributes)


def _joined(op):
    return lambda net, x: net.node(op, x, _uneven(net, x))


# Each takes a map of CHANNELS x SIDE x SIDE, and gives another.
STEPS = {
    "Conv": lambda net, x: _uneven(net, x, window=3),
    "grouped": lambda net, x: _uneven(net, x, group=2),
    "depthwise": lambda net, x: _uneven(net, x, window=3, group=CHANNELS),
    "ConvTranspose": _transposed,
    "grouped ConvTranspose": lambda net, x: _transposed(net, x, group=2),
    "BatchNormalization": lambda net, x: _normalised(net, net.node("Relu", x)),
    "Conv and BatchNormalization": lambda net, x: _normalised(net, _uneven(net, x)),
    "shared weights": _shared_weights,
    "Relu": lambda net, x: net.node("Relu", x),
    "LeakyRelu": lambda net, x: net.node("LeakyRelu", x, alpha=0.1),
    "PRelu": lambda net, x: net.node("PRelu", x, net.random.normal(size=(CHANNELS, 1, 1))),
    "Abs": lambda net, x: net.node("Abs", x),
    "Relu6": lambda net, x: net.node("Clip", x, 0.0, 6.0),
    "Tanh": lambda net, x: net.node("Tanh", x),
    "SiLU": lambda net, x: net.silu(x),
    "HardSwish": lambda net, x: net.node("HardSwish", x),
    "a gate that is read twice": lambda net, x: net.node(
        "Add", net.node("Mul", x, gate := net.node("Sigmoid", x)), gate
    ),
    "a Clip beside its input": lambda net, x: net.node("Sub", x, net.node("Clip", x, 0.0, 1.0)),
    "squeeze-and-excite": _excited,
    "hard squeeze-and-excite": lambda net, x: _excited(net, x, "HardSigmoid"),
    "a gate for each place": lambda net, x: net.node(
        "Mul", x, net.node("Sigmoid", _one_map(net, x))
    ),
    "a square": lambda net, x: net.node("Mul", x, x),
    "a product with its own mean": lambda net, x: net.node(
        "Mul", x, net.node("GlobalAveragePool", x)
    ),
    **{op: _joined(op) for op in ("Add", "Sub", "Max", "Min", "Mul")},
    "Add of one map": lambda net, x: net.node("Add", _one_map(net, x), x),
    "Sub of a mean": lambda net, x: net.node(
        "Sub", x, net.node("GlobalAveragePool", _uneven(net, x))
    ),
    "Max with one map": lambda net, x: net.node("Max", x, _one_map(net, x)),
    "Add of a constant": lambda net, x: net.node("Add", x, net.sizes().reshape(-1, 1, 1)),
    "Max with a constant": lambda net, x: net.node("Max", x, 0.01),
    "Concat": lambda net, x: _concatenated(net, x, _uneven(net, x), x),
    "Concat with the input": lambda net, x: _concatenated(net, "x", x),
    "Split of channels": lambda net, x: _halves_swapped(net, x, 1),
    "Split of rows": lambda net, x: _halves_swapped(net, x, 2),
    "halves added": _halves_added,
    "Slice": _sliced,
    "MaxPool": _pool("MaxPool"),
    "AveragePool": _pool("AveragePool", count_include_pad=1),
    "nearest Resize": lambda net, x: _resized(net, x, "nearest"),
    "linear Resize": lambda net, x: _resized(net, x, "linear"),
    "shuffle": _shuffled,
    "Softmax": lambda net, x: net.node("Softmax", x, axis=1),
    "LRN": lambda net, x: net.node("LRN", x, size=3, alpha=0.5),
}


def uneven_graph(steps, seed=0, batch=1):
    """A model with these steps in a row. A second output is a tensor that is also read further."""
    net = UnevenNet(14, seed)
    early = net.node("Relu", net.stem(net.sizes(), batch), output="early")
    x = _uneven(net, early)
    for step in steps:
        x = STEPS[step](net, x)
    return net.model(net.layer(net.node("LeakyRelu", _uneven(net, x)), output="y"), early)


def random_steps(seed, count=8):
    return np.random.default_rng(seed).choice(list(STEPS), count).tolist()
