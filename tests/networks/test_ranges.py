"""The ranges of `auto` and `mse`, and the scales that a build must take as they are."""

import tracemalloc

import numpy as np
import onnx
import pytest

import dlatool as package
from tests.networks.test_calibration import DISTRIBUTIONS, images, save_negation, save_network
from tests.networks.test_compiling import contents
from tests.networks.test_quantised_models import QuantisedNet
from tests.support.commands import in_warm_process
from tests.support.onnx_models import Net
from tests.support.uneven_graphs import (
    SIZES,
    UnevenNet,
    constants_of,
    ranges_in,
    samples,
    uneven_graph,
)

INT8 = {"output": "out", "no_compile": True, "int8": True, "input": "x.npy"}


def calibrated(model, x, **options):
    np.save("x.npy", np.asarray(x, np.float32))
    package.calibrate(model, input="x.npy", output="x.cache", **options)
    return ranges_in("x.cache")


def squared_error(values, limit):
    step = limit / 127
    return np.square(np.clip(np.rint(values / step), -127, 127) * step - values).sum()


@pytest.mark.parametrize("name", ["normal", "long-tailed", "after a Relu", "Laplace"])
def test_mse_has_the_least_error_that_a_search_finds(name):
    values = DISTRIBUTIONS.get(name, np.random.default_rng(0).laplace(size=400_000))
    chosen = calibrated(save_negation(4000), values.reshape(-1, 4000), method="mse")["y"]
    limits = np.abs(values).max() * np.linspace(0.5, 1.1, 31)
    errors = [squared_error(values, limit) for limit in limits]
    assert squared_error(values, chosen) < 1.03 * min(errors)
    assert chosen == pytest.approx(limits[np.argmin(errors)], rel=0.08)


def test_auto_clips_no_input_or_output_where_mse_does():
    x = np.random.default_rng(0).laplace(size=(16, 1, 300, 300))
    # A map so large is only sampled, and this place is not among the samples.
    x[3, 0, 0, 1] = 15
    net = Net()
    model = net.save(
        net.node("Neg", net.node("Neg", net.input([1, 1, 300, 300]), output="inner"), output="y")
    )
    peak = np.abs(x).max()
    assert max(calibrated(model, x, method="mse").values()) < 0.95 * peak
    ranges = calibrated(model, x)
    assert ranges["inner"] < 0.95 * peak
    assert min(ranges["x"], ranges["y"]) >= 0.9999 * peak


