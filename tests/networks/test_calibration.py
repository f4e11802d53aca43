"""`calibrate`, against ONNX Runtime's calibrator and a plain version of the entropy method."""

import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.quantization.calibrate import CalibrationMethod, create_calibrator

from tests.support.commands import DIGITS
from tests.support.onnx_models import MODELS, PHOTOS, Net, needs_real_models

RANDOM = np.random.default_rng(0)
SIZE = 40_000
DISTRIBUTIONS = {
    "normal": RANDOM.normal(size=SIZE),
    "long-tailed": RANDOM.standard_t(3, size=SIZE),
    "after a Relu": np.maximum(RANDOM.laplace(size=SIZE), 0),
    "pixels": RANDOM.binomial(255, RANDOM.beta(1, 3, SIZE)) / 255,
}


@pytest.fixture
def ranges(dlatool):
    """As the file that it writes has them."""

    def ranges(model, x, *options):
        np.save("x.npy", np.asarray(x, np.float32))
        dlatool("calibrate", model, "-i", "x.npy", "-o", "out.cache", *options).succeeded()
        entries = (line.rpartition(": ") for line in Path("out.cache").read_text().splitlines()[1:])
        return {
            name: 127 * struct.unpack(">f", bytes.fromhex(bits))[0] for name, _, bits in entries
        }

    return ranges


def save_network(batch=1, side=12):
    net = Net()
    x = net.conv(net.input([batch, 3, side, side]), 3, 6, 3)
    gated = net.node("Mul", x, net.node("Sigmoid", x))
    return net.save(net.node("Add", net.conv(net.node("Relu", gated), 6, 6, 3), x))


def save_negation(length):
    net = Net()
    return net.save(net.node("Neg", net.input([1, length]), output="y"))


def images(count, side=12):
    return np.random.default_rng(1).laplace(size=(count, 3, side, side)).astype(np.float32)


def by_onnx_runtimes_calibrator(model, x, method, **options):
    class Reader:
        def __init__(self):
            self._feeds = ({"x": sample[np.newaxis]} for sample in x)

        def get_next(self):
            return next(self._feeds, None)

    calibrator = create_calibrator(model, calibrate_method=method, extra_options=options)
    calibrator.collect_data(Reader())
    found = calibrator.compute_data().data
    return {name: float(np.abs(each.range_value).max()) for name, each in found.items()}


def by_the_published_method(values):
    """As NVIDIA's pytorch-quantization describes it, with a pass over the bins for each cut."""
    bins, edges = np.histogram(np.abs(values), 2048, (0, np.abs(values).max()))
    bins = bins.astype(float)
    bins[0] = bins[1]
    divergences = {}
    for cut in range(128, 2049):
        kept = bins[:cut]
        reference = kept.copy()
        reference[-1] += bins[cut:].sum()
        levels = np.arange(cut) * 128 // cut
        means = np.bincount(levels, kept) / np.maximum(np.bincount(levels, kept > 0), 1)
        merged = np.where(kept > 0, means[levels], 0)
        used = reference > 0
        if merged[used].all():
            p, q = reference[used] / reference.sum(), merged[used] / merged.sum()
            divergences[cut] = round(np.sum(p * np.log(p / q)), 12)
    return edges[min(reversed(divergences), key=divergences.get)]


def test_minmax_is_onnx_runtimes(ranges):
    model, x = save_network(), images(9)
    expected = by_onnx_runtimes_calibrator(model, x, CalibrationMethod.MinMax)
    assert ranges(model, x, "--method", "minmax") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("percentile", [99, 99.99])
def test_percentile_is_onnx_runtimes_to_a_bin(ranges, percentile):
    model, x = save_network(), images(30)
    method = CalibrationMethod.Percentile
    expected = by_onnx_runtimes_calibrator(model, x, method, percentile=percentile, num_bins=8192)
    assert ranges(model, x, "--percentile", percentile) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
def test_entropy_is_the_published_method(ranges, kind):
    x = DISTRIBUTIONS[kind].astype(np.float32).reshape(4, -1)
    found = ranges(save_negation(x.shape[1]), x, "--method=entropy")["x"]
    assert found == pytest.approx(by_the_published_method(x.astype(float)), rel=1e-6)


def test_entropy_does_not_flatten_a_tensor_that_stays_far_from_zero(ranges):
    gates = np.random.default_rng(2).uniform(0.3, 0.7, (4, 5000))
    assert by_the_published_method(gates) < 0.31
    assert ranges(save_negation(5000), gates, "--method=entropy")["x"] == pytest.approx(
        0.7, abs=0.01
    )


def test_an_output_that_loses_its_peaks_is_named(dlatool):
    scores = np.random.default_rng(3).uniform(0, 0.1, (4, 5000)).astype(np.float32)
    scores[0, 0] = 1
    np.save("x.npy", scores)
    command = ("calibrate", save_negation(5000), "-i", "x.npy", "-o", "out.cache")
    assert "clips the output 'y'" in dlatool(*command, "--method=entropy").succeeded().stderr
    assert "clips" not in dlatool(*command).succeeded().stderr
    assert "clips" not in dlatool(*command, "--method", "minmax").succeeded().stderr


