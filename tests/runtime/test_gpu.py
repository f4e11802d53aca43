"""What is particular to the gpu backend. Its results are tested beside the cpu backend's."""

import functools
import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest

from dlatool.formats.arch import Arch
from dlatool.formats.cubin import parse_cubin
from dlatool.formats.loadable import parse_loadable
from dlatool.native.cuda.context import Context
from dlatool.nvdla.graph import sources_of
from dlatool.nvdla.lower import lower
from dlatool.runtime.stages.gpu import compiling
from dlatool.runtime.stages.gpu.layers import calls_for
from dlatool.runtime.stages.gpu.storage import bytes_of, plan_scratch
from nvdla_writer import Feature, Network, Stage
from tests.linker.test_link import needs_cuda_12
from tests.support import random_layers
from tests.support.commands import DIGITS
from tests.support.networks import emulate, random_array, write_identity

CLASSIFY = ("run", DIGITS / "digits.loadable", "--calib", DIGITS / "digits.cache")


def fp16_network():
    network = Network()
    data = network.input("x", (20, 6, 6), "float16")
    weights = random_array(np.random.default_rng(0), (70, 20, 3, 3), "float16")
    data = network.sdp(network.conv(data, weights), Stage(multiplier=0.25, activation="prelu"))
    constant = Feature(
        (16, 2, 2), "float16", network.container.blob(b"\1" * 128), line=64, surface=128
    )
    data = network.pool(data.rows(0, 2), "average", (1, 3), (1, 1))
    network.output(
        "y", network.contract(network.sdp(data.surfaces(0, 16), Stage(alu=constant)), 16, (1, 1))
    )
    return network.to_bytes()


@functools.cache
def one_of_each_kernel():
    loadables = [(DIGITS / "digits.loadable").read_bytes(), fp16_network()]
    loadables += [random_layers.convolution(2)[0], random_layers.normalisation(0)[0]]
    return [
        call
        for data in loadables
        for layer in lower(parse_loadable(data)).layers
        for call in calls_for(layer)
    ]


def assert_compile(calls, arch, cuda):
    module = parse_cubin(compiling.compile_calls(calls, Arch(arch), cuda))
    assert {kernel.name for kernel in module.kernels} == {call.name for call in calls}


@pytest.mark.usefixtures("warm_isolation")
@pytest.mark.parametrize(("arch", "cuda"), [pytest.param(72, 12, marks=needs_cuda_12), (75, 13)])
def test_every_kernel_compiles_and_links_for_each_cudas_oldest_arch(arch, cuda):
    calls = one_of_each_kernel()
    files = {path.stem for path in Path(compiling.KERNELS).glob("*.cu")}
    assert {call.name.rpartition("_")[0] for call in calls} == files
    assert_compile(calls, arch, cuda)


@pytest.mark.usefixtures("warm_isolation")
@pytest.mark.parametrize("arch", [87, 90])
def test_the_kernel_that_differs_by_arch_compiles_and_links_for_later_ones(arch):
    texts = {path.name: path.read_text() for path in Path(compiling.KERNELS).glob("*.cu*")}
    differing = [name for name, text in texts.items() if re.search("_ARCH|tensor_cores.cuh", text)]
    assert sorted(differing) == ["convolution.cu", "tensor_cores.cuh"]
    calls = [call for call in one_of_each_kernel() if call.name.startswith("convolution_")]
    assert_compile(calls, arch, 13)


def test_values_that_are_alive_together_never_share_memory():
    graph = lower(parse_loadable((DIGITS / "digits.loadable").read_bytes()))
    offsets, total = plan_scratch(graph)
    assert total < sum(map(bytes_of, offsets))
    for at, layer in enumerate(graph.layers):
        made = {each.output for each in graph.layers[:at]}
        alive = made & {value for later in graph.layers[at:] for value in sources_of(later)}
        spans = sorted(
            (offsets[each], offsets[each] + bytes_of(each))
            for each in {*alive, layer.output} & offsets.keys()
        )
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


