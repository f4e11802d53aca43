"""The aarch64 wheels and NVIDIA's real libcudla, under qemu. `make test-qemu` runs these.

The library forwards to a doubled driver without checking anything, so this proves symbol names
and argument passing, and nothing about a board.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.doubles import build
from tests.support.commands import ROOT, Outcome

PREPARED = os.environ.get("DLATOOL_TEST_AARCH64")
COMPILER = "aarch64-linux-gnu-gcc"

pytestmark = pytest.mark.skipif(not PREPARED, reason="`make test-qemu` runs it")


@pytest.fixture
def run(tmp_path):
    shape = (1, 3, 5, 7)
    inputs = [build.tensor("in", shape, "int8", "dla_hwc4")]
    outputs = [build.tensor("out", shape, "float16", "chw16")]
    Path("model").write_bytes(build.double_model(inputs, outputs))
    np.save("x.npy", np.arange(-105, 105).reshape(2, 3, 5, 7))
    build.build_driver(tmp_path, compiler=COMPILER)

    def run(*options):
        settings = {
            "PYTHONPATH": f"{ROOT}/src:{PREPARED}/site",
            "PYTHONHOME": f"{PREPARED}/root/usr",
            "DOUBLE_LEDGER": "ledger",
        }
        libraries = f"LD_LIBRARY_PATH={tmp_path}:{PREPARED}/cudla/nvidia/cu13/lib"
        qemu = ["qemu-aarch64", "-L", f"{PREPARED}/root", "-E", libraries]
        command = [*qemu, f"{PREPARED}/root/usr/bin/python3.11", "-m", "dlatool", "run", "model"]
        command += ["-i", "x.npy", "-o", "y.npy", "-v", *options]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.mark.parametrize("mode", ["hybrid", "standalone"])
def test_the_whole_sequence(run, tmp_path, mode):
    build.build_nvsci(tmp_path, compiler=COMPILER)
    driver = tmp_path / "libcuda.so.1"
    build.build_cudla(tmp_path, driver, "-DAS_DRIVER", name="libnvcudla.so", compiler=COMPILER)
    assert "nvidia/cu13/lib/libcudla.so.1" in run("--mode", mode).succeeded().stderr
    np.testing.assert_array_equal(np.load("y.npy"), np.load("x.npy"))
    kinds = {line.split()[0] for line in Path("ledger").read_text().splitlines()}
    assert kinds == {"call", "core"}


def test_without_the_tegra_driver(run):
    run().failed(4, "cudlaErrorDriverNotFound")
