"""`run MODEL.onnx --calib`, against the exact emulator and against arithmetic in NumPy."""

import runpy
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from dlatool import inspect
from tests.support.commands import DIGITS
from tests.support.onnx_models import CACHES, Net, needs_real_models

TWIN, IMAGES = DIGITS / "digits.onnx", DIGITS / "images.npy"
X = np.random.default_rng(0).normal(size=(6, 3, 2, 2)).astype(np.float32)
# Powers of two, so that no rounding is near a tie by accident.
FINE, COARSE = 2**-5, 2**-2


def rounded(values, scale):
    return np.clip(np.rint(values / scale), -128, 127) * scale


def write_cache(scales):
    lines = (f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items())
    Path("in.cache").write_text("TRT-8602-EntropyCalibration2\n" + "".join(lines))


@pytest.fixture
def simulate(dlatool):
    """The report. The output is in y.npy."""

    def simulate(model, scales, *options):
        write_cache(scales)
        np.save("x.npy", X)
        files = ("-i", "x.npy", "--calib", "in.cache", "-o", "y.npy")
        return dlatool("run", model, *files, "--format", "json", *options)

    return simulate


def save_convolution():
    """With filters so unlike in size that one scale for both would erase the smaller."""
    weights = np.array([[100, -31.3, 7.7], [0.01, 0.0042, -0.0077]], np.float32)
    net = Net()
    y = net.node("Conv", net.input([1, 3, 2, 2]), weights[..., None, None], output="y")
    return net.save(y), weights


@pytest.mark.parametrize(("brightness", "accuracies"), [(1, (0.97, 1)), (0.12, (0.5, 0.8))])
def test_the_twin_is_within_five_points_of_the_exact_emulator(dlatool, brightness, accuracies):
    np.save("dimmed.npy", np.load(IMAGES) * np.float32(brightness))
    calibrating = ("calibrate", TWIN, "-i", "dimmed.npy", "--method", "minmax", "-o", "in.cache")
    scales = dlatool(*calibrating, "--format", "json").succeeded().json["scales"]
    # As in the example, the pixels and the shares are known to lie from 0 to 1.
    scales |= {"image": 1 / 127, "digit": 1 / 127}
    write_cache(scales)
    weights = {each.name: numpy_helper.to_array(each) for each in onnx.load(TWIN).graph.initializer}
    compile_network = runpy.run_path(DIGITS / "regenerate.py")["compile_network"]
    Path("model").write_bytes(compile_network(weights, scales))
    options = ("--calib", "in.cache", "-i", IMAGES, "--labels", DIGITS / "labels.txt")
    exact, simulated = (
        dlatool("run", model, *options, "--format", "json").succeeded().json["accuracy"]["top1"]
        for model in ("model", TWIN)
    )
    assert accuracies[0] <= exact <= accuracies[1]
    assert simulated == pytest.approx(exact, abs=0.05)


def test_it_says_that_it_is_a_simulation(dlatool):
    command = ("run", TWIN, "--calib", DIGITS / "digits.cache", "-i", DIGITS / "seven.npy")
    assert "a simulation of int8" in dlatool(*command).succeeded().stdout
    report = dlatool(*command, "--format", "json").succeeded().json
    assert (report["backend"], report["simulated"], report["unscaled"]) == ("onnx", "int8", [])


@pytest.mark.parametrize("scale", [2**-16, 2])
def test_tensors_are_clipped_and_weights_are_rounded_for_each_channel(simulate, scale):
    model, weights = save_convolution()
    simulate(model, {"x": 2**-7, "y": scale}, "--allow-clipping").succeeded()
    weights = rounded(weights, np.abs(weights).max(axis=1, keepdims=True) / 127)
    expected = rounded(np.einsum("kc,nchw->nkhw", weights, rounded(X, 2**-7)), scale)
    np.testing.assert_array_equal(np.load("y.npy"), expected)


@pytest.mark.parametrize("entry", [{}, {"y": 0}, {"y": np.inf}])
def test_a_layer_that_lacks_a_scale_is_listed_and_is_in_fp16(simulate, entry):
    net = Net()
    negated = net.node("Neg", net.input([1, 3, 2, 2]), output="negated")
    model = net.save(net.node("Mul", negated, 1 / 3, output="y"))
    outcome = simulate(model, {"x": FINE, "negated": FINE, **entry}).succeeded()
    assert outcome.json["unscaled"] == ["y"] and "no scale for 1 of 3" in outcome.stderr
    expected = -rounded(X, FINE).astype(np.float16) * np.float16(1 / 3)
    np.testing.assert_array_equal(np.load("y.npy"), expected)


def test_the_tensor_before_a_batch_normalisation_is_not_rounded(simulate):
    net = Net()
    copy = np.eye(3, dtype=np.float32)[..., None, None]
    inner = net.node("Conv", net.input([1, 3, 2, 2]), copy, output="inner")
    terms = ([2.0] * 3, [0.0] * 3, [0.0] * 3, [1.0] * 3)
    model = net.save(net.node("BatchNormalization", inner, *terms, epsilon=0.0, output="y"))
    simulate(model, {"x": FINE, "inner": 100, "y": 2 * FINE}).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), 2 * rounded(X, FINE))


