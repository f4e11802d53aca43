"""The limits of `build` on a task's own accuracy: --max-accuracy-drop and --min-agreement."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import dlatool as package
from tests.support.uneven_graphs import CHANNELS, UnevenNet, samples, tensors_of

X = samples(100, side=1)
INT8 = ("--int8", "-i", "x.npy")
LABELS = ("--labels", "labels.txt")


@pytest.fixture
def build(dlatool):
    def build(*flags):
        return dlatool("build", "model.onnx", "-o", "out", "--no-compile", "--format=json", *flags)

    return build


@pytest.fixture
def paste(dlatool):
    return lambda command: dlatool(*shlex.split(command)[1:], "--format=json")


def save_classifier(offset=40.0):
    """Its features ride on an offset, so int8 changes some answers.

    Returns the original's answers, and the labels, of which a tenth differ from those.
    """
    net, eye = UnevenNet(), np.eye(CHANNELS)[..., None, None]
    x = net.layer(net.layer(net.input([1, 3, 1, 1]), depth=3))
    x = net.node("Conv", x, eye, [offset] * CHANNELS, name="up")
    x = net.node("Conv", x, eye, [-offset] * CHANNELS, name="down")
    net.save(net.node("Flatten", net.layer(x), output="y"))
    np.save("x.npy", X)
    answers = tensors_of("model.onnx", X)["y"].argmax(axis=1)
    labels = np.where(np.arange(len(X)) % 10, answers, (answers + 1) % CHANNELS)
    np.savetxt("labels.txt", labels, fmt="%d")
    return answers, labels


def answers_of_the_folder():
    with package.load("out") as model:
        return model.run(X)["y"].argmax(axis=1)


@pytest.mark.parametrize(
    ("flag", "loose", "strict"),
    [("--max-accuracy-drop", "40%", "3%"), ("--min-agreement", "60%", "97%")],
)
def test_a_limit_is_held_with_fp16_only_if_it_needs_that(build, paste, flag, loose, strict):
    answers, labels = save_classifier()
    flags = (*INT8, *LABELS * (flag == "--max-accuracy-drop"))

    def loss():
        given = answers_of_the_folder()
        if flag == "--min-agreement":
            return np.mean(given != answers)
        return np.mean(answers == labels) - np.mean(given == labels)

    assert build(*flags, flag, loose).succeeded().json["fp16_nodes"] == []
    assert 0.035 < loss() <= 0.4
    Path("out").rename("loose")

    report = build(*flags, flag, strict).succeeded().json
    assert {"up", "down"} <= set(report["fp16_nodes"]) and report["fp16_share"] < 1
    assert loss() < 0.035
    assert paste(report["check_command"]).succeeded().json["accuracy"] == report["accuracy"]
    failed = paste(report["check_command"].replace("run out", "run loose")).failed(1).json
    assert not failed["accuracy"]["passed"]


@pytest.mark.parametrize("precision", [(), ("--int8",), ("--int8", "--jetpack=7")], ids=str)
def test_labels_alone_report_the_accuracy_on_all_the_samples(build, paste, precision):
    answers, labels = save_classifier(offset=15.0)
    report = build("-i", "x.npy", *LABELS, *precision).succeeded().json
    accuracy, given = report["accuracy"], answers_of_the_folder()
    assert (accuracy["samples"], accuracy["reference_top1"]) == (100, 0.9)
    assert accuracy["top1"] == pytest.approx(np.mean(given == labels))
    assert accuracy["agreement"] == pytest.approx(np.mean(given == answers))
    checked = paste(f"{report['check_command']} --min-agreement 90%").succeeded().json
    assert checked["accuracy"] == accuracy


def test_a_limit_is_held_with_the_scales_of_a_cache(build):
    answers, _ = save_classifier()
    package.calibrate("model.onnx", input="x.npy", output="x.cache")
    report = build(*INT8, "--calib=x.cache", "--min-agreement=95%").succeeded().json
    assert {"up", "down"} <= set(report["fp16_nodes"])
    assert np.mean(answers_of_the_folder() == answers) >= 0.95


@pytest.mark.parametrize("precision", [(), ("--int8",)], ids=str)
def test_a_limit_that_fp16_misses_writes_nothing(build, precision):
    save_classifier(offset=300.0)
    report = build("-i", "x.npy", *precision, "--min-agreement=100%").failed(1).json
    assert "looser limit" in report["advice"] and not Path("out").exists()


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--min-agreement=99%", 2, "-i DATA"),
        ("--labels=labels.txt", 2, "-i DATA"),
        ("--int8 -i x.npy --max-accuracy-drop=1%", 2, "--labels"),
        ("--int8 -i x.npy --labels=few.txt", 3, "few.txt"),
        ("-i x.npy --no-equalise", 2, "--int8"),
        ("--int8 --calib=x.cache --no-equalise", 2, "--calib"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(build, flags, code, words):
    save_classifier()
    Path("few.txt").write_text("1\n2\n")
    build(*flags.split()).failed(code, words)
    assert not Path("out").exists()


@pytest.mark.parametrize("flags", [("--min-agreement=99%",), (*LABELS, "--max-accuracy-drop=1%")])
def test_a_limit_is_refused_for_a_model_with_no_one_answer(build, flags):
    save_classifier()
    net = UnevenNet()
    x = net.stem(side=1)
    net.save(*(net.node("Flatten", net.layer(x)) for _ in range(2)))
    build(*INT8, *flags).failed(2, "hint:")
    assert not Path("out").exists()


def test_a_missed_limit_still_reports_the_accuracy(build):
    save_classifier(offset=300.0)
    accuracy = build("-i", "x.npy", "--min-agreement=100%").failed(1).json["accuracy"]
    assert not accuracy["passed"]
    assert 0.5 < accuracy["agreement"] < 1


@pytest.mark.parametrize(
    "data", [np.repeat(X[:1], 24, axis=0), np.zeros_like(X)], ids=["copies", "blank"]
)
def test_samples_that_are_all_the_same_cannot_calibrate(build, data):
    save_classifier()
    np.save("x.npy", data)
    build(*INT8).failed(3, "blank or all the same")
    build("-i", "x.npy").succeeded()


def test_labels_that_the_original_never_meets_are_refused(build):
    answers, _ = save_classifier()
    np.savetxt("labels.txt", (answers + 3) % CHANNELS, fmt="%d")
    build(*INT8, *LABELS, "--max-accuracy-drop=1%").failed(3, "scores only 0.0%", "cannot fail")


def save_segmenter():
    """Its scores share a large part, so rounding them keeps the signal and changes the classes."""
    net = UnevenNet()
    x = net.layer(net.input([1, 3, 8, 8]), depth=3)
    weights = net.filters(1, CHANNELS, 1) * 30 + net.filters(5, CHANNELS, 1)
    scores = net.node("Conv", net.layer(x), weights, output="scores")
    net.save(net.node("ArgMax", scores, axis=1, output="y"))
    np.save("x.npy", samples(8))
    return tensors_of("model.onnx", samples(8))["y"]


def test_a_model_that_ends_in_an_argmax_keeps_its_classes(build, paste):
    classes = save_segmenter()
    report = build(*INT8).succeeded().json
    with package.load("out") as model:
        assert np.mean(model.run(samples(8))["y"].reshape(classes.shape) == classes) > 0.9
    assert report["accuracy"]["min_agreement"] == 0.9
    paste(report["check_command"]).succeeded()
