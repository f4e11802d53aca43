"""The dla backend, through the unmodified bindings, against the strict doubles."""

import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from dlatool.cli.process import main
from tests.doubles.build import FORMATS, double_model, tensor
from tests.support.commands import in_subprocess
from tests.support.warm import with_constants

RUN = ("run", "model", "-i", "x.npy", "-o", "y.npy")


def save_input(shape, dtype="int8", path="x.npy"):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    np.save(path, x)
    return x


@pytest.fixture
def x():
    """Three samples for a model that copies them."""
    shape = (1, 35, 3, 5)
    model = double_model(
        [tensor("in", shape, "int8", "dla_linear")], [tensor("out", shape, "int8", "chw32")]
    )
    Path("model").write_bytes(model)
    return save_input((3, *shape[1:]))


def assert_clean_failure(board):
    assert board.entries("leak") == board.entries("violation") == []
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(("layout", "dtype"), FORMATS)
@pytest.mark.parametrize(
    "out", [("dla_linear", "float16"), ("chw16", "float16"), ("chw32", "int8")]
)
def test_layouts(board, layout, dtype, out):
    shape = (2, 3 if layout == "dla_hwc4" else 35, 5, 7)
    model = double_model(
        [tensor("in", shape, dtype, layout)], [tensor("out", shape, out[1], out[0])]
    )
    Path("model").write_bytes(model)
    x = save_input((5, *shape[1:]), dtype)
    report = board(*RUN, "--format", "json").succeeded().json
    np.testing.assert_array_equal(np.load("y.npy"), x.astype(out[1]), strict=True)
    assert (report["backend"], report["emulated"], report["samples"]) == ("dla", False, 5)
    assert board.entries("leak") == []
    calls = board.entries("call")
    assert [
        calls.count(f"cudla{name}")
        for name in ("ModuleLoadFromMemory", "MemRegister", "SubmitTask")
    ] == [1, 2, 3]


@pytest.mark.parametrize(("given", "declared"), [(1, 1), (3, 4), (4, 4)])
def test_image_inputs_are_padded_with_zeros(board, given, declared):
    shape = (1, declared, 5, 7)
    model = double_model(
        [tensor("in", shape, "int8", "dla_hwc4")], [tensor("out", shape, "int8", "dla_linear")]
    )
    Path("model").write_bytes(model)
    x = save_input((1, given, 5, 7))
    board(*RUN).succeeded()
    np.testing.assert_array_equal(
        np.load("y.npy"), np.pad(x, [(0, 0), (0, declared - given), (0, 0), (0, 0)])
    )


@pytest.mark.parametrize(
    ("version", "cudla"),
    [(11040, "cudla-jetpack5"), (12020, "cudla"), (12060, "cudla"), (13020, "cudla")],
)
def test_each_jetpack(board, x, version, cudla):
    board(*RUN, libraries=("driver", cudla), driver_version=version).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), x)
    assert board.entries("leak") == []


@pytest.mark.gpu
def test_over_a_real_driver(board, x):
    board(*RUN, libraries=("cudla",)).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), x)
    assert board.entries("leak") == []


def test_several_tensors_with_awkward_names(board):
    long_name = "/model/" + "é" * 60
    shape = (1, 2, 3, 4)
    inputs = [tensor(name, shape, "int8", "chw32") for name in ("a=b:0", long_name)]
    outputs = [tensor(name, shape, "int8", "dla_linear") for name in ("conv[bias]", "{x}/y z")]
    Path("model").write_bytes(
        double_model([inputs[0], tensor("n" * 90, shape, "int8", "chw32")], outputs)
    )
    first, second = save_input(shape, path="1.npy"), -save_input(shape, path="2.npy")
    np.save("2.npy", second)
    outcome = board("run", "model", "-i", f"{'n' * 90}=2.npy", "-i", "a=b:0'=1.npy", "-o", "y.npz")
    assert "conv[bias]" in outcome.succeeded().stdout
    np.testing.assert_array_equal(np.load("y.npz")["conv[bias]"], first)
    np.testing.assert_array_equal(np.load("y.npz")["{x}/y z"], second + 1)
    # This name is cut in the middle of a character.
    Path("model").write_bytes(double_model(inputs[1:], outputs))
    report = board("run", "model", "-i", "1.npy", "--format", "json").succeeded().json
    assert report["inputs"][0]["name"] == long_name


def test_core(board, x):
    board(*RUN, "--core", 1).succeeded()
    assert board.entries("core") == ["1"]
    board(*RUN, "--core", 1, cores=1).failed(4, "no DLA core 1", "1 core")
    board(*RUN, cores=0).failed(4, "0 cores", "dlatool info")


@pytest.mark.parametrize(
    ("failure", "code", "phrases"),
    [
        ("cudlaGetVersion:15", 4, ["cudlaErrorDriverNotFound", "--runtime nvidia"]),
        ("cudlaGetVersion:1", 4, ["cudlaErrorInvalidParam", "does not match"]),
        ("cudlaDeviceGetCount:7", 4, ["cudlaErrorUmd", "nvhost-ctrl-nvdla"]),
        ("cudlaCreateDevice:2", 4, ["cudlaErrorOutOfResources", "Stop other"]),
        ("cudlaModuleLoadFromMemory:7", 3, ["model: ", "cudlaErrorUmd", "dlatool build"]),
        ("cudlaModuleLoadFromMemory:10", 4, ["cudlaErrorIncompatibleDlaSWVersion"]),
        ("cudlaModuleGetAttributes:5", 6, ["cudlaErrorOs"]),
        ("cudlaMemRegister:2:2", 4, ["cudlaErrorOutOfResources"]),
        ("cudlaSubmitTask:13", 4, ["cudlaErrorUnsupportedOperation"]),
        ("cudlaSubmitTask:4242:2", 6, ["an unknown status (4242)"]),
        ("cuInit:999", 4, ["CUDA_ERROR_UNKNOWN", "video,render"]),
        ("cuInit:100", 4, ["CUDA_ERROR_NO_DEVICE"]),
        ("cuMemAlloc:2:2", 4, ["CUDA_ERROR_OUT_OF_MEMORY"]),
        ("cuMemsetD8Async:4242", 6, ["an unknown status (4242)"]),
    ],
)
def test_a_failed_call_is_explained_and_cleaned_up_after(board, x, failure, code, phrases):
    board(*RUN, fail=failure).failed(code, failure.partition(":")[0], *phrases)
    assert_clean_failure(board)


