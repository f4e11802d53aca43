"""For every check on outputs, what is clearly wrong fails and what is right passes."""

import math
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dlatool as library
from tests.support.commands import DIGITS
from tests.support.corpus import CORPUS, each_case, needs_corpus
from tests.support.networks import write_identity

seeds = given(st.integers(0, 2**32).map(np.random.default_rng))
CLASSIFY = ("run", DIGITS / "digits.loadable", "--calib", DIGITS / "digits.cache")


def detections(random):
    """Four channels of boxes and one of scores, at any overall scale, and the scores' channel."""
    shape = (random.integers(1, 4), 5, random.integers(4, 20), random.integers(4, 20))
    reference, at = random.uniform(0, random.uniform(200, 1280), shape), random.integers(5)
    reference[:, at] = random.uniform(0.5, 1, reference[:, at].shape)
    return reference * 10.0 ** random.integers(-2, 2), at


@seeds
def test_the_default_notices_a_lost_or_wrong_small_channel(random):
    reference, at = detections(random)
    honest = reference.astype(np.float16)
    assert library.compare(honest, reference).passed
    scores = reference[:, at]
    for wrong in (0, 2 * scores, -scores, scores.max() - scores):
        output = honest.copy()
        output[:, at] = wrong
        assert not library.compare(output, reference).passed
    # With its attributes on any axis, and with boxes that are off by more than any score.
    output = reference + random.normal(0, reference.max() / 1000, reference.shape)
    output[:, at] = 0
    for axis in (1, 2, 3):
        moved = (np.moveaxis(each, 1, axis) for each in (output, reference))
        assert f"channel {at} " in library.compare(*moved).hints[0]


@seeds
def test_the_noise_of_decoding_boxes_in_fp16_excuses_no_wrong_scores(random):
    centres, sizes = random.uniform(0, 640, (2, 2000)), random.uniform(0, 200, (2, 2000))
    scores = random.uniform(0.5, 1, (1, 2000))

    def decoded(dtype, scores):
        middle, half = centres.astype(dtype), (sizes / 2).astype(dtype)
        return np.concatenate([middle - half, middle + half, scores.astype(dtype)])[None, ..., None]

    reference = decoded(np.float32, scores)
    assert library.compare(decoded(np.float16, scores), reference).passed
    for wrong in (random.permutation(scores, axis=1), scores / 2, np.eye(1, 2000) / 1e4):
        assert not library.compare(decoded(np.float16, wrong), reference).passed


def test_what_barely_gets_through_a_relu_may_be_lost():
    random = np.random.default_rng(0)
    sums = random.normal(size=(1, 16, 7, 7))
    sums[0, 2] = -1
    noise = random.normal(0, 0.002, sums.shape)
    sums[0, 2, 3, 3], noise[0, 2, 3, 3] = 0.002, -0.003
    assert library.compare(np.maximum(sums + noise, 0), np.maximum(sums, 0)).passed


@seeds
def test_the_default_passes_a_layers_fp16_noise_in_near_dead_channels(random):
    inputs, weights = random.normal(size=(2, 64, 12, 12)), random.normal(size=(24, 64))
    weights[:4] *= 10.0 ** random.integers(-6, 0, (4, 1))
    # These channels are all but switched off, so that little except noise gets through.
    bias = np.where(np.arange(24) % 3 == 1, -random.uniform(15, 40, 24), 0)[:, None, None]

    def layer(dtype):
        x, w = (each.astype(dtype).astype(np.float32) for each in (inputs, weights))
        sums = np.einsum("kc,nchw->nkhw", w, x).astype(dtype)
        return np.maximum(sums + bias.astype(dtype), 0)

    assert library.compare(layer(np.float16), layer(np.float32)).passed


@seeds
def test_the_default_passes_class_scores_and_fails_their_rotation(random):
    logits = random.normal(0, 3, (random.choice([1, 7, 200]), random.choice([10, 1000]), 1, 1))

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)

    rounded = logits.astype(np.float16).astype(float)
    for output, reference in ((rounded, logits), (softmax(rounded), softmax(logits))):
        noisy = output + random.uniform(-1, 1, output.shape) * reference.max() / 2000
        assert library.compare(output.astype(np.float16), reference).passed
        assert library.compare(noisy, reference).passed
        assert not library.compare(np.roll(output, 1, axis=1), reference).passed


