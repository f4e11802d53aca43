"""Where outputs go: streams, files that exist, and files that something else uses."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dlatool.files import writing
from tests.support.commands import DIGITS, DLATOOL, environment
from tests.support.networks import write_identity

HEAD = "version: 1\ndefaults: {model: model, inputs: x.npy}\ncases:\n"
BENCH = "bench model --iterations=2 --warmup=0"


@pytest.fixture(autouse=True)
def files(own_folder):
    write_identity((2, 1, 1))
    np.save("x.npy", [1, 2])
    Path("suite.yaml").write_text(HEAD + "- name: a")


def shell(line):
    script = f'set -o pipefail; dlatool() {{ {shlex.join(DLATOOL)} "$@"; }}; {line}'
    settings = environment(DLATOOL_BACKEND="cpu")
    return subprocess.run(["bash", "-c", script], env=settings, capture_output=True)


@pytest.mark.parametrize(
    ("command", "start"),
    [
        (f"{BENCH} --export-samples", b"core,start_ms,latency_ms\n"),
        ("test suite.yaml --junit", b"<?xml"),
        ("link solo.ptx -o", b"\x7fELF"),
    ],
)
@pytest.mark.parametrize(
    "line",
    [
        "echo before > log; dlatool {} /dev/stdout >> log; echo after >> log",
        "echo before > log; dlatool {} log >> log; echo after >> log",
        "(echo before; dlatool {} /dev/stdout; echo after) > log",
        "(echo before; dlatool {} /dev/stdout; echo after) | cat > log",
        "(echo before; dlatool {} /dev/fd/3 3>&1 > /dev/null; echo after) > log",
    ],
)
def test_a_stream_is_written_in_its_place(build_input, command, start, line):
    build_input("solo.ptx")
    assert start not in shell(line.format(command)).stderr
    log = Path("log").read_bytes()
    assert log.startswith(b"before\n" + start)
    assert log.endswith(b"after\n")


def test_a_descriptor_that_is_closed_or_an_input():
    assert shell(f"dlatool {BENCH} --export-samples /dev/fd/3").returncode == 3
    assert shell(f"dlatool {BENCH} --export-samples /dev/stdout >> model").returncode == 2


def test_a_case_can_write_to_stdout():
    Path("suite.yaml").write_text(
        HEAD + "- {name: a, bench: {iterations: 1, warmup: 0, export-samples: /dev/stdout}}"
    )
    assert shell("dlatool test suite.yaml").stdout.startswith(b"core,start_ms")


def test_an_archive_on_a_descriptor_that_appends():
    os.symlink("/dev/fd/5", "stream.npz")
    shell("dlatool run model -i x.npy -o stream.npz 5>> y.npz")
    assert np.load("y.npz")["x_out"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize("keys", ["top: 1", "bench: true"])
def test_a_suite_spares_a_kernels_headers(dlatool, keys):
    Path("k.cu").write_text('#include "k.h"')
    Path("k.h").write_text("__global__ void k() {}")
    Path("suite.yaml").write_text(f"version: 1\ncases: [{{name: a, model: k.cu, {keys}}}]")
    dlatool("test", "suite.yaml", "--junit=k.h").failed(2, "overwrite")


def test_a_named_pipe():
    os.mkfifo("pipe.npy")
    shell("cat pipe.npy > y.npy & dlatool run model -i x.npy -o pipe.npy; wait")
    assert np.load("y.npy").ravel().tolist() == [1, 2]


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_replaced_file_keeps_its_mode(dlatool, monkeypatch, has_nameless_files):
    if not has_nameless_files:
        monkeypatch.setattr(writing, "_open_nameless", lambda folder: None)
    Path("y.npy").touch()
    os.chmod("y.npy", 0o604)
    dlatool("run", "model", "-i", "x.npy", "-o", "y.npy").succeeded()
    assert (os.stat("y.npy").st_mode & 0o777, np.load("y.npy").size) == (0o604, 2)
    assert not list(Path().glob(".dlatool-*"))


@pytest.mark.parametrize(
    "line",
    [
        "run model -i x.npy -o old/x_out.npy",
        "run model -i x.npy -o old/",
        f"{BENCH} --save-baseline old/x_out.npy",
        "test suite.yaml --junit old/x_out.npy",
    ],
)
def test_a_read_only_file_is_refused(dlatool, line):
    os.mkdir("old")
    Path("old/x_out.npy").write_text("old")
    os.chmod("old/x_out.npy", 0o444)
    dlatool(*line.split()).failed(3, "read-only")
    assert Path("old/x_out.npy").read_text() == "old"


@pytest.mark.parametrize(
    "line",
    [
        f"{BENCH} --save-baseline new --export-samples ./new",
        f"{BENCH} --save-baseline new --baseline link",
        "run model -i x.npy -o new.npy --expect new.npy",
        "run model -i x.npy -o new/ --expect new/x_out.npy",
        "run model -i x.npy -o new.npy --dump-layers new.npy/layers",
        "run model -i x.npy -o new/000-sdp.npy --dump-layers new",
        "link solo.ptx -o new --depfile link",
    ],
)
def test_a_commands_files_clash_even_before_they_exist(dlatool, build_input, line):
    build_input("solo.ptx")
    os.symlink("new", "link")
    dlatool(*line.split()).failed(2)
    assert not list(Path().glob("new*"))


@pytest.mark.parametrize("check", [[], ["--check"]])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("output: new.npy", "output: ./new.npy"),
        ("output: new.npy", "expect: new.npy"),
        ("inputs: {x: new.npy}", "output: new.npy"),
        ("output: new/", "output: new/"),
        ("output: new/", "expect: new/x_out.npy"),
        ("dump-layers: new", "dump-layers: new/"),
        ("bench: {save-baseline: new}", "bench: {save-baseline: new}"),
        ("bench: {save-baseline: new}", "bench: {baseline: new}"),
        ("bench: {export-samples: results.xml}", "top: 1"),
    ],
)
def test_a_suites_files_clash_even_before_they_exist(dlatool, one, other, check):
    Path("suite.yaml").write_text(f"{HEAD}- {{name: a, {one}}}\n- {{name: b, {other}}}")
    dlatool("test", "suite.yaml", "--junit=results.xml", *check).failed(2, "overwrite")
    assert not list(Path().glob("new*"))


def test_cases_may_share_a_folder_and_the_null_device(dlatool):
    write_identity((2, 1, 1), names=["z"], path="other")
    cases = "- {name: a, output: out/}\n- {name: b, model: other, output: out/}\n"
    cases += "- {name: c, output: /dev/null}\n- {name: d, output: /dev/null}"
    Path("suite.yaml").write_text(HEAD + cases)
    dlatool("test", "suite.yaml", "--junit=/dev/null").succeeded()
    assert sorted(os.listdir("out")) == ["x_out.npy", "z_out.npy"]


@pytest.mark.parametrize("name", ["other.onnx", "suite.yaml", "photo.jpg"])
@pytest.mark.parametrize(
    "command",
    [
        f"run {DIGITS}/digits.loadable -i {DIGITS}/seven.npy --scale 0.01 --predictions",
        f"bench {DIGITS}/digits.loadable --save-baseline",
        f"test {DIGITS}/suite.yaml --junit",
        f"link {DIGITS}/../link/b.cu --arch 87 -o",
    ],
    ids=lambda command: command.split()[0],
)
def test_no_output_replaces_a_model_or_a_source(dlatool, command, name):
    Path(name).write_text("the only copy")
    dlatool(*command.split(), name).failed(2, "would be overwritten")
    assert Path(name).read_text() == "the only copy"


def test_predictions_replace_no_labels(dlatool):
    command = ("run", DIGITS / "digits.loadable", "-i", DIGITS / "seven.npy", "--scale=0.01")
    Path("labels.csv").write_text("file,label\n")
    dlatool(*command, "--predictions=labels.csv").failed(2, "would be overwritten")
    for _ in range(2):
        dlatool(*command, "--predictions=own.csv").succeeded()
