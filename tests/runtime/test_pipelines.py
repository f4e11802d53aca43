"""Pipelines with no GPU: of models alone, and the order of kernels and tasks on the doubles."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dlatool as package
from tests.doubles.build import double_model, tensor
from tests.support.commands import DIGITS
from tests.support.networks import write_identity
from tests.support.pipelines import write_copier, write_pipeline

WITH_NVSCI = ("driver", "cudla", "nvsci")
RUN = ("run", "pipeline.yaml", "-i", "x.npy", "-o", "y.npy", "--format=json")
TWO_MODELS = """
stages:
  - {model: a, scale: [x=0.5, y=0.25]}
  - {model: b, scale: [y=0.3, z=2], core: 1}
"""


def save_samples(shape):
    np.save("x.npy", x := np.random.default_rng(0).uniform(-60, 60, shape).astype("float32"))
    return x


def through_two_models(x):
    """What `TWO_MODELS` has between its stages, and at its end."""
    y = np.rint(x / 0.5) * 0.25
    return y.astype("float32"), (np.rint(y.astype(float) / 0.3) * 2).astype("float32")


@pytest.mark.parametrize("mode", ["hybrid", "standalone"])
def test_models_in_other_layouts_scales_and_cores(board, mode):
    shape = (2, 35, 3, 5)
    write_copier("a", ("x", "int8", "dla_linear"), ("y", "int8", "chw32"), shape)
    write_copier("b", ("y", "int8", "dla_linear"), ("z", "int8", "chw32"), shape)
    write_pipeline(TWO_MODELS)
    y, z = through_two_models(save_samples((101, *shape[1:])))
    outcome = board(*RUN, f"--mode={mode}", "--dump-layers=between", libraries=WITH_NVSCI)
    report = outcome.succeeded().json
    np.testing.assert_array_equal(np.load("y.npy"), z, strict=True)
    np.testing.assert_array_equal(np.load("between/y.npy"), y, strict=True)
    assert [(each["name"], each["backend"], each["core"]) for each in report["stages"]] == [
        ("a", "dla", 0),
        ("b", "dla", 1),
    ]
    assert (report["cores"], report["mode"]) == ([0, 1], mode)
    assert board.entries("leak") == []
    assert "cuModuleLoadData" not in board.entries("call")


@pytest.mark.parametrize(
    "libraries", [("driver", "cudla"), pytest.param(("cudla",), marks=pytest.mark.gpu)]
)
def test_models_of_one_layout_share_a_buffer_with_no_wait_between(board, libraries):
    a, spare, b, other, c = (tensor(name, (1, 32, 1, 1), "int8", "chw32") for name in "vwxyz")
    # The double adds an output's position to its input, so each model adds one.
    Path("first").write_bytes(double_model([a], [spare, b]))
    Path("second").write_bytes(double_model([b], [other, c]))
    write_pipeline("stages: [{model: first, scale: x=1}, {model: second, scale: x=1}]\noutputs: z")
    np.save("x.npy", x := np.arange(96, dtype="int8").reshape(3, 32, 1, 1))
    report = board(*RUN, "--core=all", libraries=libraries).succeeded().json
    np.testing.assert_array_equal(np.load("y.npy"), x + 2, strict=True)
    assert (report["cores"], board.entries("leak")) == ([0, 1], [])
    # One for each sample, and one as each core is released.
    assert board.entries("call").count("cuStreamSynchronize") <= 3 + 2


def test_kernel_task_kernel_with_one_upload_download_and_wait_for_each_sample(board):
    write_copier("m", ("in", "int8", "dla_linear"), ("out", "float16", "chw16"))
    write_pipeline("""
    inputs: {x: float32:525}
    stages:
      - {kernel: k.cu, name: affine, args: [in=x, out=in, float32=1, float32=0, int32=1], grid: 7}
      - {model: m, scale: 1}
      - {kernel: k.cu, name: affine, args: [in=out, out=y:float32:1, float32=1, float32=0, int32=1]}
    """)
    # The double launches nothing.
    save_samples((2, 525))
    board(*RUN).failed(3, "525 of the 525 elements of 'in' were not written")
    text = Path("pipeline.yaml").read_text().replace("out=in,", "out=in:float32:1x35x3x5,")
    Path("pipeline.yaml").write_text(text.replace(" out=", " inout="))
    counts = []
    for samples in (2, 3):
        save_samples((samples, 525))
        board(*RUN).succeeded()
        counts.append(board.entries("call"))
        assert board.entries("leak") == []
    more = {call: counts[1].count(call) - counts[0].count(call) for call in counts[1]}
    # The cuDLA double makes one copy each way for a task.
    assert (more["cuMemcpyHtoDAsync"], more["cuMemcpyDtoHAsync"]) == (1 + 1, 1 + 1)
    assert (more["cuStreamSynchronize"], more["cuLaunchKernel"]) == (1, 4)
    work = [call for call in counts[0] if call in ("cuLaunchKernel", "cudlaSubmitTask")]
    assert work == [*["cuLaunchKernel"] * 2, "cudlaSubmitTask", *["cuLaunchKernel"] * 2] * 2


@pytest.mark.parametrize("body", [b"\xff\xfe\0\0a future format", "another layout"])
def test_cudla_has_the_last_word_on_a_stage(board, body):
    shape = (1, 35, 3, 5)
    write_copier("a", ("x", "int8", "chw32"), ("y", "int8", "dla_linear"), shape)
    body = body if isinstance(body, bytes) else Path("a").read_bytes()
    write_copier("a", ("x", "int8", "dla_linear"), ("y", "int8", "chw32"), shape, body=body)
    write_copier("b", ("y", "int8", "dla_linear"), ("z", "int8", "chw32"), shape)
    write_pipeline(TWO_MODELS.replace(", core: 1", ""))
    _, z = through_two_models(save_samples((9, *shape[1:])))
    board(*RUN, "--core=all").succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), z)
    assert board.entries("leak") == []


@pytest.mark.parametrize("mode", ["hybrid", "standalone"])
def test_a_fault_names_its_stage(board, mode):
    write_copier("a", ("x", "int8", "dla_linear"), ("y", "int8", "chw32"))
    write_copier("b", ("y", "int8", "dla_linear"), ("z", "int8", "chw32"))
    write_pipeline(TWO_MODELS)
    save_samples((3, 35, 3, 5))
    outcome = board(*RUN, f"--mode={mode}", fault=0x40000003, fault_at=4, libraries=WITH_NVSCI)
    outcome.failed(6, "sample 1 of 3", "b: cudlaGetLastError reports cudlaErrorDlaErrNoMem")
    assert board.entries("leak") == []
    assert not Path("y.npy").exists()


def test_in_standalone_mode_no_task_follows_a_fault(board):
    write_copier("a", ("x", "int8", "dla_linear"), ("y", "int8", "chw32"))
    write_copier("b", ("y", "int8", "chw32"), ("z", "int8", "chw32"))
    write_pipeline(TWO_MODELS)
    save_samples((1, 35, 3, 5))
    outcome = board(*RUN, "--mode=standalone", fault=0x40000003, libraries=WITH_NVSCI)
    outcome.failed(6, "a: cudlaGetLastError")
    assert board.entries("call").count("cudlaSubmitTask") == 1


@pytest.fixture
def emulated():
    write_identity((3, 4, 5), path="a")
    write_pipeline("""
    stages:
      - {model: a, scale: [x=0.5, x_out=0.25], bind: {x_out: y}}
      - {model: a, scale: [x=0.3, x_out=2], bind: {x: y, x_out: z}, core: 1}
    """)
    return save_samples((70, 3, 4, 5))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_models_alone_on_an_emulator(dlatool, emulated, backend):
    y, z = through_two_models(emulated)
    dlatool(*RUN, "--backend", backend, "--dump-layers=between").succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), z, strict=True)
    np.testing.assert_array_equal(np.load("between/y.npy"), y, strict=True)
    with package.load(".", backend=backend) as model:
        assert [(each.name, each.scale) for each in (*model.inputs, *model.outputs)] == [
            ("x", 0.5),
            ("z", 2),
        ]
        for part in (slice(0, 1), slice(1, 2), slice(0, 70), slice(2, 3)):
            np.testing.assert_array_equal(model.run(emulated[part])["z"], z[part])


def test_clipping_between_stages_is_refused_or_told_once(dlatool, emulated):
    Path("pipeline.yaml").write_text(Path("pipeline.yaml").read_text().replace("0.3", "0.001"))
    dlatool(*RUN).failed(3, "100% of 'y' is beyond 0.127", "--allow-clipping")
    assert not Path("y.npy").exists()
    outcome = dlatool(*RUN, "--allow-clipping").succeeded()
    assert outcome.stderr.count("was clipped to the int8 range of 'y'") == 1


def test_bench_times_each_stage_and_holds_the_whole_to_its_gates(board):
    write_copier("a", ("x", "int8", "dla_linear"), ("y", "int8", "chw32"), statistics=1)
    write_copier("b", ("y", "int8", "dla_linear"), ("z", "int8", "chw32"), statistics=1)
    write_pipeline(TWO_MODELS)
    options = ("--iterations=5", "--warmup=0", "--format=json")
    gates = ("--max-latency=min=20ms", "--layers", "--dla-clock=1000")
    report = board("bench", ".", *options, *gates, task_us=1000, core1_us=20_000).failed(1).json
    first, second = report["stages"]
    assert 1 <= first["latency_ms"]["min"] < 20 <= second["latency_ms"]["min"]
    assert report["latency_ms"]["min"] >= 21
    assert "conversion_ms" in second.keys() - first.keys()
    assert [each["name"] for each in report["layers"]][1::2] == ["a: pool", "b: pool"]
    Path("base.json").write_text(json.dumps(report))
    assert (
        "DLA core 1" in board("bench", ".", *options[:2], "--baseline=base.json").succeeded().stdout
    )
    board("bench", "a", *options, "--baseline=base.json").failed(4, "was a pipeline")


def test_a_suite_runs_and_checks_a_pipeline(dlatool):
    write_pipeline(f"stages: [{{model: {DIGITS}/digits.loadable}}]")
    Path("suite.yaml").write_text(f"""
    version: 1
    cases:
      - {{name: a, model: pipeline.yaml, calib: {DIGITS}/digits.cache, input: {DIGITS}/images.npy,
         labels: {DIGITS}/labels.txt, min-accuracy: 95%, bench: {{iterations: 2}}}}
    """)
    dlatool("test", "suite.yaml", "--check").succeeded()
    (case,) = dlatool("test", "suite.yaml", "--format=json").succeeded().json["cases"]
    assert case["run"]["accuracy"]["samples"] == 200
    assert case["bench"]["stages"][0]["backend"] == "cpu"


def test_the_forms_that_a_declared_input_takes(board):
    Path("copy.cu").write_text("__global__ void copy(const unsigned char *, unsigned char *) {}")
    write_pipeline("""
    inputs: {frame: uint8:6x8x3}
    stages: [{kernel: copy.cu, args: [in=frame, out=y:uint8:1]}]
    """)
    frames = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), "uint8")
    Path("photos").mkdir()
    for at, frame in enumerate(frames):
        Image.fromarray(frame).save(f"photos/{at}.png")
    frames.tofile("frames.raw")
    arrays = {"all": frames, "one": frames[0], "wide": frames.astype(float), "half": frames / 2}
    for name, array in (arrays | {"turned": frames[0].transpose(2, 0, 1)}).items():
        np.save(name, array)
    script = """
    import dlatool
    inputs = "all.npy one.npy wide.npy photos frames.raw half.npy turned.npy"
    for at, given in enumerate(inputs.split()):
        try:
            raw = "uint8" if given.endswith("raw") else None
            dlatool.run(".", input=given, raw=raw, save_inputs=f"{at}.npy")
        except dlatool.Error as error:
            print(error.exit_code, error)
    """
    fraction, turned = board.python(script).stdout.splitlines()
    for at, expected in enumerate([frames, frames[:1], frames, frames, frames]):
        np.testing.assert_array_equal(np.load(f"{at}.npy"), expected.astype("float32"), strict=True)
    assert fraction.startswith("3 half.npy holds")
    assert turned == "3 turned.npy has the shape 3x6x8, but a sample of 'frame' is 6x8x3"


@pytest.mark.parametrize(
    ("declared", "other_scale", "factor"),
    [("", 0.5, 0.5), ("int8", 0.5, 0.5), ("float32", 0.5, 1), ("float32", 1, 1), ("", 1, None)],
)
def test_what_integers_mean_to_an_input_of_two_models(dlatool, declared, other_scale, factor):
    write_identity((3, 4, 5), path="a")
    write_pipeline(f"""
    inputs: {{{declared and f"x: {declared}:3x4x5"}}}
    stages:
      - {{model: a, scale: [x=0.5, x_out=0.5]}}
      - {{model: a, scale: [x={other_scale}, x_out={other_scale}], bind: {{x_out: z}}}}
    """)
    np.save("x.npy", x := np.arange(-30, 30, dtype="int8").reshape(1, 3, 4, 5))
    outcome = dlatool(*RUN[:4], "-o", "y.npz")
    if factor is None:
        outcome.failed(3, "may or may not be quantised")
    else:
        assert [each.tolist() for each in np.load("y.npz").values()] == [(x * factor).tolist()] * 2


def test_what_is_refused_between_two_models(dlatool):
    write_identity((1, 4, 5), path="three", batch=3)
    write_identity((3, 4, 5), path="one")
    write_pipeline("stages: [{model: one}, {model: one, bind: {x: x_out, x_out: z}}]")
    dlatool("inspect-module", ".").failed(2, "no scale in either model", "the same `scale:`")
    second = "{model: one, scale: 1, bind: {x: x_out, x_out: z}}"
    write_pipeline(f"stages: [{{model: three, scale: x_out=1}}, {second}]")
    dlatool("inspect-module", ".").failed(2, "has a batch of 3")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_sample_with_nan_leaves_the_pipeline_usable(backend):
    write_identity((3, 4, 5), "float16", path="a")
    write_identity((3, 4, 5), path="b")
    write_pipeline("stages: [{model: a}, {model: b, scale: 1, bind: {x: x_out, x_out: z}}]")
    x = np.ones((1, 3, 4, 5), "float32")
    with package.load(".", backend=backend) as model:
        with pytest.raises(package.Error, match="'x_out' holds NaN"):
            model.run(x * np.nan)
        np.testing.assert_array_equal(model.run(x)["z"], x)
