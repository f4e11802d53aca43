"""Pipelines whose kernels really run, and the kernels that pack and unpack for them."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dlatool as package
from dlatool.formats.arch import Arch
from dlatool.formats.cubin import parse_cubin
from dlatool.native.cuda.devices import arch_of
from dlatool.native.cuda.kernels import LoadedModule
from dlatool.process.resources import Resources
from dlatool.runtime.pipeline.gpu_converting import GpuConverter, compile_conversions
from dlatool.runtime.pipeline.wiring import Buffer, Conversion
from dlatool.runtime.queues import CudaQueue
from dlatool.tensors.conversion import InputConverter, dequantise
from dlatool.tensors.packing import pack, unpack
from dlatool.tensors.placement import Placement
from dlatool.tensors.ports import Tensor, plain_tensor
from tests.doubles.build import FORMATS
from tests.support.commands import DIGITS, ROOT
from tests.support.pipelines import write_copier, write_pipeline

CAMERA = ROOT / "examples" / "camera"
TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32")
RUN = ("run", "pipeline.yaml", "-i", "x.npy", "-o", "y.npy")
OVER_THE_REAL_DRIVER = {"libraries": ("cudla",)}


def packed(dtype, lanes, channels, spare, scale):
    """`spare` bytes after each line leave the next one unaligned."""
    line = 37 * lanes * np.dtype(dtype).itemsize + spare
    placement = Placement.grouped(0, (channels, 29, 37), dtype, lanes, line, 29 * line)
    size = 2 * placement.groups * 29 * line
    tensor = Tensor("t", (2, channels, 29, 37), dtype, size, layout="any", placement=placement)
    return Buffer(tensor, scale if tensor.is_integer else None)


def both_ways(buffer, channels=None):
    shape = (2, channels or buffer.tensor.shape[1], *buffer.tensor.shape[2:])
    given, made = (
        Buffer(plain_tensor("t", each, "float32")) for each in (shape, buffer.tensor.shape)
    )
    return Conversion(given, buffer, shape), Conversion(buffer, made, buffer.tensor.shape)


def awkward_values(random, shape, scale, dtype):
    """Halves of a step and their neighbours, extremes, and values beyond them."""
    most = np.iinfo(dtype).max if scale else 70_000
    halves = ((random.integers(-most - 9, most + 9, shape) + 0.5) * (scale or 1)).astype("float32")
    beside = np.nextafter(halves, random.choice(np.float32([-np.inf, np.inf]), shape))
    anything = random.integers(0, 2**32, shape, "uint32").view("float32")
    values = np.choose(random.integers(0, 4, shape), [halves, beside, anything, halves / 7])
    values[np.isnan(values)] = 0 if scale else np.nan
    values.flat[:4] = np.inf, -np.inf, -0.0, 65520
    return values


def test_every_type_compiles_for_orin():
    conversions = [each for dtype in TYPES for each in both_ways(packed(dtype, 4, 3, 0, 1))]
    kernels = parse_cubin(compile_conversions(conversions, Arch(87))).kernels
    assert [each.stack_bytes for each in kernels] == [0] * 12


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
def test_the_gpu_converts_with_the_hosts_bits(dtype, caplog):
    random, group = np.random.default_rng(0), 32 // np.dtype(dtype).itemsize
    layouts = [
        (1, 5, 27, None),
        (4, 4, 44, 3),
        (4, 3, 0, None),
        (group, 35, 0, None),
        (8, 9, 1, None),
    ]
    cases = [
        both_ways(packed(dtype, lanes, channels, spare, scale), given)
        for (lanes, channels, spare, given), scale in itertools.product(
            layouts, (1, 0.1, 1 / 127, 3e-20)
        )
    ]
    cubin = compile_conversions(itertools.chain(*cases), arch_of(0))
    with Resources() as held:
        queue = CudaQueue(0, None, held)
        module = LoadedModule(queue.context, cubin, held)

        def on_gpu(conversion, data):
            made = np.zeros((3, conversion.target.tensor.size_bytes), np.uint8)
            places = [queue.allocate(each.nbytes, held) for each in (data, made)]
            for place, each in zip(places, (data, made), strict=True):
                queue.uploader(place, each)()
            converter = GpuConverter(conversion, True, module, queue)
            converter.bind(*places, 3, held)
            converter.enqueue(3)
            queue.download(made, places[1])
            queue.wait()
            converter.report(3)
            return made

        for packing, unpacking in cases:
            tensor, scale = packing.target.tensor, packing.target.scale
            values = awkward_values(random, (6, *packing.shape[1:]), scale, dtype)
            expected, host = (
                np.zeros((3, tensor.size_bytes), np.uint8),
                InputConverter(tensor, scale, "'t'", allow_clipping=True),
            )
            pack(tensor, host.convert(values), expected)
            caplog.clear()
            host.warn_if_worse()
            np.testing.assert_array_equal(on_gpu(packing, values), expected)
            said = caplog.messages
            assert said[: len(said) // 2] == said[len(said) // 2 :] != []
            junk = random.integers(0, 256, expected.shape, "uint8")
            real = dequantise(unpack(tensor, junk), scale).astype("float32")
            found = on_gpu(unpacking, junk).view("float32").reshape(real.shape)
            is_number = ~np.isnan(real)
            np.testing.assert_array_equal(found.view("u4")[is_number], real.view("u4")[is_number])
            assert np.isnan(found[~is_number]).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("layout", "dtype"), FORMATS)
def test_kernel_dla_kernel_over_the_real_driver(board, layout, dtype):
    """The first kernel is slow, and so is the task, so that any stage out of turn would show."""
    shape = (2, 3 if layout == "dla_hwc4" else 35, 5, 7)
    write_copier("m", ("a", dtype, layout), ("b", "int8", "chw32"), shape)
    Path("slow.cu").write_text("""
    __global__ void slow(const float *x, float *y) {
      for (long start = clock64(); clock64() < start + 2000000;) continue;
      y[threadIdx.x + blockIdx.x * blockDim.x] = x[threadIdx.x + blockIdx.x * blockDim.x] + 3;
    }""")
    size, count = "x".join(map(str, shape)), np.prod(shape)
    write_pipeline(f"""
    inputs: {{x: float32:{size}}}
    stages:
      - {{kernel: slow.cu, args: [in=x, out=a], grid: {count // 35}, block: 35}}
      - {{model: m, scale: [b=0.5{", a=1" * (dtype == "int8")}]}}
      - kernel: k.cu
        name: affine
        args: [in=b, out=y:float32:{size}, float32=4, float32=1, int32={count}]
    """)
    np.save("x.npy", x := np.random.default_rng(0).integers(-99, 99, (99, *shape[1:])))
    board(*RUN, "--core=all", "--dump-layers=d", task_us=1000, **OVER_THE_REAL_DRIVER).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), (x + 3) * 2 + 1)
    np.testing.assert_array_equal(np.load("d/b.npy"), (x + 3) / 2)
    assert board.entries("leak") == []


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["dla_linear", "chw32"])
def test_packed_kernels_find_each_element_by_the_macros(board, layout):
    write_copier("m", ("a", "int8", layout), ("0/b", "int8", layout), (2, 35, 3, 5))
    Path("raw.cu").write_text("""
    #define AT(T) blockIdx.z * T##_SAMPLE_STRIDE + blockIdx.y / T##_LANES * T##_SURFACE_STRIDE \\
      + blockIdx.x * T##_LINE_STRIDE + threadIdx.x * T##_PIXEL_STRIDE \\
      + blockIdx.y % T##_LANES * T##_ELEMENT_BYTES
    #define DENSE(T) ((blockIdx.z * T##_C + blockIdx.y) * T##_H + blockIdx.x) * T##_W + threadIdx.x
    #ifdef A_C
    __global__ void put(const float *x, signed char *a) { a[AT(A)] = x[DENSE(A)] / A_SCALE; }
    #else
    __global__ void get(const signed char *b, float *y) {
      y[DENSE(_0_B)] = b[AT(_0_B)] * _0_B_SCALE;
    }
    #endif""")
    write_pipeline("""
    x-raw: &raw {kernel: raw.cu, packed: true, grid: [3, 35, 2], block: 5}
    inputs: {x: float32:2x35x3x5}
    stages:
      - {<<: *raw, args: [in=x, out=a]}
      - {model: m, scale: {a: 0.5, 0/b: 4}}
      - {<<: *raw, args: [in=0/b, out=y:float32:2x35x3x5]}
    """)
    np.save("x.npy", x := np.random.default_rng(0).integers(-60, 60, (5, 35, 3, 5)))
    board(*RUN, **OVER_THE_REAL_DRIVER).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), x * 8)


@pytest.mark.gpu
def test_the_camera_example_equals_its_steps_run_apart(dlatool):
    subprocess.run([sys.executable, CAMERA / "film.py", DIGITS / "images.npy", "film"], check=True)
    dlatool(
        "run", CAMERA, "-i", "film", "--raw=uint8", "-o", "y.npz", "--dump-layers=d"
    ).succeeded()
    whole = np.load("y.npz")
    assert (whole["class"] == np.loadtxt(DIGITS / "labels.txt")).mean() > 0.95
    model = (DIGITS / "digits.loadable", "--calib", DIGITS / "digits.cache", "--backend=cpu")
    for at in (0, 57, 199):
        np.save("frame.npy", np.fromfile("film", "uint8").reshape(200, -1)[at])
        shrinking = ["in=frame.npy", "out=float32:1x1x8x8", "int32=320", "int32=240"]
        package.run(CAMERA / "shrink.cu", arg=shrinking, grid=[8, 8], block=128, output="image.npy")
        dlatool("run", *model, "-i", "image.npy", "-o", "digit.npy").succeeded()
        decoding = ["in=digit.npy", "out=int32:1", "out=float32:1", "int32=10"]
        package.run(CAMERA / "decode.cu", arg=decoding, grid=1, block=1, output="apart.npz")
        for name in ("image", "digit"):
            assert np.load(f"d/{name}.npy")[at].tobytes() == np.load(f"{name}.npy").tobytes()
        apart = np.load("apart.npz")
        assert (whole["class"][at], whole["confidence"][at]) == (apart["arg1"][0], apart["arg2"][0])
    report = package.bench(
        CAMERA, backend="gpu", iterations=20, include_transfers=True, in_flight=2
    )
    assert [(each.latency_ms.min > 0, bool(each.conversion_ms)) for each in report.stages] == [
        (True, False),
        (True, True),
        (True, True),
    ]
    with package.load(CAMERA, backend="gpu") as camera:
        frames = np.fromfile("film", "uint8").reshape(200, 360, 320)
        assert [camera.run(frame)["class"][0] for frame in frames] == whole["class"].tolist()


@pytest.mark.gpu
def test_in_place_zeroed_and_constant_arguments(dlatool):
    Path("add.cu").write_text("""
    __global__ void add(int *x, const int *more, int *total) {
      atomicAdd(total, x[threadIdx.x] += more[threadIdx.x]);
    }""")
    np.save("more.npy", more := np.arange(8, dtype="int32"))
    write_pipeline("""
    inputs: {x: int32:8}
    stages:
      - {kernel: add.cu, args: [inout=x, in=more.npy, inout=total:int32:1]}
      - {kernel: add.cu, args: [inout=x, in=more.npy, inout=total]}
    """)
    np.save("x.npy", x := np.arange(24).reshape(3, 8))
    dlatool(*RUN[:-1], "y.npz").succeeded()
    np.testing.assert_array_equal(np.load("y.npz")["x"], x + 2 * more)
    np.testing.assert_array_equal(np.load("y.npz")["total"], (2 * x + 3 * more).sum(axis=1))
    with package.load(".") as model:
        assert [model.run(each)["total"][0] for each in x] == np.load("y.npz")["total"].tolist()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("launch", "count", "code", "phrase"),
    [
        ("grid: 1, block: 32", 64, 3, "32 of the 64 elements of 'image' were not written"),
        ("grid: 1, block: 80", 80, 6, "affine: the kernel wrote past the end of arg1 (out=image)"),
        ("grid: 1, block: 64", 64, 3, "100% of 'image' is beyond 1"),
    ],
)
def test_a_kernel_that_mismatches_its_model(dlatool, launch, count, code, phrase):
    write_pipeline(f"""
    inputs: {{x: float32:80}}
    stages:
      - {{kernel: k.cu, name: affine, {launch},
         args: [in=x, out=image, float32=255, float32=0, int32={count}]}}
      - {{model: {DIGITS}/digits.loadable, calib: {DIGITS}/digits.cache}}
    """)
    np.save("x.npy", np.ones((3, 80), "float32"))
    dlatool(*RUN).failed(code, phrase)
    assert not Path("y.npy").exists()