@pytest.mark.parametrize("version", [11040, 12060])
def test_a_hardware_fault_gives_both_reasons(board, x, version):
    outcome = board(*RUN, fault=0x40000003, fault_at=2, driver_version=version)
    outcome.failed(6, "CUDA_ERROR_EXTERNAL_DEVICE (911)", "cudlaErrorDlaErrNoMem (0x40000003)")
    assert_clean_failure(board)


def test_a_fault_that_only_the_last_error_shows(board, x):
    board(*RUN, fault=0x40000007, fault_at=3, fault_quietly=1).failed(6, "DlaErrDataMismatch")
    assert_clean_failure(board)


def test_a_failure_in_teardown_is_not_success(board, x):
    board(*RUN, fail="cudlaModuleUnload:0x40000005").failed(6, "DlaErrTaskStatusMismatch")
    assert board.entries("leak") == ["module"]
    assert not Path("y.npy").exists()


def test_the_task_timeout_reaches_cudla(board, x):
    board(*RUN, "--timeout", "20ms", task_us=600_000_000).failed(6, "EngineTimeout", "--timeout")
    assert_clean_failure(board)


@pytest.mark.parametrize("call", ["cuStreamSynchronize", "cudlaModuleLoadFromMemory"])
def test_a_driver_that_never_returns(board, x, call):
    impatient = partial(with_constants, {"dlatool.process.workers._SETUP_SECONDS": 1}, main)
    outcome = board(*RUN, "--timeout=50ms", "--format=json", entry=impatient, hang=call)
    assert outcome.failed(6, "timed out").json["error"]["code"] == 6
    assert call in board.entries("call")


@pytest.mark.parametrize(
    ("call", "number"),
    [
        ("cudlaModuleLoadFromMemory", signal.SIGINT),
        ("cuMemAlloc", signal.SIGTERM),
        ("cudlaSubmitTask", signal.SIGINT),
        ("cudlaMemUnregister", signal.SIGINT),
    ],
)
def test_an_interruption_releases_everything(board, x, call, number):
    board(*RUN, signal=f"{call}:{number.value}").failed(128 + number, "interrupted")
    assert_clean_failure(board)


def test_what_a_library_prints_stays_off_stdout(board, x):
    outcome = board(*RUN, "--format", "json", chatter=1).succeeded()
    assert outcome.json["samples"] == 3
    assert "chatter from cudlaSubmitTask" in outcome.stderr


def test_verbose_logs_libraries_and_calls(board, x):
    log = board(*RUN, "-v").succeeded().stderr
    assert "cudla/libcudla.so.1" in log
    assert "cudlaSubmitTask(" in log
    assert "cuMemAlloc(" in log


def test_a_missing_dependency_is_named(board, x):
    outcome = board(*RUN, "--backend", "dla", libraries=("driver", "cudla-without-its-driver"))
    outcome.failed(4, "libnvcudla.so: cannot open shared object file")


def test_a_chosen_library_is_used_and_never_fallen_back_from(board, doubles, x):
    settings = board.settings(libraries=("driver",))
    in_subprocess(
        *RUN, **settings, DLATOOL_LIBCUDLA=doubles / "cudla" / "libcudla.so.1"
    ).succeeded()
    in_subprocess(*RUN, **settings, DLATOOL_LIBCUDLA="/no/such.so").failed(4, "DLATOOL_LIBCUDLA")


def test_a_file_that_only_cudla_understands(board, dlatool):
    entry = tensor("t", (1, 3, 2, 2), "float16", "chw16")
    Path("model").write_bytes(double_model([entry], [entry], body=b"\xff\xfe\0\0a future format"))
    x = save_input(entry.shape, "float16")
    board(*RUN).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), x)
    report = board("inspect-module", "model", "--format", "json").succeeded().json
    assert (report["described_by"], report["inputs"][0]["layout"]) == ("cudla", "chw16")
    dlatool(*RUN).failed(3, "cannot be read as a loadable")


def test_cudla_descriptors_win_over_the_file(board):
    real, claimed = (
        tensor("t", (1, 3, 2, 2), "int8", layout) for layout in ("chw32", "dla_linear")
    )
    Path("model").write_bytes(double_model([real], [real], body=double_model([claimed], [claimed])))
    x = save_input(real.shape)
    board(*RUN).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), x)


def test_an_unknown_layout_is_never_guessed(board):
    entry = tensor("t", (1, 32, 2, 2), "int8", "chw32")
    entry.pixel_mapping = 1
    Path("model").write_bytes(double_model([entry], [entry]))
    save_input(entry.shape)
    board(*RUN).failed(4, "does not know the layout", "128 bytes raw")
    Path("x.npy").write_bytes(bytes(range(128)))
    assert "raw bytes" in board(*RUN).succeeded().stderr
    assert np.load("y.npy").tobytes() == bytes(range(128))
