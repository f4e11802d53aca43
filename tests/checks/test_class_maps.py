"""Outputs that hold each pixel's class, as after an ArgMax, against masks and references."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image
from sklearn.metrics import jaccard_score

from tests.support.onnx_models import Net

RANDOM = np.random.default_rng(0)
# A pixel's class is its brightest channel. Each channel has values of its own, so none tie.
IMAGES = 4 * RANDOM.integers(0, 60, (5, 6, 8, 3)) + np.arange(3)
CHOSEN = IMAGES.argmax(axis=3)
MASKS = np.where(RANDOM.random(CHOSEN.shape) < 0.7, CHOSEN, RANDOM.choice([0, 2, 255], (5, 6, 8)))


def argmax(net, scores, keepdims=0):
    return net.node("ArgMax", scores, axis=1, keepdims=keepdims)


def cast(net, scores, to):
    return net.node("Cast", argmax(net, scores, keepdims=1), to=to)


def untraceable(net, scores):
    return net.node("Abs", net.node("Squeeze", argmax(net, scores), [0]))


ENDINGS = {
    "1xHxW": argmax,
    "1x1xHxW": lambda net, scores: argmax(net, scores, keepdims=1),
    "HxW": lambda net, scores: net.node("Squeeze", argmax(net, scores), [0]),
    "1xHxWx1": lambda net, scores: net.node(
        "ArgMax", net.node("Transpose", scores, perm=[0, 2, 3, 1]), axis=-1
    ),
    "int32": lambda net, scores: cast(net, scores, TensorProto.INT32),
    "uint8": lambda net, scores: cast(net, scores, TensorProto.UINT8),
    "float": lambda net, scores: cast(net, scores, TensorProto.FLOAT),
}


def write_model(ending=argmax, bias=(0, 0, 0), batch=1, path="model.onnx"):
    net = Net()
    weights = np.eye(len(bias), 3).reshape(-1, 3, 1, 1)
    scores = net.node("Conv", net.input([batch, 3, 6, 8]), weights, np.array(bias, float))
    return net.save(net.node("Identity", ending(net, scores), output="y"), path=path)


def write_images(folder, images):
    Path(folder).mkdir(exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image.astype(np.uint8)).save(f"{folder}/{index}.png")


def miou_of(chosen, masks=MASKS):
    return pytest.approx(jaccard_score(masks[masks != 255], chosen[masks != 255], average="macro"))


@pytest.fixture
def run(dlatool):
    write_images("images", IMAGES)
    write_images("masks", MASKS)
    return lambda model, *options: dlatool("run", model, "-i", "images", "--format=json", *options)


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_each_form_against_masks_and_a_reference(run, ending):
    other = write_model(ending, bias=(0, 40, 0), path="other.onnx")
    theirs = np.argmax(IMAGES + np.array([0, 40, 0]), axis=3)
    options = ["--labels=masks", "--expect", other, "--max-accuracy-drop=1%"]
    accuracy = run(write_model(ending), *options).succeeded().json["accuracy"]
    assert accuracy["samples"] == 5
    assert accuracy["miou"] == miou_of(CHOSEN)
    assert accuracy["reference_miou"] == miou_of(theirs)
    assert accuracy["agreement"] == np.mean(theirs == CHOSEN)
    unlabelled = run("model.onnx", "--expect", other, "--min-agreement=99%").failed(1)
    assert unlabelled.json["accuracy"]["agreement"] == np.mean(theirs == CHOSEN)


def test_a_short_last_batch_and_the_gate(run):
    outcome = run(write_model(batch=2), "--labels=masks", "--min-miou=90%").failed(1)
    assert outcome.json["accuracy"]["miou"] == miou_of(CHOSEN)


@pytest.mark.parametrize("form", ["1xHxW", "HxW", "float"])
def test_a_build_folder_and_the_check_that_build_prints(dlatool, run, form):
    model = write_model(ENDINGS[form])
    built = dlatool("build", model, "-o", "out", "--no-compile", "-i", "images", "--format=json")
    command = shlex.split(built.succeeded().json["check_command"])
    assert dlatool(*command[1:], "--format=json").succeeded().json["accuracy"]["agreement"] == 1
    assert run("out", "--labels=masks").succeeded().json["accuracy"]["miou"] == miou_of(CHOSEN)


def test_the_argmax_counts_the_classes(run):
    write_images("masks", np.where(MASKS == 2, 3, MASKS))
    run(write_model(), "--labels=masks").failed(3, "has the class 3, but the output has 3 classes")
    # A class that the model never chooses still counts against it.
    accuracy = run(write_model(bias=(0, 0, 0, -1)), "--labels=masks").succeeded().json["accuracy"]
    assert accuracy["miou"] == miou_of(CHOSEN, np.where(MASKS == 2, 3, MASKS))


def test_without_an_argmax_the_list_of_classes_counts_them(run):
    model = write_model(untraceable)
    run(model, "--labels=masks").failed(2, "--classes FILE")
    Path("names").write_text("red\ngreen\nblue\n")
    other = write_model(untraceable, bias=(0, 40, 0), path="other.onnx")
    outcome = run(
        model, "--labels=masks", "--classes=names", "--expect", other, "--min-agreement=50%"
    )
    accuracy = outcome.succeeded().json["accuracy"]
    assert accuracy["miou"] == miou_of(CHOSEN)
    assert accuracy["agreement"] == np.mean(np.argmax(IMAGES + np.array([0, 40, 0]), 3) == CHOSEN)


def test_a_plane_of_scores_is_no_class_map_until_it_has_a_threshold(run):
    masks = (IMAGES[..., 0] > 100).astype(int)
    write_images("masks", masks)
    Path("names").write_text("ground\nroad\n")
    scores = write_model(lambda net, scores: net.node("Div", scores, 255.0), bias=[0])
    run(scores, "--labels=masks").failed(2, "threshold")
    run(scores, "--labels=masks", "--classes=names").failed(3, "not a class from 0 to 1")
    model = write_model(lambda net, scores: net.node("Greater", scores, 130.0), bias=[0])
    outcome = run(model, "--labels=masks", "--expect", model, "--min-agreement=99%")
    assert outcome.succeeded().json["accuracy"]["miou"] == miou_of(IMAGES[..., 0] > 130, masks)


def test_a_class_map_with_no_batch_axis_is_no_classifier(run):
    run(write_model(ENDINGS["HxW"]), "--top=1").failed(2, "one list of scores")


def test_neighbouring_classes_in_floats_are_not_within_a_tolerance(run):
    def choosing(index, path):
        return write_model(ENDINGS["float"], bias=1000 * np.eye(200)[index], path=path)

    run(choosing(198, "ours.onnx"), "--expect", choosing(199, "theirs.onnx")).failed(1)


def test_agreement_on_the_background_alone_does_not_pass(run):
    reference = write_model(bias=(150, 0, 0), path="other.onnx")
    gate = ["--expect", reference, "--min-agreement=90%"]
    run(write_model(bias=(160, 0, 0)), *gate).succeeded()
    report = run(write_model(bias=(999, 0, 0)), *gate).failed(1).json
    assert report["accuracy"]["agreement"] > 0.9
    assert "only 0.0% of the pixels agree" in report["comparisons"][0]["lost_signal"][0]


def test_scores_with_their_classes_last(dlatool):
    write_images("images", IMAGES)
    write_images("masks", MASKS)
    for path, bias in (("model.onnx", (0, 0, 0)), ("other.onnx", (40, 0, 0))):
        write_model(lambda net, x: net.node("Transpose", x, perm=[0, 2, 3, 1]), bias, path=path)
    checks = ["--labels", "masks", "--expect", "other.onnx", "--min-agreement", "10%"]
    accuracy = dlatool("run", "model.onnx", "-i", "images", *checks, "--format=json").json[
        "accuracy"
    ]
    others = np.add(IMAGES, (40, 0, 0)).argmax(axis=3)
    assert (accuracy["miou"], accuracy["reference_miou"]) == (miou_of(CHOSEN), miou_of(others))
    assert accuracy["agreement"] == pytest.approx((others == CHOSEN).mean())
