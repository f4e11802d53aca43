"""A launch shape is guessed only for a kernel of one dimension."""

from pathlib import Path

import numpy as np
import pytest

import dlatool
from dlatool.runtime.stages.kernel.indices import higher_indices

SOURCE = """
extern "C" __global__ void flat(int *p) { p[blockIdx.x * blockDim.x + threadIdx.x] += 1; }
extern "C" __global__ void rows(int *p) { p[blockIdx.y * blockDim.x + threadIdx.x] += 1; }
extern "C" __global__ void tiles(int *p) { p[threadIdx.y * blockDim.x + threadIdx.x] += 1; }
extern "C" __global__ void planes(int *p) { p[blockIdx.z] += threadIdx.z; }
"""
INDICES = {
    "flat": [],
    "rows": ["blockIdx.y"],
    "tiles": ["threadIdx.y"],
    "planes": ["blockIdx.z", "threadIdx.z"],
}


@pytest.fixture(autouse=True)
def source(own_folder):
    Path("k.cu").write_text(SOURCE)
    np.save("x.npy", np.zeros((8, 8), np.int32))


@pytest.mark.parametrize("arch", ["sm_75", "sm_87", "sm_110"])
def test_the_indices_are_read_from_machine_code(arch):
    cubin = dlatool.link("k.cu", arch=arch).data
    assert {kernel: higher_indices(cubin, kernel) for kernel in INDICES} == INDICES


def test_a_kernel_of_several_dimensions_needs_its_shape(board):
    def run(kernel, *shape):
        return board("run", "k.cu", "--kernel", kernel, "--arg=inout=x.npy", *shape)

    run("flat").succeeded()
    run("rows").failed(2, "blockIdx.y", "--grid")
    assert "cuLaunchKernel" not in board.entries("call")
    run("rows", "--grid=1,8").succeeded()
    run("tiles", "--grid=1").failed(2, "threadIdx.y", "--block")
    run("tiles", "--grid=1", "--block=8,8").succeeded()
