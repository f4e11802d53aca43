"""Seeded integer networks with awkward sizes, each with its inputs and the oracle's result."""

import numpy as np

from nvdla_writer import Lut, Network, Stage
from tests.support import oracle
from tests.support.networks import random_array

SAMPLES = 3


def _start(seed, smallest=1):
    random = np.random.default_rng(seed)
    hardware, dtype = [("nv_full", "int8"), ("nv_small", "int8"), ("nv_full", "int16")][seed % 3]
    channels = int(random.choice([1, 3, 7, 16, 33, 64, 70, 130]))
    shape = (channels, *random.integers(smallest, 14, 2).tolist())
    network = Network(hardware)
    return (
        random,
        network,
        network.input("x", shape, dtype),
        random_array(random, (SAMPLES, *shape), dtype),
    )


def _pair(random, most):
    return tuple(random.integers(1, most + 1, 2).tolist())


def _converter_for(random, values, dtype):
    """One that spreads the values over the output's range, and clips a few."""
    spread = max(1, int(np.percentile(np.abs(values.astype(float)), 95)))
    scale = int(random.choice([16384, 24576, -20000, *random.integers(16384, 32768, 3)]))
    shift = max(0, (spread * abs(scale)).bit_length() - np.iinfo(dtype).bits + 1)
    return int(random.choice([0, 0, 5, -300])), scale, shift


def convolution(seed):
    random, network, source, x = _start(seed, smallest=5)
    kernels = int(random.choice([1, 5, 16, 37, 64, 150]))
    weights = random_array(random, (kernels, source.shape[0], *_pair(random, 3)), source.dtype)
    options = {
        "stride": _pair(random, 3),
        "dilation": _pair(random, 2),
        "padding": tuple(random.integers(0, 3, 4).tolist()),
        "padding_value": int(random.choice([0, 0, -128, 77])),
        "shift": int(random.integers(0, 3)) + 4 * (source.dtype == "int16"),
    }
    bias = Stage(
        alu=random_array(random, kernels, "int16"), activation=random.choice(["none", "relu"])
    )
    biased = oracle.x_stage(oracle.conv(x, weights, **options), bias)
    converter = _converter_for(random, biased, source.dtype)
    result = network.sdp(network.conv(source, weights, **options), bias, converter=converter)
    expected, inputs = oracle.convert(biased, converter, source.dtype), [x]
    if seed % 2:
        inputs.append(random_array(random, expected.shape, source.dtype))
        skip = network.input("skip", result.shape, source.dtype)
        residual = Stage(alu=result, activation="relu")
        result = network.sdp(skip, residual, converter=(0, 23170, 15))
        expected = oracle.convert(
            oracle.x_stage(inputs[1], residual, expected), (0, 23170, 15), source.dtype
        )
    network.output("y", result)
    return network.to_bytes(), inputs, expected


def _stage(random, channels, elements, activations):
    scope = random.choice(["layer", "channel", "element"])

    def operand():
        if scope == "element":
            return elements
        numbers = random_array(random, channels, "int16") >> int(random.integers(0, 12))
        return numbers if scope == "channel" else int(numbers[0])

    units = random.choice(["alu", "multiplier"] + ["both"] * (scope != "element"))
    return Stage(
        alu=operand() if units != "multiplier" else None,
        multiplier=operand() if units != "alu" else None,
        function=random.choice(["add", "add", "max", "min"]),
        activation=random.choice(activations),
        left_shift=int(random.choice([0, 0, 3, 17, 40])),
        right_shift=int(random.integers(0, 10)),
    )


def arithmetic(seed):
    random, network, source, x = _start(seed)
    other = network.input("other", source.shape, source.dtype)
    elements = random_array(random, x.shape, source.dtype)
    x1, x2 = (_stage(random, source.shape[0], other, ["none", "relu", "prelu"]) for _ in range(2))
    y = _stage(random, source.shape[0], other, ["none", "lut"])
    values = oracle.y_stage(
        oracle.x_stage(oracle.x_stage(x, x1, elements), x2, elements), y, elements
    )
    lut = None
    if y.activation == "lut":
        exponent = max(0, int(values.max() - values.min()).bit_length() - 9)
        lut = Lut(random_array(random, 257, "int16").tolist(), int(values.min()) + 3, exponent)
        values = oracle.look_up(values, lut)
    converter = _converter_for(random, values, source.dtype)
    network.output("y", network.sdp(source, x1, x2, y, converter, lut))
    return network.to_bytes(), [x, elements], oracle.convert(values, converter, source.dtype)


def pooling(seed):
    random, network, source, x = _start(seed, smallest=8)
    window = _pair(random, 8)
    padding = tuple(int(random.integers(0, size)) for size in (*window[:1] * 2, *window[1:] * 2))
    options = (random.choice(["average", "max", "min"]), window, _pair(random, 4), padding, -9)
    network.output("y", network.pool(source, *options))
    return network.to_bytes(), [x], oracle.pool(x, *options)


def normalisation(seed):
    random, network, source, x = _start(seed)
    window, channels = int(random.choice([3, 5, 7, 9])), source.shape[0]
    squares = oracle.exact(x) ** 2
    sums = [
        squares[:, max(0, c - window // 2) : c + window // 2 + 1].sum(axis=1)
        for c in range(channels)
    ]
    lut = Lut(random_array(random, 257, "int16").tolist(), 0, 8 if source.dtype == "int8" else 24)
    values = oracle.look_up(np.stack(sums, axis=1), lut) * oracle.exact(x)
    converter = _converter_for(random, values, source.dtype)
    network.output("y", network.normalise(source, window, lut, converter))
    return network.to_bytes(), [x], oracle.convert(values, converter, source.dtype)


KINDS = (convolution, arithmetic, pooling, normalisation)