@needs_corpus
@each_case(lambda case: case["compare"] == "abs-tolerance")
def test_the_default_passes_what_a_hundredth_of_the_peak_passes_in_the_corpus(case):
    path, reference = CORPUS / case["loadable"], np.load(CORPUS / case["expected"])
    (port,) = library.inspect(path).outputs
    scale = {port.name: case["output_scale"]} if "int" in port.dtype else None
    with library.load(path, backend="cpu", scale=scale) as model:
        output = model.run(CORPUS / case["input"])[port.name]
    is_close = np.abs(output - reference.astype(float)).max() <= 0.01 * np.abs(reference).max()
    assert library.compare({port.name: output}, reference, scale=scale).passed == is_close


@seeds
def test_max_steps(random):
    dtype = random.choice(["int8", "int16"])
    most, scale, steps = np.iinfo(dtype).max - 9, 10 ** random.uniform(-4, 1), random.integers(4)
    reference = random.integers(-most, most, (3, 5, 4, 4)).astype(dtype)
    right = reference + random.choice([-steps, steps], reference.shape).astype(dtype)
    wrong = reference.copy()
    wrong.flat[random.integers(wrong.size)] += steps + 1
    for form in (reference, reference * scale):
        assert library.compare(right, form, scale=scale, max_steps=steps).passed
        assert not library.compare(wrong, form, scale=scale, max_steps=steps).passed


@seeds
def test_stated_tolerances_and_max_outside(random):
    reference = random.normal(0, 10, (4, 5, 10, 5))
    atol, rtol, count = random.uniform(0.001, 0.1), random.uniform(0, 0.1), random.integers(1, 50)
    room = (atol + rtol * np.abs(reference)) * random.choice([-1, 1], reference.shape)
    output = reference + 0.99 * room

    def passes(**options):
        return library.compare(output, reference, atol=atol, rtol=rtol, **options).passed

    assert passes()
    assert library.compare(reference, reference, exact=True).passed
    assert not library.compare(np.nextafter(reference, 99), reference, exact=True).passed
    output.flat[:count] += 0.02 * room.flat[:count]
    outcomes = [passes(max_outside=each) for each in (None, (count - 1) / 1000, count / 1000)]
    assert outcomes == [False, False, True]
    output.flat[0] = np.nan
    assert not passes(max_outside=0.5)


@seeds
def test_one_wrong_sample_is_named_and_fails_the_sample_cosine(random):
    reference, at = random.normal(size=(200, 4, 5, 5)), random.integers(200)
    reference[at] *= random.choice([1, 0.01])
    output = reference * random.normal(1, 0.01, reference.shape)
    assert library.compare(output, reference, min_sample_cosine=0.99).passed
    output[at] = random.permutation(output[at].ravel()).reshape(4, 5, 5) * random.integers(2)
    result = library.compare(output, reference, min_sample_cosine=0.99)
    ours, theirs = output[at].ravel(), reference[at].ravel()
    cosine = ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) or 1)
    worst = result.worst_samples[0]
    assert (result.passed, worst.index, worst.cosine) == (False, at, pytest.approx(cosine))
    assert worst.max_abs_error == np.abs(ours - theirs).max()


@given(
    st.integers(0, 99).map(np.random.default_rng), st.integers(-320, 308), st.integers(-320, 308)
)
def test_a_cosine_is_right_at_any_magnitude(random, ours, theirs):
    x, y = random.uniform(-1, 1, (2, 3, 50))
    x, y = x * float(f"1e{ours}"), y * float(f"1e{theirs}")
    unit_x, unit_y = (each.ravel() / np.abs(each).max() for each in (x, y))
    cosine = unit_x @ unit_y / math.hypot(*unit_x) / math.hypot(*unit_y)
    result = library.compare(x, y, min_cosine=0.9)
    assert (result.passed, result.cosine) == (False, pytest.approx(cosine, abs=1e-9))
    assert library.compare(x, x, min_cosine=0.999).passed
    assert not library.compare(np.abs(unit_x), np.full(150, -1e308), min_cosine=0).passed


@settings(max_examples=25)
@seeds
def test_min_accuracy(random):
    labels, wrong = random.integers(0, 10, 50), random.integers(1, 50)
    scores = np.eye(10)[labels]
    scores[:wrong] = np.roll(scores[:wrong], 1, axis=1)
    np.save("x.npy", scores)
    np.savetxt("labels", labels)
    options = {"input": "x.npy", "labels": "labels", "backend": "cpu"}
    path = write_identity((10, 1, 1), "float16")
    assert library.run(path, min_accuracy=f"{100 - 2 * wrong}%", **options).passed
    assert not library.run(path, min_accuracy=f"{101 - 2 * wrong}%", **options).passed