def test_what_goes_wrong_with_a_device(board):
    np.save("x.npy", np.zeros((200, 2, 1, 1), np.int8))
    command = ("run", write_identity((2, 1, 1)), "-i", "x.npy", "--backend=gpu")
    run = functools.partial(board, *command, libraries=("driver",))
    run(gpus=0).failed(4, "CUDA_ERROR_NO_DEVICE")
    run(fail="cuMemAlloc:2:2").failed(4, "trying 100 at a time", "would need", "20.0 GiB free")
    assert board.entries("leak") == []
    run(driver_version=12020).succeeded()
    assert board.entries("leak") == []


@pytest.mark.gpu
class TestOnARealGpu:
    @pytest.mark.parametrize("allocator", ["plain", "pool"])
    def test_a_data_set_streams_through(self, dlatool, allocator):
        np.save("x.npy", np.random.default_rng(0).random((10_001, 1, 8, 8), np.float32))
        dlatool(*CLASSIFY, "-i", "x.npy", "-o", "cpu.npy").succeeded()
        options = ("--backend=gpu", "--allocator", allocator, "--expect=cpu.npy", "--exact")
        dlatool(*CLASSIFY, "-i", "x.npy", *options).succeeded()

    def test_every_layer_is_the_cpus(self, dlatool):
        for backend in ("cpu", "gpu"):
            dlatool(
                *CLASSIFY,
                "-i",
                DIGITS / "images.npy",
                "--backend",
                backend,
                "--dump-layers",
                backend,
            ).succeeded()
        assert len(os.listdir("gpu")) == 6
        for name in os.listdir("cpu"):
            assert Path("gpu", name).read_bytes() == Path("cpu", name).read_bytes()

    def test_bench(self, dlatool):
        options = (
            "--backend=gpu",
            "--samples=300",
            "--iterations=5",
            "--layers",
            "--in-flight=2",
            "--include-transfers",
        )
        report = (
            dlatool("bench", DIGITS / "digits.loadable", *options, "--format=json").succeeded().json
        )
        assert report["emulated"]
        assert all(layer["duration_ms"] > 0 for layer in report["layers"])

    def test_a_shortage_of_memory_shrinks_the_batch(self, monkeypatch, caplog):
        caplog.set_level("INFO")
        loadable, inputs, expected = random_layers.convolution(0)
        real = Context.allocate
        scratch_bytes = plan_scratch(lower(parse_loadable(loadable)))[1]

        def allocate(context, size, resources):
            return real(context, 1 << 50 if size == 3 * scratch_bytes else size, resources)

        monkeypatch.setattr(Context, "allocate", allocate)
        np.testing.assert_array_equal(emulate(loadable, *inputs, backend="gpu"), expected)
        assert "trying 2 at a time" in caplog.text

    def test_a_raw_buffer_has_the_dlas_padding(self, dlatool):
        x = random_array(np.random.default_rng(0), (2, 3, 4, 5), "int8")
        buffer = np.full((2, 4, 5, 32), 9, np.int8)
        buffer[..., :3] = x.transpose(0, 2, 3, 1)
        buffer.tofile("x.bin")
        model = write_identity(x.shape[1:], batch=2)
        dlatool("run", model, "-i", "x.bin", "-o", "y.npy", "--backend=gpu").succeeded()
        np.testing.assert_array_equal(np.load("y.npy"), x)

    @pytest.mark.parametrize("generation", [720, 750])
    def test_the_code_for_older_gpus(self, monkeypatch, generation):
        real = compiling.SourceOptions
        monkeypatch.setattr(
            compiling,
            "SourceOptions",
            functools.partial(real, define=(f"GENERATION={generation}",)),
        )
        for seed in (0, 1, 3):
            loadable, inputs, expected = random_layers.convolution(seed)
            np.testing.assert_array_equal(emulate(loadable, *inputs, backend="gpu"), expected)
        x = random_array(np.random.default_rng(0), (2, 20, 6, 6), "float16")
        np.testing.assert_allclose(
            emulate(fp16_network(), x, backend="gpu"), emulate(fp16_network(), x), atol=0.02
        )
