"""Python 3.10, its aarch64 wheels and NVIDIA's real libcudla, under qemu: `make test-qemu`.

That library forwards to a doubled driver without checking anything, so this proves symbol names
and argument passing, and nothing about a board.
"""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.doubles import build, trtexec
from tests.support.commands import ROOT, Outcome
from tests.support.onnx_models import Net, by_onnx_runtime

PREPARED = os.environ.get("DLATOOL_TEST_AARCH64")
COMPILER = "aarch64-linux-gnu-gcc"

pytestmark = pytest.mark.skipif(not PREPARED, reason="`make test-qemu` runs it")


def python_under_qemu(root, *arguments, **settings):
    """qemu looks for each absolute path under `root` first, even those of /proc and /sys."""
    libraries = f"LD_LIBRARY_PATH={os.getcwd()}:{PREPARED}/cudla/nvidia/cu13/lib"
    command = ["qemu-aarch64", "-L", root, "-E", libraries]
    command += [f"{PREPARED}/python/bin/python3.10", *arguments]
    settings |= {
        "PYTHONPATH": f"{ROOT}/src:{PREPARED}/site",
        # Compiling the modules each time would be most of the work.
        "PYTHONPYCACHEPREFIX": f"{PREPARED}/bytecode",
        "PYTHONDONTWRITEBYTECODE": "",
        "OPENBLAS_NUM_THREADS": "1",
    }
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, preexec_fn=dump_no_core
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def dump_no_core():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture
def run(tmp_path):
    shape = (1, 3, 5, 7)
    inputs = [build.tensor("in", shape, "int8", "dla_hwc4")]
    outputs = [build.tensor("out", shape, "float16", "chw16")]
    Path("model").write_bytes(build.double_model(inputs, outputs))
    np.save("x.npy", np.arange(-105, 105).reshape(2, 3, 5, 7))
    build.build_driver(tmp_path, compiler=COMPILER)

    def run(*options):
        command = ["-m", "dlatool", "run", "model", "-i", "x.npy", "-o", "y.npy", "-v", *options]
        return python_under_qemu(f"{PREPARED}/root", *command, DOUBLE_LEDGER="ledger")

    return run


@pytest.mark.parametrize("mode", ["hybrid", "standalone"])
def test_the_whole_sequence(run, tmp_path, mode):
    build.build_nvsci(tmp_path, compiler=COMPILER)
    driver = tmp_path / "libcuda.so.1"
    build.build_cudla(tmp_path, driver, "-DAS_DRIVER", name="libnvcudla.so", compiler=COMPILER)
    assert "nvidia/cu13/lib/libcudla.so.1" in run("--mode", mode).succeeded().stderr
    np.testing.assert_array_equal(np.load("y.npy"), np.load("x.npy"))
    kinds = {line.split()[0] for line in Path("ledger").read_text().splitlines()}
    assert {"call", "core"} <= kinds <= {"call", "core", "device", "input"}


def test_without_the_tegra_driver(run):
    run().failed(4, "cudlaErrorDriverNotFound")


CPUINFO_ENTRY = """processor\t: {core}
Features\t: fp asimd atomics fphp asimdhp asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd42
CPU revision\t: 1

"""
EXPLANATION = (
    "onnxruntime 1.23.2 aborts when processor cores are offline, and only cores 0-7 of 0-11 are"
    " online"
)


def write_orin(online):
    """The root of an AGX Orin, which has 8 of its 12 cores online in the 30 W mode."""
    files = {"kernel_max": 255, "possible": "0-11", "present": "0-11", "online": f"0-{online - 1}"}
    for core in range(12):
        files[f"cpu{core}/cpufreq/cpuinfo_max_freq"] = 2201600
    for core in range(online):
        first = core - core % 4
        files[f"cpu{core}/topology/core_id"] = core % 4
        files[f"cpu{core}/topology/physical_package_id"] = core // 4
        files[f"cpu{core}/topology/core_siblings_list"] = f"{first}-{first + 3}"
        files[f"cpu{core}/topology/thread_siblings_list"] = core
    root = Path(f"orin{online}").absolute()
    for name, value in files.items():
        path = root / "sys/devices/system/cpu" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    entries = [CPUINFO_ENTRY.format(core=core) for core in range(online)]
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text("".join(entries))
    for libraries in ("lib", "usr"):
        (root / libraries).symlink_to(f"{PREPARED}/root/{libraries}")
    return root


