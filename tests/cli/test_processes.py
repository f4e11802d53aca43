"""Crashes, signals and the system's limits."""

import fcntl
import glob
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from dlatool.native.toolchain import toolkit
from tests.doubles.build import double_model, tensor
from tests.support.commands import DIGITS, DLATOOL, ROOT, Outcome, environment

MODEL, IMAGES = DIGITS / "digits.loadable", DIGITS / "images.npy"
CLASSIFY = ("run", MODEL, "--backend=cpu", "--calib", DIGITS / "digits.cache")
FOR_EVER = "version: 1\ncases: [{name: a, model: model, bench: {duration: 1h}}]"


@pytest.fixture(autouse=True)
def files(own_folder):
    entry = tensor("t", (1, 2, 1, 1), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))
    Path("suite.yaml").write_text(FOR_EVER)
    np.save("x.npy", [1, 2])


def start(*arguments, **settings):
    command = [*DLATOOL, *map(str, arguments)]
    return subprocess.Popen(command, env=environment(**settings), start_new_session=True)


def until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def processes_of(session):
    """The names of their living threads. One can outlive the main thread, and hold its files."""
    names = []
    for stat in map(Path, glob.glob("/proc/[0-9]*/task/*/stat")):
        try:
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
        except OSError:
            continue
        if rest and rest.split()[3] == str(session) and rest.split()[0] != "Z":
            names.append(name)
    return names


def is_open_in(session, folder):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            is_ours = stat.read_text().rpartition(")")[2].split()[3:4] == [str(session)]
            if is_ours and any(folder in os.readlink(fd) for fd in stat.with_name("fd").iterdir()):
                return True
        except OSError:
            continue
    return False


def under(prepare, *arguments, **settings):
    done = subprocess.run(
        [*DLATOOL, *map(str, arguments)],
        # Under a limit on file size, Python would cache half of a module's bytecode.
        env=environment(**settings, PYTHONDONTWRITEBYTECODE=1),
        preexec_fn=prepare,
        capture_output=True,
        text=True,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    "command", [("run", "model", "-i", "x.npy", "-o", "y.npy"), ("bench", "model")]
)
@pytest.mark.parametrize(
    "crash", [{"crash": "cudlaSubmitTask"}, {"signal": f"cuInit:{signal.SIGABRT.value}"}]
)
def test_a_crash_in_a_driver_is_a_report(board, command, crash):
    error = board(*command, "--format=json", **crash).failed(6, "crashed").json["error"]
    assert (error["code"], error["kind"]) == (6, "device")
    assert not Path("y.npy").exists()


