"""Standalone mode, no-op submits and diagnostics, against the strict doubles."""

import itertools
import json
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.doubles.build import FORMATS, double_model, tensor
from tests.support.commands import DIGITS, ROOT

WITH_NVSCI = ("driver", "cudla", "nvsci")
RUN = ("run", "model", "-i", "x.npy", "-o", "y.npy", "--mode", "standalone")
BENCH = ("bench", "model", "--iterations=20", "--warmup=0", "--format=json")


@pytest.fixture
def jetson(board):
    return partial(board, libraries=WITH_NVSCI)


@pytest.fixture
def x():
    """Samples for a model that copies them."""
    given, made = (tensor("t", (1, 35, 3, 5), "int8", each) for each in ("dla_linear", "chw32"))
    Path("model").write_bytes(double_model([given], [made], statistics=1))
    np.save("x.npy", x := np.random.default_rng(0).integers(-100, 100, (80, 35, 3, 5), "int8"))
    return x


def cuda_calls(board):
    return [
        call for call in board.entries("call") if not call.startswith(("cudla", "NvSci", "eti"))
    ]


def test_every_layout_and_batch_gives_the_bits_of_hybrid_mode(board):
    outputs = [each for each in FORMATS if each[0] != "dla_hwc4"]
    cases = list(itertools.product(FORMATS, outputs, (1, 3)))
    for at, ((layout, dtype), (out_layout, out_dtype), batch) in enumerate(cases):
        shape = (batch, 3 if layout == "dla_hwc4" else 35, 5, 7)
        ports = [tensor("in", shape, dtype, layout)], [tensor("out", shape, out_dtype, out_layout)]
        Path(f"{at}.model").write_bytes(double_model(*ports))
        np.save(f"{at}.npy", np.random.default_rng(at).integers(-99, 99, (5, *shape[1:]), "int8"))
    script = f"""
    import dlatool
    for at in range({len(cases)}):
        for mode in ("hybrid", "standalone"):
            files = dict(input=f"{{at}}.npy", output=f"{{at}}-{{mode}}.npy")
            assert dlatool.run(f"{{at}}.model", mode=mode, **files).mode == mode
    """
    board.python(script, libraries=WITH_NVSCI)
    for at, (_, (_, dtype), _) in enumerate(cases):
        assert Path(f"{at}-hybrid.npy").read_bytes() == Path(f"{at}-standalone.npy").read_bytes()
        expected = np.load(f"{at}.npy").astype(dtype)
        np.testing.assert_array_equal(np.load(f"{at}-standalone.npy"), expected, strict=True)
    assert board.entries("leak") == board.entries("violation") == []


@pytest.mark.parametrize("jetpack", ["", "-jetpack5"])
def test_it_works_on_all_cores_where_cuda_does_not(board, x, jetpack):
    libraries = ("driver", f"cudla{jetpack}", f"nvsci{jetpack}")
    report = (
        board(*RUN, "--core=all", "--format=json", libraries=libraries, gpus=0).succeeded().json
    )
    np.testing.assert_array_equal(np.load("y.npy"), x)
    assert (report["mode"], report["cores"]) == ("standalone", [0, 1])
    assert cuda_calls(board) == board.entries("leak") == []
    board(*RUN[:-2], libraries=libraries, gpus=0).failed(4, "cuInit", "--mode standalone")


def test_bench_with_layers_on_all_cores_and_several_in_flight(jetson, board, x):
    options = ("--mode=standalone", "--core=all", "--in-flight=3", "--layers", "--dla-clock=1000")
    report = jetson(*BENCH, *options, "--include-transfers", task_us=5000).succeeded().json
    assert [(each["name"], each["duration_ms"]) for each in report["layers"]] == [
        ("conv[1]+relu,1", 1),
        ("pool", 0.5),
    ]
    assert Counter(board.entries("core")) == {"0": 3, "1": 3}
    assert report["latency_ms"]["min"] >= 5
    assert cuda_calls(board) == board.entries("leak") == []


def test_nothing_leaks_after_a_failure_at_any_call(jetson, board, x):
    np.save("x.npy", x[:2])
    jetson(*RUN).succeeded()
    Path("y.npy").unlink()
    releases = ("Free", "Close", "Clear", "Unregister", "Unload", "DestroyDevice")
    made = Counter(call for call in board.entries("call") if not call.endswith(releases))
    failures = [
        f"{call}:{2 if call.startswith('cudla') else 0x30}:{nth}:{nth}"
        for call, count in made.items()
        for nth in range(1, count + 1)
    ]
    script = f"""
    import os, dlatool
    for os.environ["DOUBLE_FAIL"] in {failures}:
        try:
            dlatool.run("model", input="x.npy", output="y.npy", mode="standalone")
        except dlatool.Error as error:
            print(os.environ["DOUBLE_FAIL"], error.exit_code, error.message)
    """
    lines = board.python(script, libraries=WITH_NVSCI).stdout.splitlines()
    assert len(lines) == len(failures) > 35
    for failure, code, message in (line.split(" ", 2) for line in lines):
        assert code in ("4", "6")
        assert failure.partition(":")[0] in message
    assert board.entries("leak") == board.entries("violation") == []
    assert not Path("y.npy").exists()


