"""What is settled before a device is touched."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.doubles.build import double_model, tensor
from tests.support.commands import DIGITS, DLATOOL, ROOT, environment
from tests.support.networks import write_identity

KERNEL = "model: k.cu, args: [out=int32:4]"
INTO_A = "inputs: x.npy, output: a/y.npy"
DIGITS_ON = f"model: {DIGITS}/digits.loadable, scale: 3, inputs:"


@pytest.fixture(autouse=True)
def files(own_folder):
    write_identity((2, 1, 1))
    Path("k.cu").write_text("__global__ void k(int *p) {}")
    np.save("x.npy", np.int32([1, 2]))
    entry = tensor("t", (1, 2, 1, 1), "int8", "chw32")
    Path("closed").write_bytes(double_model([entry], [entry]))


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ("model: model, inputs: x.npy, core: 1", 4),
        ("model: model, inputs: x.npy, allocator: pool", 2),
        ("model: model, inputs: x.npy, dump-layers: x.npy/layers", 3),
        ("model: model, inputs: x.npy, dump-layers: /proc/layers", 3),
        (f"model: model, inputs: x.npy, output: a/{'b' * 300}/", 3),
        ("model: model, inputs: x.npy, output: a/b/}, {name: b, model: model, " + INTO_A, 0),
        ("model: model, inputs: late-nan.npy, scale: 1", 3),
        ("model: model, inputs: late-overflow.npy", 3),
        ("model: model, inputs: x.npy, expect: late-nan.npy", 1),
        ("model: closed, inputs: x.npy, backend: cpu", 4),
        (f"{DIGITS_ON} truncated", 3),
        (f"{DIGITS_ON} whole", 0),
        (f"{KERNEL}, dump-layers: layers", 2),
        (f"{KERNEL}, backend: cpu", 2),
        (f"{KERNEL}, block: [2, 2]", 2),
        (f"{KERNEL}, block: 2048", 2),
        (f"{KERNEL}, kernel: typo", 2),
        (f"{KERNEL}, bench: {{layers: true}}", 2),
        ("model: model, bench: {core: 1}", 4),
        ("model: model, bench: {sysroot: absent}", 3),
        (f"model: model, bench: {{baseline: {ROOT}/tests/stored/baseline-v1.json}}", 4),
        ("model: closed, backend: dla, bench: {samples: 2}", 2),
    ],
    ids=range(22),
)
def test_check_gives_the_runs_own_exit_code(dlatool, keys, code):
    for name, last in (("nan", np.nan), ("overflow", 999)):
        np.save(f"late-{name}.npy", [[0, 0]] * 500 + [[0, last]])
    picture = (DIGITS / "seven.png").read_bytes()
    for folder, second in (("whole", picture), ("truncated", picture[:-40])):
        os.mkdir(folder)
        Path(folder, "a.png").write_bytes(picture)
        Path(folder, "b.png").write_bytes(second)
    Path("suite.yaml").write_text(f"version: 1\ncases: [{{name: a, {keys}}}]")
    codes = [dlatool("test", "suite.yaml", *check).code for check in (["--check"], [])]
    assert codes == [code, code]


def test_a_laptop_checks_a_suite_for_a_board(board):
    Path("suite.yaml").write_text(
        "version: 1\ncases: [{name: a, model: closed, input: x.npy, core: 1}]"
    )
    board("test", "suite.yaml", "--check", libraries=()).succeeded()
    board("test", "suite.yaml", "--check").succeeded()
    assert board.entries("call") == []


@pytest.mark.parametrize(
    ("options", "code"),
    [("-i absent.npy", 3), ("-i x.npy -o absent/y.npy", 3), ("-i x.npy -o x.npy", 2)],
)
def test_a_mistake_in_a_path_touches_no_device(board, options, code):
    board("run", "closed", *options.split()).failed(code)
    assert board.entries("call") == []


def test_a_mismatch_stands_only_if_cudla_agrees_with_the_file(board):
    real, claimed = (tensor("t", (1, channels, 1, 1), "int8", "chw32") for channels in (2, 3))
    Path("misread").write_bytes(
        double_model([real], [real], body=double_model([claimed], [claimed]))
    )
    board("run", "misread", "-i", "x.npy", "--expect", "x.npy").succeeded()
    piped = ["bash", "-c", '"$@" -i <(cat x.npy)', "-", *DLATOOL, "run", "misread"]
    subprocess.run(piped, env=environment(**board.settings()), check=True)
    np.save("long.npy", [1, 2, 3])
    for trouble in ({}, {"cores": 0}):
        board("run", "closed", "-i", "long.npy", **trouble).failed(3, "long.npy has the shape 3")


@pytest.mark.parametrize("backend", ["cpu", "dla"])
def test_a_kernel_runs_on_no_other_backend_than_it_was_told(board, backend):
    launch = ("run", "k.cu", "--arg=out=int32:4", "--backend", backend)
    board(*launch).failed(2, "--backend does not apply", "GPU")
    assert board.entries("launch") == []


def test_a_backend_for_loadables_leaves_a_suites_kernel_alone(board):
    text = f"version: 1\ndefaults: {{backend: dla}}\ncases: [{{name: a, {KERNEL}}}]"
    # The double launches nothing, and so would leave an output unwritten.
    Path("suite.yaml").write_text(text.replace("out=int32:4", "inout=x.npy"))
    for override in ([], ["--backend=cpu"]):
        report = board("test", "suite.yaml", "--format=json", *override).succeeded().json
        assert report["cases"][0]["run"]["backend"] == "gpu"


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("run model -i x.npy --backend=cpu", "--device=0"),
        ("run model -i x.npy --backend=cpu", "--shared-bytes=0"),
        ("run closed -i x.npy", "--nvdla-config=nv_small"),
        ("run k.cu --arg=inout=x.npy", "--core=0"),
        ("run k.cubin --arg=inout=x.npy", "--define=A"),
        (f"run {DIGITS}/digits.loadable --backend=cpu --scale=3 -i seven.png", "--layout=nhwc"),
        (f"run {DIGITS}/digits.loadable --backend=cpu --scale=3 -i seven.png", "--bgr"),
        ("run half --backend=cpu -i x.npy", f"--calib={DIGITS}/digits.cache"),
        ("bench closed --iterations=1 --warmup=0", "--mean=1"),
        ("bench closed --iterations=1 --warmup=0", "--scale=1"),
        ("bench model --iterations=1 --warmup=0 --backend=cpu --layers", "--dla-clock=500"),
        ("link k.cu -o k.ptx", "-L=."),
        ("link k.cu -o k.fatbin", "--jump-table-density=0"),
        ("inspect-module k.cubin", "--layers"),
        ("inspect-module closed", "--nvdla-config=nv_small"),
    ],
    ids=range(15),
)
def test_an_idle_flag_is_named(board, command, flag):
    shutil.copy(DIGITS / "seven.png", ".")
    write_identity((2, 1, 1), "float16", path="half")
    if "k.cubin" in command:
        board("link", "k.cu", "-o", "k.cubin").succeeded()
    warning = f"warning: {flag.partition('=')[0]} has no effect"
    assert warning in board(*command.split(), flag).succeeded().stderr


def test_flags_at_work_are_not_warned_of(board):
    options = ("--device=0", "--core=0", "--layout=nchw", "--scale=1", "--timeout=1s")
    assert "warning" not in board("run", "closed", "-i", "x.npy", *options).succeeded().stderr
