"""`build` writes no ruined model, simulates fp16, and suggests commands that work."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dlatool as package
from tests.support.commands import DIGITS
from tests.support.onnx_models import MODELS, PHOTOS, Net, by_onnx_runtime, needs_real_models

SHAPE = (1, 3, 8, 8)
EYE = np.eye(3).reshape(3, 3, 1, 1)
X = np.random.default_rng(0).random((16, *SHAPE[1:]), "f4")


@pytest.fixture
def build(dlatool):
    def build(*flags, model="model.onnx"):
        return dlatool("build", model, "-o", "out", "--no-compile", "--format=json", *flags)

    return build


@pytest.fixture
def paste(dlatool):
    return lambda command: dlatool(*shlex.split(command)[1:], "--format=json")


def save_chain(*factors, path="model.onnx"):
    """Convolutions named n0, n1 and so on, with a Relu between each two."""
    net = Net()
    x = net.input(SHAPE)
    for at, factor in enumerate(factors):
        x = net.node("Relu", x) if at else x
        x = net.node("Conv", x, EYE * factor, name=f"n{at}", output=f"y{at}")
    return net.save(x, path=path)


def save_detector():
    """Its boxes, in pixels, are in one tensor with its scores."""
    net = Net()
    x = net.node("Relu", net.conv(net.input([1, 3, 16, 16]), 3, 16, 3))
    boxes = net.node("Mul", net.node("Sigmoid", net.conv(x, 16, 4)), 640.0)
    logits = net.node("Conv", x, net.weights(20, 16, 1, 1), np.full(20, -4.0))
    scores = net.node("Sigmoid", logits, output="scores")
    np.save("x.npy", 2 * net.random.normal(size=(8, 3, 16, 16)).astype("f4"))
    return net.save(net.node("Concat", boxes, scores, axis=1, output="y"))


def test_boxes_do_not_hide_lost_scores_from_run_or_layers(dlatool):
    model = save_detector()
    dlatool("calibrate", model, "-i", "x.npy", "-o", "cache").succeeded()
    checks = ("--expect", model, "--min-cosine=0.999", "--layers", "--format=json", "-o", "y.npy")
    report = dlatool("run", model, "--calib=cache", "-i", "x.npy", *checks).failed(1).json
    assert not np.load("y.npy")[:, 4:].any()
    (comparison,) = report["comparisons"]
    assert comparison["cosine"] > 0.999
    assert "channels 4-23" in comparison["lost_signal"][0]
    assert {tensor["name"] for tensor in report["layers"][:2]} == {"scores", "y"}


@pytest.mark.parametrize("limit", [(), ("--min-cosine=0.999",), ("--min-cosine=-1",)])
def test_one_large_sample_hides_no_others(build, paste, limit):
    np.save("x.npy", X * np.float32([300, *[0.3] * 15]).reshape(-1, 1, 1, 1))
    flags = ("--int8", "-i", "x.npy", "--method=minmax", *limit)
    report = build(*flags, model=save_chain(1, 1, 1)).failed(1).json
    assert "sample 1 and 14 other samples" in report["problems"][0]
    assert (report["passed"], report["files"], Path("out").exists()) == (False, [], False)
    assert paste(report["fix_command"]).succeeded().json["precision"] == "fp16"


def test_the_floor_is_mended_by_the_printed_command_and_replaced_by_a_limit(build, paste, dlatool):
    """One channel is a hundred times the others, which are left a few steps."""
    net = Net()
    x = net.node("Conv", net.input(SHAPE), EYE)
    x = net.node("Conv", x, np.diag([180.0, 1, 1]).reshape(3, 3, 1, 1))
    x = net.node("Conv", x, np.diag([1 / 180, 1, 1]).reshape(3, 3, 1, 1))
    net.save(net.node("Conv", x, EYE), path="a model.onnx")
    np.save("my x.npy", 2 * X - 1)
    samples = ("-i", "my x.npy", "--shape=x=1x3x8x8")
    dlatool("calibrate", "a model.onnx", *samples, "--method=minmax", "-o", "a.cache").succeeded()
    flags = ("--int8", "--calib=a.cache", *samples)
    failed = build(*flags, model="a model.onnx").failed(1).json
    assert not Path("out").exists()
    mended = paste(failed["fix_command"]).succeeded().json
    assert (mended["precision"], mended["cosine"] > 0.99) == ("int8", True)
    assert paste(mended["check_command"]).succeeded().json["passed"]
    tolerated = build(*flags, "--min-cosine=0.8", model="a model.onnx").succeeded().json
    assert (tolerated["fp16_nodes"], tolerated["cosine"]) == ([], failed["cosine"])


@needs_real_models
def test_a_face_detector_that_finds_no_face_is_not_written(build, paste, dlatool):
    samples = ("-i", PHOTOS, "--resize", "--mean=127", "--std=128")
    model = MODELS / "ultraface-slim-320.onnx"
    dlatool("calibrate", model, *samples, "--method=entropy", "-o", "a.cache").succeeded()
    flags = ("--int8", "--calib=a.cache", *samples)
    failed = build(*flags, model=model).failed(1).json
    assert failed["cosine"] > 0.999
    assert "'scores'" in failed["problems"][0]
    paste(paste(failed["fix_command"]).succeeded().json["check_command"]).succeeded()
    with package.load("out") as model:
        assert model.run(PHOTOS / "astronaut.jpg")["scores"][..., 1].max() > 0.9


@needs_real_models
@pytest.mark.parametrize(("size", "finds_text"), [(160, False), (320, True)])
def test_a_real_text_detector_passes_in_fp16(build, dlatool, paste, size, finds_text):
    model = MODELS / "ppocrv3_det_en.onnx"
    flags = (f"--shape=1x3x{size}x{size}", "--preset=imagenet", "-i", PHOTOS)
    report = build(*flags, model=model).succeeded().json
    assert (report["cosine"] is not None) == finds_text
    paste(report["check_command"]).succeeded()
    dlatool("run", "out", "-i", PHOTOS, "--expect", model).succeeded()
    if not finds_text:
        build(*flags, "--int8", model=model).failed(3, "finds nothing in these samples")


def test_the_digits_are_judged_on_samples_that_set_no_scale(build, paste):
    report = build("--int8", "-i", DIGITS / "images.npy", model=DIGITS / "digits.onnx").json
    assert (report["passed"], report["validation_samples"]) == (True, 40)
    paste(report["check_command"]).succeeded()


def test_a_held_out_sample_sets_no_scale(build):
    x = np.concatenate([X, X]) / 2
    x[2, 0, 0, 0] = 0.6
    np.save("x.npy", x)
    build("--int8", "-i", "x.npy", "--method=minmax", model=save_chain(1, 1)).succeeded()
    scales = package.inspect("out/scales.cache").scales
    assert (scales[0].name, scales[0].range) == ("x", pytest.approx(X.max() / 2))


def test_the_printed_check_has_room_where_the_held_out_samples_are_the_easy_ones(build, paste):
    x = np.random.default_rng(0).normal(size=(30, *SHAPE[1:])).astype("f4")
    x[::5] *= 1.5
    np.save("x.npy", x)
    flags = ("--int8", "-i", "x.npy", "--method=percentile", "--percentile=96")
    report = build(*flags, model=save_chain(1)).succeeded().json
    (comparison,) = paste(report["check_command"]).succeeded().json["comparisons"]
    assert report["held_out"]
    assert comparison["cosine"] < 0.995 < report["cosine"]
    assert report["check_command"].endswith("--min-cosine 0.98")


@pytest.mark.parametrize("factor", [255, 1 / 10_000])
def test_samples_that_do_not_suit_a_cache_are_refused(build, dlatool, factor):
    np.save("x.npy", X)
    np.save("other.npy", X * np.float32(factor))
    dlatool("calibrate", save_chain(1, 1), "-i", "x.npy", "-o", "cache").succeeded()
    build("--int8", "--calib=cache", "-i", "other.npy").failed(3, "scales are for other data")


def test_a_choice_is_judged_by_the_scores_before_it(build, paste):
    net = Net()
    x = net.node("Flatten", net.conv(net.input([1, 3, 1, 1]), 3, 16))
    x = net.node("Gemm", x, net.weights(10, 16), transB=1)
    net.save(net.node("ArgMax", x, axis=1))
    np.save("x.npy", net.random.normal(size=(200, 3, 1, 1)).astype("f4"))
    report = build("--int8", "-i", "x.npy", "--method=minmax").succeeded().json
    assert 0.9 < paste(report["check_command"]).succeeded().json["accuracy"]["agreement"] < 1


def test_without_samples_accuracy_is_said_to_be_unmeasured(build, dlatool):
    report = build(model=save_chain(1)).succeeded().json
    assert "accuracy is unmeasured" in report["warnings"][0]
    assert (report["cosine"], "passed" in report) == (None, False)
    view = dlatool("build", "model.onnx", "-o", "out", "--no-compile").stdout
    assert "UNMEASURED" in view and "exactly" not in view


def test_a_cache_for_another_model_is_refused(build):
    Path("one.cache").write_text("TRT-100300-EntropyCalibration2\nx: 3c010204\ny0: 3c010204\n")
    build("--int8", "--calib=one.cache", model=save_chain(1, 1, 1)).failed(3, "another model")


@pytest.mark.parametrize("jetpack", [6, 7])
def test_a_folder_rounds_weights_and_every_tensor_to_fp16(build, jetpack):
    build(f"--jetpack={jetpack}", model=save_chain(1 / 3, 1 / 7, 11.1)).succeeded()
    expected = X.astype(np.float16)
    for factor in (1 / 3, 1 / 7, 11.1):
        expected = expected * np.float16(factor)
    with package.load("out") as model:
        assert model.simulated == "fp16"
        np.testing.assert_array_equal(model.run(X)["y2"], expected)


@pytest.mark.parametrize(
    "flags", ["", "--jetpack=7", "--int8 --fp16-nodes=n0", "--int8 --fp16-nodes=n1"]
)
def test_a_build_that_overflows_names_the_tensor(build, flags):
    np.save("x.npy", X * 255)
    report = build("-i", "x.npy", *flags.split(), model=save_chain(1e3, 1e-3)).failed(1).json
    # In int8 the tensor fits, until the last layer reads it in fp16.
    assert ("'t1'" if flags.endswith("n1") else "'y0' of node 'n0'") in report["problems"][0]
    assert not Path("out").exists()


def test_an_overflow_late_in_a_model_can_be_left_to_the_host(build, paste):
    np.save("x.npy", X * 255)
    report = build("-i", "x.npy", model=save_chain(1, 1e3, 1e-3)).failed(1).json
    assert paste(report["fix_command"]).succeeded().json["cut"] == ["t1"]


@pytest.mark.parametrize("jetpack", [6, 7])
@pytest.mark.parametrize("sign", [1, -1])
def test_running_keeps_an_overflow_even_if_a_relu_would_hide_it(build, dlatool, jetpack, sign):
    build(f"--jetpack={jetpack}", model=save_chain(sign * 1e3, 1e-3)).succeeded()
    np.save("x.npy", X * 255)
    outcome = dlatool("run", "out", "-i", "x.npy", "-o", "y.npy").failed(1)
    assert "'y0' of node 'n0' exceeds 65,504" in outcome.stdout
    assert not np.isfinite(np.load("y.npy")[X * 255_000 > 65520]).any()


@pytest.mark.parametrize("flags", [(), ("--int8",), ("--int8", "--jetpack=7")])
def test_inputs_meet_the_same_limits_as_on_a_dla(build, dlatool, flags):
    np.save("x.npy", X)
    # With minmax, the range of the input is just that of the samples.
    method = ["--method=minmax"] if flags else []
    build("-i", "x.npy", *flags, *method, model=save_chain(1, 1)).succeeded()
    np.save("nan.npy", np.where(X.max() == X, np.nan, X))
    np.save("large.npy", X * (255 if flags else 1e5))
    np.save("small.npy", X / 255)
    running = ("run", "out", "-o", "y.npy", "--format=json", "-i")
    dlatool(*running, "large.npy").failed(3, "of large.npy is beyond", "--allow-clipping")
    assert not Path("y.npy").exists()
    (given,) = dlatool(*running, "large.npy", "--allow-clipping").succeeded().json["inputs"]
    assert given["clipped_share"] == pytest.approx(1 if flags else np.mean(X > 0.6552), abs=0.01)
    if flags:
        dlatool(*running, "nan.npy").failed(3, "NaN")
        dlatool(*running, "small.npy").failed(3, "rounds to 0 or 1 steps")
    else:
        dlatool(*running, "nan.npy").succeeded()
        assert np.isnan(np.load("y.npy")[X.max() == X]).all()


def test_overflow_between_onnx_stages_is_as_for_the_lone_model(dlatool):
    net = Net()
    net.save(net.node("Relu", net.input(SHAPE, "y0", "float16"), output="z"), path="half.onnx")
    stages = f"- model: {save_chain(1)}\n- model: half.onnx"
    Path("half.yaml").write_text(f"version: 1\nstages:\n{stages}")
    np.save("x.npy", X * 1e5)
    for model in ("half.onnx", "half.yaml"):
        dlatool("run", model, "-i", "x.npy").failed(3, "is beyond 65504")
        dlatool("run", model, "-i", "x.npy", "--allow-clipping", "-o", "y.npy").succeeded()
        np.testing.assert_array_equal(np.load("y.npy"), np.minimum(X * 1e5, 65504).astype("f2"))


@pytest.mark.parametrize(
    "ending",
    [("ReduceSum", [2, 3]), ("Div", 1e-5), ("Mul", 1e5), ("Add", 1e5), ("Clip", -1e9, 1e9)],
    ids=lambda ending: ending[0],
)
def test_the_dla_gets_no_constant_beyond_fp16(build, dlatool, ending):
    net = Net()
    x = net.node("Conv", net.input([1, 3, 256, 256]), EYE)
    net.save(net.node(ending[0], x, *ending[1:]))
    np.save("x.npy", net.random.random((1, 3, 256, 256), "f4") / 4)
    build("-i", "x.npy").succeeded()
    constants = map(numpy_helper.to_array, onnx.load("out/dla.onnx").graph.initializer)
    assert max(np.abs(constant).max() for constant in constants) <= 65504
    dlatool("run", "out", "-i", "x.npy", "--expect", "model.onnx").succeeded()


def test_a_divisor_for_each_channel_may_be_beyond_fp16(build):
    divisors = np.float32([1e-6, 1, 3e5]).reshape(3, 1, 1)
    net = Net()
    net.save(net.node("Div", net.node("Conv", net.input(SHAPE), EYE), divisors))
    build().succeeded()
    x = (X[:1] + 1) * np.float32([1e-3, 1, 3e4]).reshape(3, 1, 1)
    with package.load("out") as model:
        (output,) = model.run(x).values()
    assert output == pytest.approx(x / divisors, rel=0.005)


def test_weights_beyond_fp16_do_not_fit(build):
    build(model=save_chain(1e6)).failed(5, "node 'n0'", "A constant reaches 1e+06")


@pytest.mark.parametrize(
    "node",
    [
        ("Min", 100.0),
        ("Min", 0.25),
        ("Max", -100.0),
        ("Clip", -100.0, 20.0),
        ("Clip", "", 6.0),
        ("Clip", -0.375, 0.375),
        ("Clip", -100.0, 0.0),
    ],
    ids=str,
)
def test_a_bound_is_as_exact_in_fp16_once_rewritten(build, node):
    net = Net()
    net.save(net.node(node[0], net.node("Conv", net.input(SHAPE), EYE), *node[1:], output="y"))
    assert build().succeeded().json["fits"] == "rewritten"
    sizes = 10 ** np.random.default_rng(1).uniform(-3, 3, SHAPE)
    x = ((X[:1] - 0.5) * sizes).astype("f2").astype("f4")
    with package.load("out") as model:
        np.testing.assert_array_equal(model.run(x)["y"], by_onnx_runtime("model.onnx", x=x)["y"])
