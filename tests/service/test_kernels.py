"""Kernels. Against the double they do nothing, which is enough for arguments and errors."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dlatool.linker import assembling
from dlatool.native.cuda.context import Context, PlainAllocator
from dlatool.process.resources import Resources
from tests.support.commands import DLATOOL, ROOT, environment, in_subprocess

SOURCE = """
namespace math { __global__ void axpy(const float *x, float *y, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + 1;
} }
extern "C" __global__ void poke(char *p, long offset) { p[offset] = 1; }
extern "C" __global__ void forever(volatile int *p) { while (*p) {} }
"""
X = np.arange(1000, dtype=np.float32)


def axpy(*arguments, module="k.cu"):
    arguments = arguments or ("in=x.npy", "out=float32:1000", "float32=2", "int32=1000")
    return [module, "--kernel", "axpy", *(f"--arg={each}" for each in arguments)]


@pytest.fixture(autouse=True)
def files(own_folder):
    Path("k.cu").write_text(SOURCE)
    np.save("x.npy", X)


@pytest.fixture
def on_double(board):
    return lambda *arguments, **doubles: board(*arguments, libraries=("driver",), **doubles)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["in=x.npy"], "takes 4 arguments, but was given 1"),
        (
            ["in=x.npy", "out=float32:9", "float64=2", "int32=9"],
            "gives 8 bytes for arg2, which takes 4",
        ),
        (["in=x.npy", "out=float32:9", "int32=2", "int32=9"], "is int32, but arg2 is float"),
        (["in=x.npy", "out=float64:9", "float32=2", "int32=9"], "is float64, but arg1 is float*"),
        (["in=x.npy", "int64=5", "float32=2", "int32=9"], "arg1 is a pointer"),
    ],
)
def test_arguments_are_checked_even_without_a_gpu(dlatool, arguments, phrase):
    dlatool("run", *axpy(*arguments)).failed(
        2, phrase, "arg0: float const*, 8 bytes", "arg3: int, 4 bytes"
    )


@pytest.mark.parametrize(
    "spec", ["int8=128", "uint32=-1", "int32=1.5", "float16=1e9", "out=float32", "out=f:3", "x.npy"]
)
def test_malformed_arguments(dlatool, spec):
    dlatool("run", *axpy(spec)).failed(2, spec)


def test_choosing_a_kernel(dlatool):
    dlatool("run", "k.cu").failed(2, "3 kernels", "--kernel", "'poke'")
    dlatool("run", "k.cu", "--kernel", "typo").failed(2, "no kernel named typo")
    for name in (
        "math::axpy",
        "math::axpy(float const*, float*, float, int)",
        "_ZN4math4axpyEPKfPffi",
    ):
        dlatool("run", "k.cu", "--kernel", name).failed(2, "takes 4 arguments")
    dlatool("run", "k.cu", "-i", "x.npy").failed(2, "--arg")


def test_without_a_gpu(on_double):
    on_double("run", *axpy(), gpus=0).failed(4, "needs a GPU")
    on_double("bench", "--memory", gpus=0).failed(4, "CUDA_ERROR_NO_DEVICE")


@pytest.mark.parametrize(
    ("version", "allocator"), [(11040, "plain"), (12020, "pool"), (12060, "plain"), (13020, "pool")]
)
def test_every_call_works_on_each_jetpacks_driver(on_double, board, version, allocator):
    outcome = on_double(
        "run", *axpy(), "-o", "y.npy", "--allocator", allocator, driver_version=version
    ).failed(1)
    assert board.entries("launch") == ["4,1,1 256,1,1 0"]
    assert "a thread for each of the largest array's 1,000 elements" in outcome.stderr
    # The double launches nothing.
    assert "1,000 of the 1,000 elements of arg1 were not written" in outcome.stdout
    assert np.isnan(np.load("y.npy")).all()
    assert ("cuMemAllocFromPoolAsync" in board.entries("call"), board.entries("leak")) == (
        allocator == "pool",
        [],
    )
    timing = ("--iterations=3", "--warmup=0", "--include-transfers", "--format=json")
    report = on_double("bench", *axpy(), *timing, driver_version=version).succeeded().json
    assert (report["latency_ms"]["median"], report["bandwidth_bytes_per_s"]) == (1, 8000 / 0.001)
    assert (report["kernel"]["registers"], report["kernel"]["occupancy"]) == (16, 3 * 256 / 1536)
    assert board.entries("leak") == []


def test_the_memory_benchmark_sizes_itself(on_double, board):
    report = on_double("bench", "--memory", "--format=json", free_bytes=16 << 20).succeeded().json
    assert [each["size_bytes"] for each in report["allocations"]] == [
        4 << 10,
        64 << 10,
        1 << 20,
        2 << 20,
    ]
    assert (len(report["copies"]), board.entries("leak")) == (20, [])


@pytest.mark.parametrize(
    ("option", "phrase"),
    [
        ("--block=1024", "can have 512"),
        ("--grid=1,70000", "65535"),
        ("--shared-bytes=200000", "166,912"),
    ],
)
def test_a_launch_that_is_too_large(on_double, board, option, phrase):
    on_double("run", *axpy(), option).failed(2, "too large", phrase)
    assert board.entries("launch") == board.entries("leak") == []


def test_a_cubin_for_another_arch(on_double, link):
    link("k.cu --arch 90").succeeded()
    on_double("run", *axpy(module="out.cubin")).failed(4, "is for sm_90", "this GPU is sm_87")


def test_a_kernel_in_a_suite(on_double):
    case = "{name: k, model: k.cu, kernel: axpy, grid: [2, 3], block: 8, expect: x.npy,"
    case += " args: [in: x.npy, out=float32:1000, float32=2, int32=1000]}"
    Path("suite.yaml").write_text(f"version: 1\ncases: [{case}]")
    on_double("test", "suite.yaml", "--check").succeeded()
    assert "were not written" in on_double("test", "suite.yaml").failed(1).stdout


@pytest.mark.gpu
class TestOnARealGpu:
    @pytest.mark.parametrize("kind", ["cu", "ptx", "cubin", "fatbin"])
    @pytest.mark.parametrize("allocator", ["plain", "pool"])
    def test_each_kind_of_module(self, dlatool, kind, allocator):
        if kind != "cu":
            dlatool("link", "k.cu", "--arch=native", "-o", f"k.{kind}").succeeded()
        np.save("ref.npy", 2 * X + 1)
        options = ("--allocator", allocator, "--expect=ref.npy", "--exact", "-o", "y.npy")
        dlatool("run", *axpy(module=f"k.{kind}"), *options).succeeded()
        np.testing.assert_array_equal(np.load("y.npy"), 2 * X + 1, strict=True)

    def test_a_plain_nvcc_fatbin_for_an_older_gpu(self, dlatool, build_input):
        module = build_input("solo-75-nordc.fatbin")[0]
        dlatool("run", module, "--arg=out=int32:32", "--arg=int32=-7", "-o", "y.npy").succeeded()
        assert np.load("y.npy").tolist() == [-7] * 32

    def test_unwritten_elements_show(self, dlatool):
        outcome = dlatool("run", *axpy("in=x.npy", "out=float32:1000", "float32=2", "int32=990"))
        assert "10 of the 1,000 elements of arg1 were not written" in outcome.failed(1).stdout

    def test_faults(self):
        poke = ("run", "k.cu", "--kernel=poke", "--arg=out=int8:16")
        in_subprocess(*poke, "--arg=int64=16").failed(6, "past the end of arg0")
        in_subprocess(*poke, f"--arg=int64={1 << 44}").failed(6, "CUDA_ERROR_ILLEGAL_ADDRESS")
        in_subprocess(
            "run", "k.cu", "--kernel=forever", "--arg=out=int32:1", "--timeout=300ms"
        ).failed(6, "timed out")
        in_subprocess("run", *axpy(), "--block=2048").failed(2, "too large")

    @pytest.mark.parametrize(
        "options", ["", "--include-transfers", "--in-flight=2 --allocator=pool", "--rate=500"]
    )
    def test_bench(self, dlatool, options):
        report = (
            dlatool("bench", *axpy(), "--iterations=20", "--format=json", *options.split())
            .succeeded()
            .json
        )
        assert (report["backend"], report["emulated"], report["iterations"]) == ("gpu", False, 20)
        assert report["latency_ms"]["min"] > 0

    def test_the_allocator_is_fixed_once_used(self):
        with Resources() as resources:
            context = Context(0, resources)
            pointer, back = context.allocate(X.nbytes, resources), np.zeros_like(X)
            context.upload(pointer, X)
            context.download(back, pointer)
            np.testing.assert_array_equal(back, X)
            with pytest.raises(RuntimeError, match="first use"):
                context.use_allocator(PlainAllocator(context))

    @pytest.mark.parametrize("kinds", ["ptx ptx", "ptx ltoir", "ltoir ptx", "ltoir ltoir"])
    @pytest.mark.parametrize("through_ptxas", [False, True])
    def test_linked_code_computes_the_right_values(
        self, dlatool, link, monkeypatch, kinds, through_ptxas
    ):
        monkeypatch.setattr(assembling, "_WORTH_ASSEMBLING_BYTES", 0 if through_ptxas else 1 << 30)
        first, second = kinds.split()
        line = (
            f"shared_const1.{first} shared_const2.{second} const_unit1.{first} const_unit2.{second}"
        )
        line += f" kernel.{first} scale.{second} --arch native --format json"

        def launch(kernel, *arguments):
            dlatool(
                "run",
                "out.cubin",
                "--kernel",
                kernel,
                *(f"--arg={each}" for each in arguments),
                "-o",
                "y.npy",
            ).succeeded()
            return np.load("y.npy").tolist()

        for cached in (False, True):
            assert link(line).succeeded().json["cached"] == cached
            assert [launch(f"read{unit}", "out=int32:1") for unit in (1, 2)] == [[1], [2]]
            assert launch("entry2", "out=float32:32") == [
                3300 + 2 * ((n + 1) % 32) for n in range(32)
            ]
            assert launch("apply", "inout=x.npy", "int32=1000") == (2 * X + 1).tolist()

    def test_the_example(self):
        shutil.copytree(ROOT / "examples" / "preprocess", "example")
        tools = [f"DLATOOL={' '.join(DLATOOL)}", f"PYTHON={DLATOOL[0]}", "ARCH=native"]
        subprocess.run(["make", "-C", "example", *tools], env=environment(), check=True)