@pytest.mark.parametrize(
    ("activation", "top", "needed"),
    [
        (("Relu",), 2, 2),
        (("Clip", 0.0, 6.0), 50, 6),
        (("HardSwish",), 2, 3),
        (("HardSwish",), 10, 10),
        (("Sigmoid",), 50, 7),
        (("LeakyRelu",), 2, 100),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_read_by_another", [False, True])
def test_a_tensor_gets_no_range_for_what_its_activation_ignores(
    activation, top, needed, is_read_by_another
):
    net = Net(14)
    sums = net.node("Conv", net.input([1, 3, 8, 8]), np.eye(3)[..., None, None], output="sums")
    ends = [net.node(activation[0], sums, *activation[1:]), *[sums] * is_read_by_another]
    model = net.save(*(net.conv(end, 3, 3) for end in ends))
    ranges = calibrated(model, net.random.uniform(-100, top, (16, 3, 8, 8)), method="mse")
    assert ranges["sums"] == pytest.approx(100 if is_read_by_another else needed, rel=0.2)


def test_a_build_sees_the_flat_end_of_a_rewritten_hardswish():
    net = Net(14)
    sums = net.node(
        "Conv", net.input([1, 3, 8, 8]), np.eye(3)[..., None, None], [-12.0] * 3, output="sums"
    )
    net.save(net.conv(net.node("HardSwish", sums), 3, 3))
    np.save("x.npy", net.random.uniform(-16, 16, (16, 3, 8, 8)).astype("f4"))
    package.build("model.onnx", no_equalise=True, method="mse", **INT8)
    assert ranges_in()["sums"] == pytest.approx(4, rel=0.25)


@pytest.mark.parametrize("method", ["auto", "mse"])
def test_the_order_of_the_samples_changes_no_range(method):
    # The maps are large enough for only some of their places to be counted.
    model, x = save_network(side=80), images(6, side=80)
    x *= np.float32([1, 5, 0.1, 2, 1, 0.5]).reshape(-1, 1, 1, 1)
    assert calibrated(model, x, method=method) == calibrated(model, x[::-1], method=method)


def test_two_builds_give_the_same_bytes():
    """In two processes, so that sets of names and of nodes have two orders."""
    onnx.save(uneven_graph(["SiLU", "squeeze-and-excite", "Concat", "depthwise"]), "model.onnx")
    np.save("x.npy", samples(20))
    assert package.build("model.onnx", min_cosine=0.9995, **INT8).fp16_nodes
    flags = ("--no-compile", "--int8", "-i", "x.npy", "--min-cosine=0.9995")
    in_warm_process("build", "model.onnx", "-o", "again", *flags).succeeded()
    assert contents("again") == contents("out")


def test_a_build_with_a_cache_keeps_its_scales_and_the_weights():
    net = UnevenNet()
    sizes = SIZES**0.4
    model = net.save(net.layer(net.layer(net.node("Relu", net.stem(sizes)), sizes)))
    given = calibrated(model, samples())
    report = package.build(model, calib="x.cache", **INT8)
    assert (report.passed, report.method, report.equalised) == (True, None, 0)
    np.testing.assert_equal(constants_of("out/dla.onnx"), constants_of(model))
    assert len(ranges_in()) >= 4 and ranges_in().items() <= given.items()
    assert package.build(model, **INT8).equalised


def test_a_build_of_a_quantised_model_keeps_its_scales_and_its_weights():
    net = QuantisedNet()
    steps = net.random.integers(-126, 127, (8, 3, 3, 3))
    steps[:, 0, 0, 0] = 127
    scales = SIZES**0.4 / 500
    weights, bias = steps * scales.reshape(-1, 1, 1, 1), 10 * scales
    x = net.node(
        "Conv", net.pair(net.input([1, 3, 8, 8]), 0.04), net.pair(weights, scales, axis=0), bias
    )
    net.save(net.layer(net.pair(net.node("Relu", x), 0.03), 8))
    np.save("x.npy", samples())
    report = package.build("model.onnx", **INT8)
    assert (report.passed, report.method, report.equalised) == (True, None, 0)
    for built, original in zip(constants_of("out/dla.onnx")[0], (weights, bias), strict=True):
        np.testing.assert_allclose(built, original, rtol=1e-6)
    assert sorted(set(ranges_in().values())) == pytest.approx([127 * 0.03, 127 * 0.04])


def test_the_memory_of_a_build_does_not_grow_with_the_samples():
    net = UnevenNet()
    x = net.layer(net.node("Relu", net.stem(SIZES, side=64)), SIZES, strides=[4, 4])
    model = net.save(net.layer(x, strides=[4, 4]))

    def peak_bytes(count):
        np.save("x.npy", samples(count, side=64))
        tracemalloc.start()
        try:
            assert package.build(model, **INT8).equalised
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(2)  # for the imports
    many, few = peak_bytes(160), peak_bytes(32)
    # To keep the added samples alone would take 6 MB.
    assert many < few + 2_000_000


def test_pixels_get_no_room_beyond_their_bound(dlatool):
    net = UnevenNet()
    net.save(net.layer(net.input([1, 3, 8, 8]), depth=3))
    np.save("x.npy", np.clip(samples(8), 0, 1))
    scales = package.calibrate("model.onnx", "a.cache", input="x.npy").scales
    assert 127 * scales["x"] == pytest.approx(1, rel=0.05)