def test_pools_and_reshapes_keep_a_scale_and_a_concat_shares_the_largest(ranges):
    net = Net()
    x = net.input([1, 1, 2, 2])
    small, large = (net.node("Mul", x, by, output=f"times{by:g}") for by in (2.0, 5.0))
    pooled = net.node("AveragePool", small, kernel_shape=[2, 2], output="mean")
    peak = net.node("MaxPool", large, kernel_shape=[2, 2], output="peak")
    flat = net.node("Flatten", net.node("Concat", pooled, peak, axis=1, output="both"), output="y")
    alone = net.node("GlobalAveragePool", x, output="alone")
    model = net.save(net.node("Neg", flat, output="negated"), alone)
    found = ranges(model, [[[[-4, 1], [1, 1]]]], "--method", "minmax")
    shared = dict.fromkeys(("times2", "times5", "mean", "peak", "both", "y"), 20)
    assert found == pytest.approx({"x": 4, "alone": 4, "negated": 5, **shared})


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
def test_order_and_batch_make_no_difference(ranges, method):
    x = images(9)
    expected = ranges(save_network(), x, "--method", method)
    assert ranges(save_network(4), x[::-1], "--method", method) == pytest.approx(expected)


def test_padding_is_no_sample_even_where_the_batch_is_not_the_first_axis(ranges):
    net = Net()
    turned = net.node("Transpose", net.input([3, 3]), perm=[1, 0])
    model = net.save(net.node("Sub", turned, 10.0, output="y"))
    assert ranges(model, [[9, 9, 8]], "--method", "minmax")["y"] == pytest.approx(2)


def test_memory_does_not_grow_with_the_samples(dlatool):
    model = save_network(side=48)

    def peak_bytes(count):
        np.save("x.npy", images(count, side=48))
        tracemalloc.start()
        try:
            dlatool("calibrate", model, "-i", "x.npy", "-o", "c", "--percentile", 99).succeeded()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(1)  # for the imports
    # To keep the added samples alone would take 8 MB.
    assert peak_bytes(320) < peak_bytes(20) + 2_000_000


@pytest.mark.parametrize(("jetpack", "version"), [(5, 8502), (6, 100300)])
def test_the_header_is_the_one_that_a_dla_build_takes(ranges, jetpack, version):
    ranges(save_negation(2), [[1, -127]], "--method", "minmax", "--jetpack", jetpack)
    expected = f"TRT-{version}-EntropyCalibration2\nx: 3f800000\ny: 3f800000\n"
    assert Path("out.cache").read_bytes() == expected.encode()


def test_no_cache_is_written_without_ranges(dlatool):
    np.save("x.npy", np.zeros((1, 2), np.float32))
    for dtype, code, words in (("float32", 3, "NaN or infinity"), ("float64", 4, "in float32")):
        net = Net()
        model = net.save(net.node("Log", net.input([1, 2], dtype=dtype)))
        dlatool("calibrate", model, "-i", "x.npy", "-o", "out.cache").failed(code, words)
    loadable = DIGITS / "digits.loadable"
    dlatool("calibrate", loadable, "-i", "x.npy", "-o", "out.cache").failed(3, "not an ONNX model")
    assert not Path("out.cache").exists()


@needs_real_models
@pytest.mark.parametrize(("method", "code"), [("entropy", 1), ("minmax", 0)])
def test_only_unclipped_ranges_keep_a_real_detectors_faces(dlatool, method, code):
    model = MODELS / "ultraface-slim-320.onnx"
    data = ("-i", PHOTOS, "--resize", "--mean", 127, "--std", 128)
    dlatool("calibrate", model, *data, "--method", method, "-o", "out.cache").succeeded()
    check = ("--calib", "out.cache", "--expect", model, "--min-cosine", 0.99, "-o", "y.npz")
    assert dlatool("run", model, *data, *check).code == code
    faces_of_the_astronaut = np.count_nonzero(np.load("y.npz")["scores"][0, :, 1] > 0.7)
    assert (faces_of_the_astronaut > 0) == (code == 0)


def test_a_cache_never_has_a_scale_that_run_would_refuse(dlatool):
    net, lowest = Net(), np.finfo(np.float32).min
    padded = net.node("Pad", net.input([1, 2, 4, 4]), [0, 0, 1, 1] * 2, lowest, output="padded")
    model = net.save(net.node("MaxPool", padded, kernel_shape=[3, 3]))
    np.save("x.npy", net.random.random((3, 2, 4, 4), np.float32))
    outcome = dlatool("calibrate", model, "-i", "x.npy", "--method", "minmax", "-o", "cache")
    assert "extreme values of 'padded'" in outcome.succeeded().stderr
    report = dlatool("inspect-module", "cache", "--format=json").succeeded().json
    assert [entry["name"] for entry in report["scales"]] == ["x"]
