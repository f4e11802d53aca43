"""Against torchvision's and Ultralytics' published arithmetic, and against OpenCV itself."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import dlatool as library
from tests.support.networks import write_identity

SIZES = [(375, 500), (500, 333), (97, 61), (61, 97), (33, 32), (20, 21), (64, 64)]


def photo(height, width, path="a.png"):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def as_hwc(samples):
    return samples[0].transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("size", "resized", "left", "top"),
    [
        # By hand, from Resize(256), which truncates, and CenterCrop(224), which rounds to even.
        ((375, 500), (341, 256), 58, 16),
        ((500, 333), (256, 384), 16, 80),
        ((480, 643), (342, 256), 59, 16),
        ((335, 250), (256, 343), 16, 60),
        ((100, 100), (256, 256), 16, 16),
    ],
)
def test_crop(given, size, resized, left, top):
    scaled = np.asarray(Image.fromarray(photo(*size)).resize(resized, Image.Resampling.BILINEAR))
    found = as_hwc(given("a.png", "--crop", 0.875, shape=(3, 224, 224)))
    np.testing.assert_array_equal(found, scaled[top : top + 224, left : left + 224])


@pytest.mark.gpu  # for the machine that has torchvision
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("size", SIZES)
def test_the_imagenet_preset_is_torchvisions(given, size, interpolation):
    transforms = pytest.importorskip("torchvision.transforms")
    steps = [
        transforms.Resize(256, transforms.InterpolationMode(interpolation)),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    expected = transforms.Compose(steps)(Image.fromarray(photo(*size))).numpy()
    found = given(
        "a.png", "--preset=imagenet", "--interpolation", interpolation, shape=(3, 224, 224)
    )
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


@pytest.mark.parametrize("wanted", [(64, 64), (32, 96)])
@pytest.mark.parametrize("size", SIZES)
def test_the_yolo_preset_is_within_a_level_of_opencv(given, size, wanted):
    ratio = min(np.divide(wanted, size))
    height, width = (round(side * ratio) for side in size)
    halves = [(wanted[0] - height) / 2, (wanted[1] - width) / 2]
    borders = [round(half + nudge) for half in halves for nudge in (-0.1, 0.1)]
    scaled = cv2.resize(photo(*size), (width, height), interpolation=cv2.INTER_LINEAR)
    expected = cv2.copyMakeBorder(scaled, *borders, cv2.BORDER_CONSTANT, value=(114,) * 3)
    found = as_hwc(given("a.png", "--preset=yolo", shape=(3, *wanted)))
    np.testing.assert_allclose(found * 255, expected, atol=1.001)


def test_flags_override_a_presets_parts(given):
    pixels = photo(4, 5)
    found = as_hwc(given("a.png", "--preset=imagenet", "--resize", "--bgr"))
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(found, expected[..., ::-1], atol=1e-5)
    assert (
        given("a.png", "--preset=yolo", "--letterbox=0", "--std=1", shape=(3, 6, 5))[0, 0, 0, 0]
        == 0
    )


@pytest.mark.parametrize("arrange", [lambda x: x, lambda x: x.transpose(0, 3, 1, 2)])
def test_uint8_frames_are_pictures(given, arrange):
    frames = np.stack([photo(30, 41), photo(30, 41)[::-1]])
    np.save("frames.npy", arrange(frames))
    expected = given("a.png", "--preset=yolo", "--bgr")
    found = given("frames.npy", "--preset=yolo", "--bgr")
    np.testing.assert_array_equal(found[:1], expected)
    with library.load("model", preset="yolo", bgr=True, backend="cpu") as model:
        for _ in range(2):
            np.testing.assert_array_equal(
                model.run(frames[0])["x_out"], expected.astype(np.float16)
            )


def test_an_array_beside_an_image_is_left_as_it_is(dlatool):
    np.save("mask.npy", photo(4, 5))
    model = write_identity((3, 4, 5), "float16", names="ab")
    dlatool("run", model, "-ia=a.png", "-ib=mask.npy", "--std=2", "--save-inputs=x.npz").succeeded()
    np.testing.assert_array_equal(np.load("x.npz")["a"] * 2, np.load("x.npz")["b"])


def test_saved_inputs_are_real_values_and_read_back(dlatool):
    np.save("steps.npy", np.arange(-30, 30).reshape(1, 3, 4, 5))
    run = ("run", write_identity((3, 4, 5)), "--scale=0.25")
    dlatool(*run, "-i", "steps.npy", "--save-inputs=x.npy", "-o", "y.npy").succeeded()
    np.testing.assert_array_equal(np.load("x.npy"), np.load("steps.npy") / 4)
    assert np.load("x.npy").dtype == np.float32
    dlatool(*run, "-i", "x.npy", "--expect=y.npy").succeeded()
    dlatool(*run, "-i", "x.npy", "--save-inputs=x.npy").failed(2, "overwrite")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
            "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375",
        ),
        (
            "--mean 0.485,0.456,0.406 --std 255",
            "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375",
        ),
        ("--mean 0.5", "--mean 127.5 --std 255"),
        ("--std 0.00392", "--std 255"),
        ("--mean 127.5 --std 0.0078125", "--mean 127.5 --std 128"),
    ],
)
def test_numbers_for_pixels_from_0_to_1(dlatool, given, flags, advice):
    photo(4, 5)
    given("a.png", *advice.split())
    dlatool("run", "model", "-i", "a.png", *flags.split()).failed(2, f"Write {advice}\n")


@pytest.mark.parametrize(
    ("theirs", "ours", "advice"),
    [
        ("--resize --bgr", "--resize", "with --bgr"),
        ("--resize --std 255", "--resize", "with --std 255 (a factor of 255)"),
        ("--resize --interpolation opencv", "--resize", "with --interpolation opencv"),
        ("--preset imagenet", "--resize --std 255", "with --preset imagenet"),
        ("--resize --mean 90", "--resize", "(--bgr, another --interpolation, a factor of 255"),
    ],
)
def test_a_failed_comparison_names_the_preprocessing(dlatool, given, theirs, ours, advice):
    photo(40, 57)
    given("a.png", *theirs.split())
    Path("given.npy").rename("reference.npy")
    outcome = dlatool("run", "model", "-i", "a.png", *ours.split(), "--expect=reference.npy")
    assert advice in outcome.failed(1).stdout
    assert outcome.stderr.count("converted from") == 1


def test_flags_that_contradict_or_idle(dlatool, given):
    photo(4, 5)
    given("a.png", "--interpolation=bicubic", "--order=natural", "--raw=int8")
    assert all(
        f"--{flag} has no effect" in given.said for flag in ("interpolation", "order", "raw")
    )
    dlatool("run", "model", "-i", "a.png", "--crop=0.9", "--letterbox=0").failed(2, "contradict")
    dlatool("run", "model", "-i", "a.png", "--crop=224").failed(2, "0.875")