def test_a_fault_whose_fence_still_signals(jetson, board, x):
    jetson(*RUN, fault=0x40000007, fault_at=3).failed(6, "sample 2 of 80", "DlaErrDataMismatch")
    assert board.entries("leak") == []
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("trouble", "phrase"),
    [
        ({"stall": 1}, "did not signal"),
        ({"no_fence": 1}, "gave no fence"),
        ({"fail": "NvSciSyncFenceWait:0x22"}, "NvSciError_InvalidState"),
    ],
)
def test_a_task_whose_end_is_never_seen_is_left_alone(jetson, board, x, trouble, phrase):
    jetson(*RUN, "--timeout=50ms", **trouble).failed(6, phrase)
    assert not {"cudlaDestroyDevice", "NvSciBufObjFree"} & set(board.entries("call"))
    assert board.entries("violation") == []
    assert not Path("y.npy").exists()


def test_missing_or_unsuitable_libraries(jetson, board, x):
    board(*RUN).failed(4, "libnvscibuf.so.1", "nvidia-l4t-nvsci")
    jetson(*RUN, nvsci_major=3).failed(4, "is not compatible with", "--mode hybrid")


@pytest.mark.parametrize("mode", ["hybrid", "standalone"])
def test_a_no_op_skips_the_network_and_is_no_baseline_for_it(jetson, board, x, mode):
    options = (*BENCH, f"--mode={mode}")
    # The network would outlast its timeout.
    report = jetson(*options, "--noop", "--save-baseline=b", task_us=10**8).succeeded().json
    assert (report["mode"], report["conditions"]["noop"]) == (mode, True)
    assert board.entries("flags") == ["1"] * board.entries("call").count("cudlaSubmitTask")
    jetson(*options, "--baseline=b").failed(4, "noop was True")


def test_a_stored_baseline_is_of_hybrid_mode(jetson, x):
    stored = json.loads((ROOT / "tests/stored/baseline-v1.json").read_text())
    Path("b").write_text(json.dumps(stored | {"backend": "dla"}))
    jetson(*BENCH, "--baseline=b", "--mode=standalone").failed(4, "mode was hybrid")


def test_where_the_flags_have_no_place(dlatool):
    digits, kernel = DIGITS / "digits.loadable", ROOT / "examples/preprocess/preprocess.cu"
    dlatool("bench", digits, "--noop").failed(2, "--noop does not apply")
    dlatool("bench", digits, "--noop", "--layers").failed(2, "--layers")
    dlatool("run", kernel, "--mode=standalone").failed(2, "--mode does not apply")
    outcome = dlatool("bench", digits, "--mode=standalone", "--iterations=1", "--format=json")
    assert outcome.succeeded().json["mode"] is None
    assert "--mode has no effect" in outcome.stderr


def test_a_suite(jetson, board, x):
    Path("suite.yaml").write_text(
        "version: 1\nrequire: {mode: standalone}\ndefaults: {mode: standalone, model: model}\n"
        "cases: [{name: a, input: x.npy, expect: x.npy, bench: {noop: true, iterations: 3}}]"
    )
    (case,) = jetson("test", "suite.yaml", "--format=json", gpus=0).succeeded().json["cases"]
    assert (case["run"]["mode"], case["bench"]["conditions"]["noop"]) == ("standalone", True)
    assert "mode=standalone is required" in board("test", "suite.yaml").failed(4).stdout


@pytest.mark.parametrize(
    ("settings", "modes", "phrase"),
    [
        ({"libraries": WITH_NVSCI}, ["hybrid", "standalone"], None),
        ({"libraries": WITH_NVSCI, "gpus": 0}, ["standalone"], "cuInit"),
        ({}, ["hybrid"], "nvidia-l4t-nvsci"),
    ],
)
def test_info_tells_the_modes_and_diagnoses_in_the_first(board, settings, modes, phrase):
    report = board("info", "--diagnose", "--format=json", **settings).succeeded().json
    assert report["dla"]["modes"] == modes
    assert [phrase in each for each in report["dla"]["failed_modes"].values()] == [True] * bool(
        phrase
    )
    assert bool(report["libraries"]["nvscisync"]["path"]) == ("standalone" in modes)
    result = {"statuses": {"load": 0, "submit": 0, "task": 0}, "outputs_hex": [b"DIAG".hex()]}
    assert report["dla"]["diagnostics"] == [
        {"core": core, "mode": modes[0], "error": None, **result} for core in (0, 1)
    ]


@pytest.mark.parametrize(
    ("settings", "statuses"),
    [
        ({"no_diagnostics": 1}, "load 0xd"),
        ({"fault": 0x40000003}, "submit 0x0, task 0x40000003"),
        ({"fault": 0x40000003, "gpus": 0}, "submit 0x0, task 0x40000003"),
    ],
)
def test_diagnostics_that_fail_are_a_result(jetson, settings, statuses):
    assert jetson("info", "--diagnose", **settings).succeeded().stdout.count(statuses) == 2
