"""Real loadables against results that others computed."""

import numpy as np
import pytest

from tests.support.corpus import CASES, CORPUS, each_case, needs_corpus
from tests.support.networks import run_buffers

pytestmark = needs_corpus

# Tensor cores sum in float32, and softmax magnifies a score's last bit.
GPU_UNITS_IN_THE_LAST_PLACE = 4


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


def test_the_corpus_is_whole():
    assert len(CASES) == 150


def units_apart(one, other):
    """Of fp16 values that have the same sign."""
    return np.abs(one.view(np.int16).astype(int) - other.view(np.int16)).max()


def run_case(dlatool, case, *options):
    model = CORPUS / case["loadable"]
    inputs = ["-i", CORPUS / case["input"]] if case["input"] else []
    if case["id"] == "NN_L0_0":
        np.save("zeros.npy", np.zeros((1, 1, 28, 28), np.float16))
        inputs = ["-i", "zeros.npy"]
    dlatool("run", model, *inputs, "-o", "y.npy", *options).succeeded()
    return np.load("y.npy")


@each_case(lambda case: case["compare"] == "exact")
def test_exact(dlatool, case, backend):
    output, expected = (
        run_case(dlatool, case, "--backend", backend),
        np.load(CORPUS / case["expected"]),
    )
    assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
    if backend == "gpu" and output.dtype == np.float16:
        assert units_apart(output, expected) <= GPU_UNITS_IN_THE_LAST_PLACE
    else:
        assert output.tobytes() == expected.tobytes()


@pytest.mark.gpu
@each_case(lambda case: "int8" in case["id"] and case["input"])
def test_the_gpu_gives_the_cpus_integers(dlatool, case):
    shape = np.load(CORPUS / case["input"]).shape[1:]
    np.save("x.npy", np.random.default_rng(0).integers(-128, 128, (5, *shape), np.int8))
    for backend in ("cpu", "gpu"):
        dlatool(
            "run",
            CORPUS / case["loadable"],
            "-i",
            "x.npy",
            "-o",
            f"{backend}.npy",
            "--backend",
            backend,
        ).succeeded()
    np.testing.assert_array_equal(np.load("gpu.npy"), np.load("cpu.npy"), strict=True)


@each_case(lambda case: case["compare"] == "abs-tolerance")
def test_within_tolerance(dlatool, case, backend):
    output, expected = (
        run_case(dlatool, case, "--backend", backend),
        np.load(CORPUS / case["expected"]),
    )
    assert output.shape == expected.shape
    assert np.abs(output.astype(float) * case["output_scale"] - expected).max() <= case["atol"]


@each_case(lambda case: case["compare"] == "dimg-read-as-32-lanes")
def test_golden_that_was_dumped_with_the_wrong_lanes(case, backend):
    golden = (CORPUS / case["expected"]).read_bytes()
    width, height, channels, line = np.frombuffer(golden, "<u4", 4, offset=12).tolist()
    _, (buffer,) = run_buffers((CORPUS / case["loadable"]).read_bytes(), [], backend)
    positions = [y * line + x * 32 + c for c, y, x in np.ndindex(channels, height, width)]
    assert buffer[0, positions].tobytes() == golden[36:]


@each_case(lambda case: case["tier"] == "float-reference" and "resnet50" not in case["id"])
def test_fusing_changes_no_bit(dlatool, case):
    unfused = run_case(dlatool, case, "--dump-layers", "layers")
    assert run_case(dlatool, case).tobytes() == unfused.tobytes()


@each_case(lambda case: "multiply_adds" in case)
def test_multiply_adds(dlatool, case):
    report = dlatool("inspect-module", CORPUS / case["loadable"], "--format", "json").json
    assert report["multiply_adds"] == case["multiply_adds"]


def test_an_image_gives_the_published_result(dlatool):
    folder = CORPUS / "nvdla-sw"
    image = folder / "digits" / "one.pgm"
    dlatool("run", folder / "NN_L0_0_fbuf", "-i", image, "--std", 255, "-o", "y.npy").succeeded()
    assert np.array_equal(np.load("y.npy"), np.load(folder / "one.expected.npy"))