@pytest.fixture
def orin():
    """dlatool, where four cores are offline."""
    root = write_orin(online=8)
    return lambda *arguments: python_under_qemu(root, "-m", "dlatool", *arguments)


@pytest.fixture
def prepare(dlatool):
    """A model, its samples and its folder, as a PC leaves them. An Exp is left to the CPU."""

    def prepare(last_op):
        net = Net()
        weights = net.node("Transpose", net.weights(3, 4, 1, 1), perm=[1, 0, 2, 3])
        hidden = net.node("Conv", net.input([1, 3, 8, 8]), weights)
        net.save(net.node(last_op, hidden, output="y"))
        np.save("x.npy", net.random.normal(size=(2, 3, 8, 8)).astype("f4"))
        dlatool("build", "model.onnx", "-o", "out", "--no-compile", "--jetpack=6").succeeded()

    return prepare


@pytest.fixture
def host_trtexec():
    """The stand-in runs outside qemu, so it must not find the aarch64 wheels."""
    script = Path("trtexec").absolute()
    script.write_text(f'#!/bin/sh\nPYTHONPATH={ROOT}/src exec {trtexec.install("bin")} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def tegra_driver(tmp_path):
    driver = build.build_driver(tmp_path, compiler=COMPILER)
    build.build_cudla(tmp_path, driver, "-DAS_DRIVER", name="libnvcudla.so", compiler=COMPILER)


def test_a_bare_import_aborts_where_cores_are_offline():
    outcome = python_under_qemu(write_orin(online=8), "-c", "import onnxruntime")
    assert outcome.code == -signal.SIGABRT, outcome.stderr


def test_onnx_runtime_is_used_where_every_core_is_online(prepare):
    prepare("Exp")
    command = ["-m", "dlatool", "run", "model.onnx", "-i", "x.npy", "-o", "y.npy"]
    python_under_qemu(write_orin(online=12), *command).succeeded()
    expected = by_onnx_runtime("model.onnx", x=np.load("x.npy")[:1])["y"]
    np.testing.assert_allclose(np.load("y.npy")[:1], expected, rtol=1e-5)


def test_a_folder_with_no_cpu_part_compiles_and_runs_with_cores_offline(
    orin, prepare, host_trtexec, tegra_driver
):
    prepare("Relu")
    orin("inspect-module", "model.onnx", "--layers").succeeded()
    orin("inspect-module", "out").succeeded()
    orin("build", "out", "--trtexec", host_trtexec).succeeded()
    orin("inspect-module", "out").succeeded()
    orin("run", "out", "-i", "x.npy", "-o", "y.npy", "--backend=dla").succeeded()
    assert np.load("y.npy").shape == (2, 4, 8, 8)


def test_a_folder_with_a_cpu_part_compiles_and_explains_why_it_cannot_run(
    orin, prepare, host_trtexec, tegra_driver
):
    prepare("Exp")
    orin("build", "out", "--trtexec", host_trtexec).succeeded()
    orin("inspect-module", "out").succeeded()
    orin("run", "out", "-i", "x.npy", "--backend=dla").failed(4, EXPLANATION)


@pytest.mark.parametrize(
    "command",
    [
        "run model.onnx -i x.npy",
        "run out -i x.npy --backend=cpu",
        "bench model.onnx",
        "calibrate model.onnx -i x.npy -o model.cache",
        "build model.onnx -o again --no-compile",
    ],
)
def test_what_needs_onnx_runtime_explains_the_abort(orin, prepare, command):
    prepare("Relu")
    orin(*command.split()).failed(4, EXPLANATION, "nvpmodel")


def test_info_explains_the_abort(orin):
    warnings = orin("info", "--format=json").json["warnings"]
    assert any(EXPLANATION in warning for warning in warnings)
