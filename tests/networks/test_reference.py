"""`run --expect MODEL`: what it joins, what it counts, and what it must not pass."""

from pathlib import Path

import numpy as np
import pytest

from tests.doubles.build import double_model, tensor
from tests.support.commands import DIGITS
from tests.support.networks import write_identity
from tests.support.onnx_models import Net

TWIN, LOADABLE, CACHE = (DIGITS / f"digits.{kind}" for kind in ("onnx", "loadable", "cache"))
IMAGES, LABELS = DIGITS / "images.npy", DIGITS / "labels.txt"
SCORES = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
BIAS = np.array([0.8, 0, 0, 0], np.float32)


def save_sums(path, batch=1, given="x", shape=(4,), **added):
    """Each keyword is an output, and what it adds to the input."""
    net = Net()
    x = net.input([batch, *shape], given)
    outputs = [net.node("Add", x, np.float32(each), output=name) for name, each in added.items()]
    return net.save(*outputs, path=path)


@pytest.fixture
def against(dlatool):
    np.save("x.npy", SCORES)

    def against(ours, theirs, *options):
        return dlatool("run", ours, "-i", "x.npy", "--expect", theirs, "--format=json", *options)

    return against


def test_a_loadable_against_its_twin(dlatool):
    command = ("run", LOADABLE, "--calib", CACHE, "-i", IMAGES, "--labels", LABELS)
    outcome = dlatool(*command, "--expect", TWIN, "--min-agreement", "99%", "-o", "y.npy")
    ours = np.load("y.npy").reshape(-1, 10).argmax(1)
    theirs, labels = np.load(DIGITS / "float-model-output.npy").argmax(1), np.loadtxt(LABELS)
    figures = (np.mean(a == b) for a, b in ((theirs, labels), (ours, labels), (ours, theirs)))
    line = "float {:.1%}, emulated DLA {:.1%}, agree {:.1%}".format(*figures)
    assert line in outcome.succeeded().stdout
    assert "digits.onnx, run on the CPU, with ONNX Runtime" in outcome.stdout
    assert "warning" not in outcome.stderr


@pytest.mark.parametrize("batches", [(1, 1), (3, 7), (64, 1)])
def test_the_figures_are_numpys_whatever_the_batches(against, batches):
    ours, theirs = save_sums("a.onnx", batches[0], y=BIAS), save_sums("b.onnx", batches[1], y=0)
    labels = np.where(np.arange(100) % 10, SCORES.argmax(1), 3)
    np.savetxt("labels.txt", labels, fmt="%d")
    report = against(ours, theirs, "--labels", "labels.txt").failed(1).json
    chosen = (SCORES + BIAS).argmax(1)
    assert report["accuracy"]["top1"] == np.mean(chosen == labels)
    assert report["accuracy"]["reference_top1"] == np.mean(SCORES.argmax(1) == labels)
    assert report["accuracy"]["agreement"] == np.mean(chosen == SCORES.argmax(1))
    assert report["comparisons"][0]["max_abs_error"] == pytest.approx(0.8)


def test_each_gate_holds_to_the_sample(against):
    models = save_sums("a.onnx", y=BIAS), save_sums("b.onnx", y=0)
    np.savetxt("labels.txt", SCORES.argmax(1), fmt="%d")
    changed = np.count_nonzero((SCORES + BIAS).argmax(1) != SCORES.argmax(1))
    drop = ("--labels", "labels.txt", "--max-accuracy-drop")
    assert against(*models, "--min-agreement", f"{100 - changed}%").code == 0
    assert against(*models, "--min-agreement", f"{101 - changed}%").code == 1
    assert against(*models, *drop, f"{changed}%").code == 0
    assert against(*models, *drop, f"{changed - 1}%").code == 1
    assert against(*models, *drop, "100%", "--atol", 0.1).code == 1


def test_nan_agrees_with_nothing(against):
    models = save_sums("a.onnx", y=np.nan), save_sums("b.onnx", y=np.nan)
    assert against(*models, "--min-agreement", "1%").failed(1).json["accuracy"]["agreement"] == 0


@pytest.mark.parametrize("gate", ["--min-agreement=99%", "--max-accuracy-drop=1%"])
def test_a_gate_that_a_constant_would_meet_does_not_decide_alone(against, gate):
    reference = save_sums("reference.onnx", y=BIAS * 100)
    np.savetxt("labels.txt", np.arange(100) % 4, fmt="%d")
    gates = (gate, "--labels", "labels.txt")
    against(save_sums("near.onnx", y=BIAS * 101), reference, *gates).succeeded()
    report = against(save_sums("far.onnx", y=BIAS * 300), reference, *gates).failed(1).json
    assert report["accuracy"]["agreement"] == 1
    assert report["comparisons"][0]["lost_signal"]


def test_a_model_against_itself_is_doubted(against):
    model = save_sums("a.onnx", y=0)
    assert "its own reference" in against(model, f"./{model}").succeeded().json["warnings"][0]


