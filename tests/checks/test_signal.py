"""No cosine limit passes an output that has lost a part of its signal, and noise is no loss."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dlatool as library
from tests.support.commands import DIGITS
from tests.support.corpus import CORPUS, each_case, needs_corpus


def seeded(test):
    return settings(max_examples=8)(given(st.integers(0, 2**32).map(np.random.default_rng))(test))


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def lost(output, reference):
    result = library.compare(output, reference, min_cosine=-1)
    assert result.passed == (not result.lost_signal)
    return " ".join(result.lost_signal)


def detector_logits(random, shape):
    """A low background, and a few findings in each sample."""
    logits = random.normal(-6, 1, shape)
    for sample in logits:
        sample.flat[random.integers(sample.size, size=4)] = random.uniform(1, 4, 4)
    return logits


@pytest.mark.parametrize("side", [1, 640])
@pytest.mark.parametrize("axis", [1, 2])
def test_scores_beside_boxes(side, axis):
    random = np.random.default_rng(0)
    boxes, logits = random.uniform(0, side, (3, 4, 500)), detector_logits(random, (3, 6, 500))

    def decoded(scores):
        return np.moveaxis(np.concatenate([boxes, scores], axis=1), 1, axis)

    scores = sigmoid(logits)
    noisy = sigmoid(logits + random.normal(0, 0.2, logits.shape))
    assert not lost(decoded(noisy), decoded(scores))
    place = "channels 4-9" + " of axis 2" * (axis == 2)
    for wrong in (0 * scores, scores.clip(0, 0.1), scores[..., ::-1], scores / 8):
        assert place in lost(decoded(wrong), decoded(scores))
    one_sample = scores.copy()
    one_sample[1] = one_sample[1].clip(0, 0.02)
    assert lost(decoded(one_sample), decoded(scores))


@pytest.mark.parametrize("harm", [lambda x: x.clip(max=0.45), lambda x: 0.3 * x, np.zeros_like])
def test_objectness_is_lost_though_the_class_scores_are_right(harm):
    random = np.random.default_rng(0)
    logits = random.normal(-5, 1, (10, 600, 21))
    logits[:, :4, 0] = random.uniform(0.2, 3, (10, 4))
    logits[:, :100, 5] = random.uniform(0.2, 3, (10, 100))
    reference = np.concatenate([random.uniform(0, 640, (10, 600, 4)), sigmoid(logits)], axis=2)
    output = reference.copy()
    output[..., 4:] = sigmoid(logits + random.normal(0, 0.3, logits.shape))
    assert not lost(output, reference)
    output[..., 4] = harm(reference[..., 4])
    assert "channel 4 of axis 2" in lost(output, reference)


@pytest.mark.parametrize(("score", "is_lost"), [(0.55, False), (0.9, True)])
def test_one_samples_scores_in_one_channel_vanish(score, is_lost):
    random = np.random.default_rng(0)
    reference = np.full((10, 6, 500), 0.001)
    reference[:, :2] = random.uniform(0, 640, (10, 2, 500))
    reference[:, 2:5, :30] = random.uniform(0.6, 0.95, (10, 3, 30))
    reference[:, 5, 100:110] = score
    output = reference.copy()
    output[3, 5] = 0.001
    assert ("sample 3" in lost(output, reference)) == is_lost


@pytest.mark.parametrize("samples", [slice(None), slice(1, 2)])
def test_findings_are_lost_among_logits_that_a_sigmoid_will_follow(samples):
    random = np.random.default_rng(0)
    reference = random.normal(-8, 1.2, (3, 80, 500))
    reference[:, :6, 7] = random.uniform(0.5, 2.5, (3, 6))
    output = reference + random.normal(0, 0.2, reference.shape)
    assert not lost(output, reference)
    output[samples] = output[samples].clip(max=-3)
    assert lost(output, reference)


@pytest.mark.parametrize("shape", [(1, 5), (3, 5), (1, 4, 5)])
def test_one_score_beside_one_box(shape):
    random = np.random.default_rng(0)
    reference = random.uniform(50, 640, shape)
    reference[..., 4] = random.uniform(0.6, 0.99, shape[:-1])
    output = reference * random.normal(1, 0.02, shape)
    assert not lost(output, reference)
    output[..., 4] = 0
    assert lost(output, reference)


@seeded
def test_a_background_score_carries_no_constant(random):
    faces = sigmoid(detector_logits(random, (4, 2000, 1)) / 2 + 0.8)
    reference = np.concatenate([1 - faces, faces], axis=2)
    constant = np.broadcast_to([0.9, 0.1], reference.shape)
    assert library.compare(constant, reference, min_cosine=0).cosine > 0.99
    assert lost(constant, reference)


@seeded
def test_a_few_confident_values_in_a_noisy_map(random):
    reference = random.normal(-8, 1, (12, 1, 64, 64))
    reference[:, 0, 5, 7] = 4
    assert not lost(reference + random.normal(0, 0.2, reference.shape), reference)
    assert "confident values" in lost(reference.clip(max=-4), reference)


@seeded
def test_a_mean_logit_carries_nothing(random):
    reference = random.normal(-30, 1, (random.choice([1, 5, 50]), 100))
    shifts = random.normal(0, 1, (len(reference), 1))
    assert not lost(reference + shifts + random.normal(0, 0.2, reference.shape), reference)
    assert lost(random.normal(-30, 1, reference.shape), reference)
    assert lost(np.full_like(reference, -30), reference)


@seeded
def test_an_output_that_ignores_its_input(random):
    common = random.normal(0, 10, 64)
    reference = common + random.normal(size=(random.choice([3, 40]), 64))
    assert not lost(reference + random.normal(0, 0.2, reference.shape), reference)
    assert "same for every sample" in lost(np.broadcast_to(common, reference.shape), reference)


@seeded
def test_landmarks_that_keep_only_their_template(random):
    template = random.uniform(50, 200, 136)
    reference, unrelated = template + random.normal(0, 5, (2, 12, 136))
    assert not lost(reference + random.normal(0, 1, reference.shape), reference)
    assert "does not follow the changes" in lost(unrelated, reference)


@seeded
def test_nearly_equal_frames_may_differ_by_their_noise(random):
    reference = random.normal(size=1000) + random.normal(0, 0.03, (200, 1000))
    noise = random.normal(0, 0.2, 1000) + random.normal(0, 0.05, reference.shape)
    assert not lost(reference + noise, reference)


@pytest.mark.parametrize("shape", [(30, 3), (30, 100), (30, 4, 6, 6)])
@pytest.mark.parametrize("size", [1, 1e-3])
def test_one_lost_sample_is_named(shape, size):
    random = np.random.default_rng(1)
    reference = random.normal(size=shape)
    reference[7] *= size
    output = reference * random.normal(1, 0.02, shape)
    assert not lost(output, reference)
    output[7] = 0
    assert "sample 7 is lost" in lost(output, reference)


@pytest.mark.parametrize("mean", [0, -1.5])
def test_one_large_sample_hides_no_others_after_a_relu(mean):
    reference = np.maximum(np.random.default_rng(0).normal(mean, 1, (16, 8, 8, 8)), 0)
    reference[0] *= 100
    output = reference.copy()
    output[1:] = 0
    assert "sample 1 and 14 other samples" in lost(output, reference)


def test_noise_may_swamp_a_sample_that_is_nearly_empty():
    random = np.random.default_rng(0)
    before_relu = random.normal(size=(40, 16))
    before_relu[3] = [0.01, *[-1] * 15]
    noisy = before_relu + random.normal(0, 0.02, before_relu.shape)
    noisy[3, 0] = -0.01
    assert not lost(np.maximum(noisy, 0), np.maximum(before_relu, 0))


@seeded
def test_channels_that_are_lost_among_their_equals(random):
    reference = np.maximum(random.normal(size=(4, 256, 7, 7)), 0)
    output = reference + random.normal(0, 0.05, reference.shape)
    assert not lost(output, reference)
    emptied, swapped = output.copy(), output.copy()
    emptied[:, 16:20] = 0
    swapped[:, [3, 4]] = swapped[:, [4, 3]]
    assert "channels 16-19 is lost" in lost(emptied, reference)
    assert "channels 3-4 is lost" in lost(swapped, reference)


@seeded
def test_int8s_rounding_of_a_sound_output_loses_nothing(random):
    features = np.maximum(random.normal(size=(8, 96, 7, 7)), 0)
    features *= np.exp(random.normal(0, 1, (96, 1, 1)))
    features[:, :3] *= 1e-3
    empty_images = sigmoid(detector_logits(random, (20, 3, 300)) - 2)
    empty_images[5:] = sigmoid(random.normal(-9, 1.5, (15, 3, 300)))
    for reference in (features, empty_images, softmax(random.normal(0, 4, (50, 1000)))):
        step = reference.max() / 127
        assert not lost(np.rint(reference / step) * step, reference)


@pytest.mark.parametrize("factor", [0.5, 1.5, 127])
def test_a_wrong_scale_keeps_its_cosine_and_fails(factor):
    reference = np.random.default_rng(0).normal(size=(4, 50))
    result = library.compare(reference * factor, reference, min_cosine=0.99)
    assert (result.passed, result.cosine) == (False, pytest.approx(1))


def test_integers_with_no_scale_are_judged_up_to_a_factor():
    reference = np.random.default_rng(0).normal(size=(4, 50))
    steps = np.rint(reference * 30).astype(np.int8)
    assert not lost(steps, reference)
    steps[2] = 0
    assert "sample 2" in lost(steps, reference)


def test_a_tolerance_for_boxes_passes_no_lost_scores():
    random = np.random.default_rng(0)
    scores = sigmoid(detector_logits(random, (2, 6, 500)))
    reference = np.concatenate([random.uniform(0, 640, (2, 4, 500)), scores], axis=1)
    output = reference.copy()
    output[:, :4] += 9
    assert library.compare(output, reference, atol=10).passed
    assert library.compare(output, reference).passing_atol is None
    output[:, 4:] = 0
    assert not library.compare(output, reference, atol=10).passed


def test_no_tolerance_is_offered_that_a_constant_would_meet():
    reference = softmax(np.random.default_rng(0).normal(0, 3, (50, 10)))
    output = reference.copy()
    output[0, 0] += 0.05
    assert library.compare(output, reference, atol=0.01).passing_atol == pytest.approx(0.05, 0.03)
    output[0, 0] += 0.68
    assert library.compare(output, reference, atol=0.01).passing_atol is None


def test_a_reference_for_another_output_fails():
    x = np.arange(6.0)
    np.savez("both.npz", y=x, z=x)
    for reference in ({"y": x, "z": x}, "both.npz"):
        assert "lacks 'z'" in library.compare({"y": x}, reference).hints[0]
    assert library.compare({"y": x}, {"y": x})


def test_every_failed_report_is_false():
    model, backend = DIGITS / "digits.loadable", {"backend": "cpu"}
    running = {"input": DIGITS / "images.npy", "calib": DIGITS / "digits.cache", **backend}
    timing = {"iterations": 1, "warmup": 0, **backend}
    assert library.run(model, **running)
    assert library.bench(model, max_latency={"p99": 1000}, **timing)
    failed = library.run(model, labels=DIGITS / "labels.txt", min_accuracy=1, **running)
    slow = library.bench(model, max_latency={"p99": 1e-9}, **timing)
    for report in (failed, failed.accuracy, slow, slow.gates[0], library.info(require="dla=9")):
        assert (report.passed, bool(report)) == (False, False)


@needs_corpus
@each_case(lambda case: case["compare"] == "abs-tolerance")
def test_no_result_of_the_corpus_has_lost_its_signal(case):
    path, reference = CORPUS / case["loadable"], np.load(CORPUS / case["expected"])
    (port,) = library.inspect(path).outputs
    scale = {port.name: case["output_scale"]} if "int" in port.dtype else None
    with library.load(path, backend="cpu", scale=scale) as model:
        output = model.run(CORPUS / case["input"])
    assert library.compare(output, reference, scale=scale, min_cosine=0.9).lost_signal == []
