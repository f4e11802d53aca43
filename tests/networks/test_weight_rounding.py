"""The weights of a calibrated build, against nearest rounding and against the exact emulator."""

import math

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dlatool as package
from nvdla_writer import Network, Stage
from tests.support.commands import DIGITS
from tests.support.networks import emulate
from tests.support.onnx_models import Net
from tests.support.uneven_graphs import (
    constants_of,
    depthwise_network,
    noise_share,
    ranges_in,
    samples,
    save_depthwise_network,
    tensors_of,
)

INT8 = {"output": "out", "no_compile": True, "int8": True, "input": "x.npy"}


def step_of(weights):
    """As TensorRT chooses it, for each output channel."""
    return np.abs(weights.astype("f8")).max(axis=(1, 2, 3), keepdims=True) / 127


def nearest(weights):
    return (np.rint(weights / step_of(weights)) * step_of(weights)).astype("f4")


@pytest.mark.parametrize("equalises", [True, False])
def test_weights_lie_on_tensorrts_steps_and_those_in_fp16_are_exact(equalises):
    net = Net()
    x = net.node("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 8, 3))
    x = net.conv(net.conv(x, 8, 8, 3, group=8), 8, 8, name="pinned")
    net.save(net.conv(net.conv(x, 8, 8, 3, group=2), 8, 4, name="last"))
    np.save("x.npy", samples())
    package.build("model.onnx", fp16_nodes=["pinned", "last"], no_equalise=not equalises, **INT8)
    layers = zip(constants_of("out/dla.onnx"), constants_of("model.onnx"), strict=True)
    for at, (built, original) in enumerate(layers):
        steps = built[0] / step_of(built[0])
        is_in_fp16 = at in (2, 4)
        assert (np.abs(steps - np.rint(steps)).max() > 1e-3) == is_in_fp16
        if is_in_fp16 and not equalises:
            np.testing.assert_equal(built, original)
        elif not equalises:
            np.testing.assert_allclose(step_of(built[0]), step_of(original[0]), rtol=1e-6)


def test_jetpack_7_gets_the_same_steps_through_fp16():
    save_depthwise_network()
    package.build("model.onnx", jetpack=6, **INT8)
    expected = [np.rint(weights / step_of(weights)) for weights, _ in constants_of("out/dla.onnx")]
    package.build("model.onnx", jetpack=7, **INT8)
    graph = onnx.load("out/dla.onnx").graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    quantisers = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    pairs = [node.input[:2] for node in quantisers if node.input[0] in constants]
    assert len(pairs) >= 3
    for (weights, scales), steps in zip(pairs[:3], expected, strict=False):
        assert constants[weights].dtype == constants[scales].dtype == np.float16
        quotients = constants[weights].astype("f4") / constants[scales].reshape(-1, 1, 1, 1)
        np.testing.assert_array_equal(np.rint(quotients), steps)


def smooth_samples(count, channels, seed):
    """As in a network, channels and neighbours move together, and the mean is not zero."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=(count, 1, 8, 8)) + random.normal(size=(count, 1, 1, 1))
    return (2 + shared + 0.1 * random.normal(size=(count, channels, 8, 8))).astype("f4")


LAYERS = {
    "dense": (16, {"kernel_shape": [1, 1]}),
    "padded": (4, {"kernel_shape": [3, 3], "pads": [2, 0, 1, 1]}),
    "strided and dilated": (4, {"kernel_shape": [3, 2], "strides": [1, 2], "dilations": [2, 1]}),
    "grouped": (16, {"kernel_shape": [3, 3], "group": 2}),
    "depthwise": (16, {"kernel_shape": [5, 5], "group": 16}),
    "in several blocks": (74, {"kernel_shape": [3, 3], "group": 2}),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_rounding_beats_the_nearest_step_and_leaves_no_mean_error(layer):
    channels, attributes = LAYERS[layer]
    depth = channels // attributes.get("group", 1)
    weights = np.random.default_rng(0).normal(size=(16, depth, *attributes["kernel_shape"]))

    def model_with(*constants):
        net = Net()
        x = net.node(
            "Conv", net.input([1, channels, 8, 8]), *constants, output="sums", **attributes
        )
        return net.model(net.conv(x, 16, 4))

    def errors_with(constants, x):
        exact = tensors_of(model_with(weights), x)["sums"]
        return tensors_of(model_with(*constants), x)["sums"] - exact

    onnx.save(model_with(weights), "model.onnx")
    seen, unseen = smooth_samples(16, channels, 1), smooth_samples(16, channels, 2)
    np.save("x.npy", seen)
    assert package.build("model.onnx", no_equalise=True, **INT8).fp16_nodes == []
    built, plain = constants_of("out/dla.onnx")[0], [nearest(weights)]
    np.testing.assert_allclose(step_of(built[0]), step_of(weights), rtol=1e-6)
    # The variance leaves out what the bias alone could mend.
    variances = [errors_with(each, unseen).var(axis=(0, 2, 3)).mean() for each in (built, plain)]
    assert variances[0] < 0.7 * variances[1]
    means = [np.abs(errors_with(each, seen).mean(axis=(0, 2, 3))).max() for each in (built, plain)]
    assert means[0] < 0.002 * means[1]


def test_the_largest_weight_makes_up_no_error_since_it_sets_the_step():
    net = Net()
    weights = np.stack([net.random.uniform(-1, 1, 16), np.ones(16)], axis=1)[..., None, None]
    net.save(net.conv(net.node("Conv", net.input([1, 2, 8, 8]), weights), 16, 4))
    # A step's error in the first weight would take four steps of the second to make up.
    np.save("x.npy", samples()[:, :1] * np.float32([4, 1]).reshape(2, 1, 1))
    package.build("model.onnx", no_equalise=True, **INT8)
    assert constants_of("out/dla.onnx")[0][0][:, 1].ravel() == pytest.approx(1)


def test_a_filter_of_zeros_and_an_input_of_zeros_are_rounded_to_finite_weights():
    net = Net()
    weights = net.random.normal(size=(4, 3, 3, 3))
    weights[0] = 0
    x = net.conv(net.node("Conv", net.input([1, 3, 8, 8]), weights), 4, 4, 3, group=4)
    net.save(net.conv(x, 4, 4, output="y"))
    np.save("x.npy", samples())
    assert package.build("model.onnx", **INT8).fp16_nodes == []
    first, second, _ = constants_of("out/dla.onnx")
    assert not first[0][0].any() and first[1][0] == 0
    assert all(np.isfinite(constant).all() for constant in (*first, *second))


def integer_layer(network, source, constants, scales, node, activation):
    """A Conv with a scale for each filter. The DLA adds the bias, then multiplies and shifts."""
    weights, bias = constants
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    steps = np.rint(weights / step_of(weights)).astype(np.int8)
    if attributes.get("group", 1) > 1:
        steps = steps * np.eye(len(steps), dtype=np.int8)[..., None, None]
    top, left, bottom, right = attributes.get("pads", [0] * 4)
    sums = network.conv(source, steps, padding=(top, bottom, left, right))
    sum_scales = scales[0] * step_of(weights).ravel()
    bias_shift = max(0, math.frexp(np.abs(bias / sum_scales).max())[1] - 14)
    shift = 14 - math.frexp(sum_scales.max() / scales[1])[1]
    stage = Stage(
        alu=np.rint(bias / sum_scales / 2**bias_shift).astype(np.int16),
        multiplier=np.rint(sum_scales / scales[1] * 2**shift).astype(np.int16),
        activation=activation,
        left_shift=bias_shift,
        right_shift=shift,
    )
    return network.sdp(sums, stage)


def integer_results(x, last):
    """Write the folder's layers up to the tensor `last` as a loadable, and emulate it exactly."""
    graph = onnx.load("out/dla.onnx").graph
    scales = {name: size / 127 for name, size in ranges_in().items()}
    constants = iter(constants_of("out/dla.onnx"))
    network, name = Network("nv_full"), graph.input[0].name
    data = network.input(name, x.shape[1:], "int8")
    steps = np.clip(np.rint(x / scales[name]), -128, 127).astype(np.int8)
    nodes = list(graph.node)
    while name != last:
        node = end = nodes.pop(0)
        if node.op_type == "MaxPool":
            assert scales[name] == scales[node.output[0]]
            data = network.pool(data, "max", window=(2, 2), stride=(2, 2))
        else:
            activation = "none"
            if nodes and nodes[0].op_type == "Relu":
                end, activation = nodes.pop(0), "relu"
            sides = scales[name], scales[end.output[0]]
            data = integer_layer(network, data, next(constants), sides, node, activation)
        name = end.output[0]
    network.output(last, data)
    return emulate(network.to_bytes(), steps), scales[last]


def test_the_digits_build_is_simulated_as_the_exact_emulator_runs_it():
    images, labels = np.load(DIGITS / "images.npy"), np.loadtxt(DIGITS / "labels.txt")
    np.save("x.npy", images[:32])
    assert package.build(DIGITS / "digits.onnx", **INT8).equalised
    steps, scale = integer_results(images, "logits")
    powers = np.exp(steps.reshape(-1, 10) * scale)
    exact = powers / powers.sum(axis=1, keepdims=True)
    with package.load("out") as model:
        simulated = model.run(images)["digit"]
    assert np.mean(exact.argmax(axis=1) == labels) >= 0.97
    assert np.mean(exact.argmax(axis=1) == simulated.argmax(axis=1)) >= 0.995
    assert np.mean(np.abs(exact - simulated).max(axis=1) < 0.001) > 0.85


def test_a_depthwise_build_is_simulated_as_the_exact_emulator_runs_it():
    """The last layer only copies, so that the output shows the steps of the tensor before it."""
    net, features = depthwise_network()
    net.save(net.node("Conv", features, np.eye(8)[..., None, None], name="copy", output="y"))
    np.save("x.npy", samples())
    assert package.build("model.onnx", fp16_nodes="copy", **INT8).equalised
    x = samples(seed=2)
    last = onnx.load("out/dla.onnx").graph.node[-1].input[0]
    steps, scale = integer_results(x, last)
    scale *= constants_of("out/dla.onnx")[-1][0].sum(axis=1)
    with package.load("out") as model:
        simulated = np.rint(model.run(x)["y"] / scale)
    assert np.abs(steps - simulated).max() <= 4 and np.mean(steps == simulated) > 0.99
    expected = tensors_of("model.onnx", x)["y"]
    exact_noise, simulated_noise = (noise_share(y * scale, expected) for y in (steps, simulated))
    assert exact_noise < 0.1 and simulated_noise == pytest.approx(exact_noise, rel=0.1)