def test_names_join_before_places(against):
    ours = save_sums("a.onnx", p=1, q=2)
    assert against(ours, save_sums("b.onnx", q=2, p=1)).code == 0
    assert against(ours, save_sums("c.onnx", q=1, p=2)).code == 1


def test_lone_tensors_join_whatever_their_names_and_unit_axes(against):
    theirs = save_sums("b.onnx", given="data", shape=(4, 1, 1), z=1)
    assert "comparing 'y' with 'z'" in against(save_sums("a.onnx", y=1), theirs).succeeded().stderr


def test_outputs_that_could_be_swapped_are_not_guessed_at(against):
    against(save_sums("a.onnx", p=1, q=2), save_sums("b.onnx", r=1, s=2)).failed(2, "bind:")


def test_an_output_that_either_lacks_fails_unless_one_is_chosen(against):
    two, one = save_sums("a.onnx", p=1, q=2), save_sums("b.onnx", p=1)
    assert (against(two, one).code, against(one, two).code) == (1, 1)
    assert against(two, f"p={one}").succeeded().json["warnings"] == [
        "there is no reference for 'q'"
    ]


def test_a_model_without_its_end_is_held_to_the_tensor_inside(against):
    net = Net()
    whole = net.save(net.node("Relu", net.node("Add", net.input([1, 4]), 1.0, output="y")))
    assert "tensors inside" in against(save_sums("a.onnx", y=1), whole).succeeded().stderr
    assert against(save_sums("a.onnx", y=2), whole).code == 1


def test_other_inputs_are_refused(against):
    theirs = save_sums("b.onnx", shape=(2, 2), y=0)
    against(save_sums("a.onnx", y=0), theirs).failed(3, "is 4, and one of 'x' in b.onnx is 2x2")


def test_a_shape_may_be_for_the_model_under_test_alone(against):
    ours, theirs = save_sums("a.onnx", "N", y=1), save_sums("b.onnx", given="data", y=1)
    assert against(ours, theirs, "--shape", "x=8x4").succeeded().json["passed"]


def test_an_option_that_neither_model_takes_is_named(dlatool):
    onnx_pair = ("run", TWIN, "-i", IMAGES, "--expect", TWIN)
    dlatool(*onnx_pair, "--scale", 0.1).failed(2, "--scale does not apply")
    assert "--core has no effect" in dlatool(*onnx_pair, "--core", 1).succeeded().stderr
    loadable_pair = ("run", LOADABLE, "--calib", CACHE, "-i", IMAGES, "--expect", LOADABLE)
    dlatool(*loadable_pair, "--shape", "1x1x8x8").failed(2, "--shape does not apply")


def test_a_loadable_as_the_reference_needs_its_scales(dlatool):
    command = ("run", TWIN, "-i", IMAGES, "--limit", 20, "--atol", 0.05, "--expect")
    dlatool(*command, LOADABLE).failed(3, "--scale NAME=VALUE")
    scales = ("--scale", f"image={1 / 127}", "--scale", f"digit={1 / 127}")
    assert "run on the cpu emulator" in dlatool(*command, LOADABLE, *scales).succeeded().stdout
    dlatool(*command, LOADABLE, *scales, "--scale", "digits=1").failed(2, "named 'digits'")
    Path("p.yaml").write_text(f"version: 1\nstages:\n  - {{model: {LOADABLE}, calib: {CACHE}}}\n")
    dlatool(*command, "p.yaml").succeeded()


def test_the_reference_gets_the_samples_before_they_are_clipped(against):
    write_identity((4, 1, 1))
    scales = ("--scale", "x=0.01", "--scale", "x_out=0.01")
    report = against("model", save_sums("b.onnx", y=0), *scales).failed(1).json
    lost = np.abs(SCORES - SCORES.clip(-1.28, 1.27)).max()
    assert report["comparisons"][0]["max_abs_error"] == pytest.approx(lost)


def test_on_a_board_an_open_loadable_is_emulated_for_an_onnx_model(board):
    command = ("run", TWIN, "--calib", CACHE, "-i", DIGITS / "seven.npy", "--atol", 0.05)
    reference = board(*command, "--expect", LOADABLE, "--format=json").succeeded().json["reference"]
    assert (reference["backend"], reference["emulated"]) == ("cpu", True)


def test_on_a_board_a_padded_fourth_channel_is_no_mismatch(board):
    shape = (2, 4, 3, 5)
    ports = [tensor("x", shape, "float16", "dla_hwc4")], [tensor("y", shape, "float16", "chw16")]
    Path("model").write_bytes(double_model(*ports))
    np.save("x.npy", np.random.default_rng(0).integers(-99, 99, (5, 3, 3, 5)).astype(np.float32))
    net = Net()
    padded = net.node("Pad", net.input([1, 3, 3, 5], "image"), [0, 0, 0, 0, 0, 1, 0, 0])
    outcome = board("run", "model", "-i", "x.npy", "--expect", net.save(padded), "--exact")
    assert "on DLA core 0" in outcome.succeeded().stdout and "PASSED" in outcome.stdout