@pytest.mark.parametrize("command", [("test", "suite.yaml"), ("bench", "model", "--duration=1h")])
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_children_end_with_their_parent_and_free_the_core(board, command, number):
    with start(*command, **board.settings(task_us=2000)) as process:
        until(lambda: "cudlaSubmitTask" in board.entries("call"))
        process.send_signal(number)
    until(lambda: not processes_of(process.pid))
    with open("dlatool-dla0.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if number == signal.SIGHUP:
        assert (process.returncode, board.entries("call").count("cudlaDestroyDevice")) == (129, 1)


def test_ctrl_c_reaches_every_process_and_is_cleaned_up_after_once(board):
    with start("bench", "model", "--duration=1h", **board.settings(task_us=2000)) as process:
        until(lambda: "cudlaSubmitTask" in board.entries("call"))
        os.killpg(process.pid, signal.SIGINT)
    assert (process.returncode, board.entries("leak")) == (130, [])


def test_an_interruption_does_not_wait_for_a_hung_driver(board):
    settings = board.settings(hang="cudlaSubmitTask")
    script = (
        "from dlatool.cli.process import main; from tests.support.warm import with_constants; "
        "with_constants({'dlatool.process.workers._SECONDS_TO_END_WHEN_INTERRUPTED': 0.1}, main)"
    )
    command = [sys.executable, "-c", script, "run", "model", "-i", "x.npy", "--timeout=1h"]
    variables = environment(**settings)
    variables["PYTHONPATH"] += f"{os.pathsep}{ROOT}"
    with subprocess.Popen(command, env=variables) as process:
        until(lambda: "cudlaSubmitTask" in board.entries("call"))
        process.terminate()
    assert process.returncode == 143


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_ptxas_and_its_scratch_folder_end_with_a_link(build_input, tmp_path, number):
    if len(toolkit.find_assemblers(13)) == 0:
        pytest.skip("needs the ptxas extra")
    os.mkdir("scratch")
    inputs = build_input("heavy1.ptx", "scale.ptx")
    with start("link", *inputs, "-o", "out.cubin", TMPDIR=tmp_path / "scratch") as process:
        until(lambda: "ptxas" in processes_of(process.pid) or process.poll() is not None)
        if process.returncode == 0:
            pytest.skip("no ptxas is of the linker's release")
        process.send_signal(number)
    until(lambda: not processes_of(process.pid))
    assert os.listdir("scratch") == []
    assert not Path("out.cubin").exists()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_no_draft_outlives_a_run(number):
    np.save("many.npy", np.zeros((100_000, 1, 8, 8), np.int8))
    with start(*CLASSIFY, "-i", "many.npy", "--dump-layers", "layers") as process:
        until(lambda: is_open_in(process.pid, "/layers/"))
        os.killpg(process.pid, number)
    assert process.returncode != 0
    assert os.listdir("layers") == []


@pytest.mark.parametrize(
    "command",
    [
        (*CLASSIFY, "-i", IMAGES, "-o", "y.npy"),
        (*CLASSIFY, "-i", IMAGES, "-o", "y.npz"),
        (*CLASSIFY, "-i", IMAGES, "--dump-layers", "layers"),
        (*CLASSIFY, "-i", "fortran.npz"),
        ("bench", MODEL, "--backend=cpu", "--iterations=900", "--export-samples=y.csv"),
        ("link", "solo.ptx", "-o", "y.cubin"),
        ("link", "heavy1.ptx", "scale.ptx", "-o", "y.cubin"),
        ("test", "writes.yaml"),
    ],
    ids=range(8),
)
def test_a_limit_on_file_size_is_named(build_input, command):
    build_input(*(each for each in command if str(each).endswith(".ptx")))
    np.savez("fortran.npz", np.asfortranarray(np.load(IMAGES)))
    case = f"{{name: a, model: {MODEL}, inputs: {IMAGES}, scale: 1, backend: cpu, output: y.npy}}"
    Path("writes.yaml").write_text(f"version: 1\ncases: [{case}]")
    outcome = under(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)), *command)
    assert "ulimit -f" in outcome.failed(3).stderr + outcome.stdout
    assert not list(Path().glob("y.*")) + list(Path().rglob(".dlatool-*"))


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ((*CLASSIFY, "-i", IMAGES), 0),
        (("test", DIGITS / "suite.yaml", "--backend=cpu", "-k", "accuracy"), 0),
        ((*CLASSIFY, "-i", IMAGES, "-o", "y.npy"), 3),
        ((*CLASSIFY, "-i", IMAGES, "--dump-layers", "layers"), 3),
        ((*CLASSIFY, "-i", "x.npy"), 3),
        (("test", DIGITS / "suite.yaml", "--junit", "results.xml"), 3),
        (("link", "{}/solo.cu", "-o", "out.cubin"), 3),
        (("link", "{}/solo.cu", "-lineinfo", "-o", "{}/out.cubin"), 3),
    ],
    ids=range(8),
)
def test_a_deleted_working_folder_is_named_where_it_matters(build_input, tmp_path, command, code):
    def lose_the_folder():
        os.chdir("gone")
        os.rmdir("../gone")

    build_input("solo.cu")
    os.mkdir("gone")
    outcome = under(lose_the_folder, *(str(each).format(tmp_path) for each in command))
    outcome.failed(code, *["working folder has been deleted"] * bool(code))


@pytest.mark.parametrize("command", [("test", "suite.yaml"), ("bench", MODEL, "--duration=1h")])
def test_a_limit_on_processor_time_is_named(command):
    Path("suite.yaml").write_text(FOR_EVER.replace("model: model", f"model: {MODEL}"))
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (2, 2))
    outcome = under(limit, *command, "--backend=cpu")
    assert "ulimit -t" in outcome.failed(3).stderr + outcome.stdout