def test_tensors_behind_an_operator_of_onnx_runtimes_own_are_rounded_too(simulate):
    net = Net()
    unknown = net.node("Gelu", net.input([1, 3, 2, 2]), domain="com.microsoft", output="gelu")
    model = net.save(net.node("Neg", net.node("Neg", unknown, output="inner")))
    assert "gelu" in simulate(model, {"x": FINE, "inner": COARSE}).succeeded().json["unscaled"]
    y = np.load("y.npy")
    assert y.any() and np.array_equal(y, rounded(y, COARSE))


def test_a_last_softmax_is_in_fp16_whatever_its_scale(simulate):
    net = Net()
    x = net.node("Conv", net.input([1, 3, 2, 2]), np.eye(3)[..., None, None], output="logits")
    model = net.save(net.node("Softmax", x, axis=1, output="y"))
    simulate(model, {"x": FINE, "logits": FINE, "y": 1e-4}).succeeded()
    powers = np.exp(rounded(X, FINE))
    assert np.load("y.npy") == pytest.approx(powers / powers.sum(axis=1, keepdims=True), abs=1e-3)


def test_a_cache_that_does_not_serve_is_refused(simulate):
    model, _ = save_convolution()
    simulate(model, {"other": FINE}).failed(3, "no scale for 2 of the 2", "dlatool calibrate")
    simulate(model, {"x": FINE}).failed(3, "such as 'y'", "100% of the model would not be in int8")
    simulate(model, {"x": FINE, "y": -1}).failed(3, "'y' is -1, and must be positive")


@needs_real_models
def test_a_cache_that_tensorrt_wrote(dlatool):
    net = Net()
    x = net.input([1, 3, 2, 2], "000_net")
    model = net.save(net.node("Neg", x, output="unknown"))
    np.save("x.npy", X)
    cache = CACHES / "yolov3-tiny-416.cache"
    outcome = dlatool(
        "run", model, "-i", "x.npy", "--calib", cache, "-o", "y.npy", "--allow-clipping"
    ).succeeded()
    assert "'unknown'" in outcome.stderr
    scale = np.frombuffer(bytes.fromhex("3c010a14"), ">f4")[0]
    np.testing.assert_allclose(np.load("y.npy"), -rounded(X, scale), rtol=2**-11)


def test_layers_ranks_each_tensor_by_its_own_harm(simulate):
    net = Net()
    half = net.node("Mul", net.input([1, 3, 2, 2]), 0.5, name="halve", output="half")
    model = net.save(net.node("Flatten", half, output="y"))
    scales = {"x": FINE, "half": 2**-8, "y": COARSE}
    layers = simulate(model, scales, "--layers", "--limit", 1).succeeded().json["layers"]
    exact = {"x": X[0], "half": X[0] / 2, "y": X[0] / 2}
    errors = {name: rounded(values, scales[name]) - values for name, values in exact.items()}
    sensitivities = {name: errors[name].var() / values.var() for name, values in exact.items()}
    assert [each["name"] for each in layers] == sorted(
        sensitivities, key=sensitivities.get, reverse=True
    )
    assert {each["name"]: each["harm"] for each in layers} == pytest.approx(sensitivities, rel=0.02)
    (half,) = (each for each in layers if each["name"] == "half")
    assert (half["node"], half["readers"]) == ("halve", ["Flatten_1"])
    snr = np.sum(exact["half"] ** 2) / np.sum(errors["half"] ** 2)
    assert half["snr_db"] == pytest.approx(10 * np.log10(snr), rel=1e-4)
    assert half["saturated_share"] == np.mean(np.abs(exact["half"]) > 0.5)


def test_layers_takes_every_sample_of_a_small_model_and_tensors_with_no_axes(simulate):
    net = Net()
    x = net.input([1, 3, 2, 2])
    model = net.save(net.node("Sub", x, net.node("ReduceMean", x, keepdims=0, output="mean")))
    scales = {"x": 2**-7, "mean": FINE}
    layers = simulate(model, scales, "--layers", "--allow-clipping").succeeded().json["layers"]
    assert [each["name"] for each in layers] == ["x", "mean"]
    assert layers[0]["saturated_share"] == np.mean(np.abs(X) > 1)


def test_layers_draws_bars_and_needs_a_cache(dlatool):
    command = ("run", TWIN, "-i", DIGITS / "seven.npy", "--layers")
    harmless = dlatool(*command, "--calib", DIGITS / "digits.cache").succeeded().stdout
    assert ("#" in harmless, "##" in harmless) == (True, False)
    write_cache({each.name: 0.05 for each in inspect(DIGITS / "digits.cache").scales} | {"sums": 9})
    assert "#" * 12 in dlatool(*command, "--calib", "in.cache").succeeded().stdout
    dlatool(*command).failed(2, "--calib")