@pytest.fixture
def classify(dlatool):
    dlatool(
        "run",
        DIGITS / "digits.loadable",
        "--scale",
        1 / 127,
        "-i",
        DIGITS / "images.npy",
        "-o",
        "steps.npy",
    )
    np.save("rotated.npy", np.roll(np.load("steps.npy"), 1, axis=1))
    return lambda *options: dlatool(*CLASSIFY, "-i", DIGITS / "images.npy", *options)


@pytest.mark.parametrize(
    "tolerance", ["--atol=1", "--rtol=1", "--max-steps=64", "--max-outside=95%"]
)
def test_a_tolerance_that_a_constant_would_meet(classify, tolerance):
    classify("--expect=rotated.npy", tolerance).failed(2, "constant", "--max-steps")
    classify("--expect=steps.npy", tolerance, "--min-cosine=0.99").succeeded()
    classify("--expect=rotated.npy", "--max-steps=1").failed(1)
    assert (
        "'digit' is within 1 step"
        in classify("--expect=steps.npy", "--max-steps=1").succeeded().stdout
    )
    np.save("floats.npy", np.load("steps.npy") / 127)
    classify("--expect=floats.npy", tolerance).succeeded()
    np.save("floats.npy", np.load("rotated.npy") / 127)
    assert "is lost" in classify("--expect=floats.npy", tolerance).failed(1).stdout


def test_a_constant_reference_is_no_reason_for_doubt(caplog):
    assert library.compare(
        np.zeros(9, np.int8), np.zeros(9, np.int8), scale=0.1, max_steps=1
    ).passed
    assert not caplog.records


def test_a_pass_says_what_it_was_held_to(classify):
    np.save("floats.npy", np.load("steps.npy") / 127)
    assert "'digit' is within atol 0.01" in classify("--expect=floats.npy").succeeded().stdout


def test_a_pooled_cosine_hides_no_sample(classify):
    reference = np.load("steps.npy")
    reference[17] = np.load("rotated.npy")[17]
    np.save("reference.npy", reference)
    outcome = classify("--expect=reference.npy", "--min-cosine=0.99").failed(1)
    assert "the signal of sample 17 is lost" in outcome.stdout
    assert (
        "sample 17"
        in classify("--expect=reference.npy", "--min-sample-cosine=0.99").failed(1).stdout
    )


def test_tolerances_for_each_output(dlatool):
    x = np.arange(-40, 40, 10.0).reshape(1, 8, 1, 1)
    np.savez("x.npz", a=x, b=x)
    np.savez("reference.npz", a_out=x + 1, b_out=x + 3)
    model = write_identity((8, 1, 1), "float16", names=["a", "b"])

    def run(options):
        return dlatool("run", model, "-i", "x.npz", "--expect=reference.npz", *options.split())

    run("--atol=1 --atol=b_out=3").succeeded()
    run("--atol=b_out=3 --atol=1").succeeded()
    run("--atol=3 --atol=b_out=1").failed(1)
    run("--atol=b_out=3").failed(1)
    run("--atol=3 --rtol=typo=1").failed(2, "'typo'", "'b_out'")
    run("--max-steps=1").failed(2, "no integer output")
    assert "only the last counts" in run("--atol=1 --atol=3").succeeded().stderr


def test_labelled_samples_that_are_not_there(dlatool):
    os.mkdir("set")
    for name in ("0.png", ".1.png"):
        shutil.copy(DIGITS / "seven.png", f"set/{name}")
    Path("labels").write_text("".join(f"{n}.png 7\n" for n in (0, ".1", *range(2, 200))))
    options = (*CLASSIFY, "-i", "set", "--std=255", "--labels=labels", "--min-accuracy=97%")
    options += ("--allow-missing",)
    outcome = dlatool(*options).succeeded()
    assert "leaves out 199 samples" in outcome.stderr
    assert "leaves out" not in outcome.stdout
    np.save("reference.npy", np.eye(10)[[7]])
    report = dlatool(*options, "--expect=reference.npy", "--format=json").json
    assert report["accuracy"]["missing"] == 199
    assert report["comparisons"][0]["worst_samples"][0]["file"] == "set/0.png"


def test_a_huge_reference_of_the_wrong_shape_is_not_read(classify):
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (200_000_000, 10, 1, 1))
    tracemalloc.start()
    outcome = classify("--expect=huge.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    os.remove("huge.npy")
    assert "wrong shape" in outcome.failed(1).stdout
    assert peak < 100e6


def test_a_check_given_twice_is_not_dropped_in_silence(classify):
    labels = ("--labels=absent", "--labels", DIGITS / "labels.txt")
    classify(*labels).failed(2, "--labels is given more than once")
