"""Runs an emulated graph on the GPU. A batch goes in parts, each a replay of a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dlatool import messages
from dlatool.errors import DlatoolError, UnavailableError
from dlatool.native.cuda.devices import arch_of, linker_major
from dlatool.nvdla.steps import LayerValue
from dlatool.process.resources import Resources
from dlatool.process.workers import Limit, ask_driver, driver_limit
from dlatool.runtime.loadable_file import LoadableFile
from dlatool.runtime.queues import CudaGraph, CudaQueue
from dlatool.runtime.stages.base import ExecutionTarget, LayerTime, Stage
from dlatool.runtime.stages.emulator import EmulatorSpec, layer_times
from dlatool.runtime.stages.gpu.compiling import compile_calls
from dlatool.runtime.stages.gpu.dense_inputs import with_dense_inputs
from dlatool.runtime.stages.gpu.layers import calls_for
from dlatool.runtime.stages.gpu.program import Program
from dlatool.runtime.stages.gpu.storage import bytes_of, pitch_of, plan_scratch
from dlatool.tensors.placement import Array
from dlatool.units import format_bytes

# This also keeps every offset within a value inside the 32 bits that the kernels count in.
_MAX_PART_BYTES = 3 << 29
_MAX_STAGING_BYTES = 1 << 25
_MAX_INFERENCES = 4096
_SHARE_OF_FREE_MEMORY = 0.5


class GpuSpec(EmulatorSpec):
    """Describes a loadable that is to be emulated on a GPU, and compiles its kernels."""

    def __init__(self, model: LoadableFile, target: ExecutionTarget) -> None:
        super().__init__(model, target)
        if not target.keeps_layouts:
            self.graph = with_dense_inputs(self.graph)

    def build(self) -> None:
        arch = ask_driver(self.timeout, "starting", partial(arch_of, self.target.device))
        self.calls = [calls_for(layer) for layer in self.graph.layers]
        all_calls = [call for layer_calls in self.calls for call in layer_calls]
        self.cubin = compile_calls(all_calls, arch, linker_major()) if all_calls else b""

    def open(self, queue: CudaQueue, resources: Resources) -> Stage:
        return GpuStage(self, queue, resources)


class GpuStage(Stage):
    """Emulates a batch in parts that are as large as the GPU's free memory allows."""

    def __init__(self, spec: GpuSpec, queue: CudaQueue, resources: Resources) -> None:
        graph = spec.graph
        self.ports = spec.ports()
        self.device_name = queue.context.name
        self._graph = graph
        self._queue = queue
        self._limit = driver_limit(
            spec.timeout, f"the GPU emulated a batch, given {spec.timeout:g} s"
        )
        self._program = Program(graph, spec.calls, spec.cubin, queue, resources)
        self._offsets, self._scratch_bytes = plan_scratch(graph)
        self._kept_bytes = max(1, sum(map(bytes_of, {*graph.input_values, *graph.results})))
        inference_bytes = self._kept_bytes + self._scratch_bytes
        fitting = int(queue.context.free_memory() * _SHARE_OF_FREE_MEMORY) // inference_bytes
        self.capacity = max(
            1, min(_MAX_INFERENCES, fitting, _MAX_STAGING_BYTES // self._kept_bytes)
        )
        self._max_part_size = max(1, min(fitting, _MAX_PART_BYTES // inference_bytes))
        self._memory = resources.reserve()
        self._recordings: dict[range, CudaGraph] = {}

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], inferences: int) -> None:
        graph = self._graph
        allocate = partial(self._queue.allocate, resources=self._memory)
        self._memory.release()
        self._recordings.clear()
        self._part_size = min(self._max_part_size, inferences)
        values = (*graph.input_values, *graph.output_values)
        self._buffers: dict[LayerValue, int] = {}
        self._repeated_ports: list[tuple[LayerValue, int]] = []
        for value, pointer in zip(values, (*inputs, *outputs), strict=True):
            # A loadable can bind one piece of memory to several ports. The later ones get copies.
            if self._buffers.setdefault(value, pointer) != pointer:
                self._repeated_ports.append((value, pointer))
        for value in graph.taps.values():
            if value not in self._buffers:
                self._buffers[value] = allocate(inferences * bytes_of(value))
        self._scratch = allocate(self._part_size * self._scratch_bytes or 1)

    def reduce_memory(self, inferences: int, shortage: DlatoolError) -> None:
        self._memory.release()
        part = min(self._max_part_size, inferences)
        if part == 1:
            needed = inferences * self._kept_bytes + self._scratch_bytes
            raise UnavailableError(
                f"{messages.counted(inferences, 'inference')} at once would need "
                f"{format_bytes(needed)} on the GPU, "
                f"which has {format_bytes(self._queue.context.free_memory())} free",
                "Stop other programs on the GPU, lower --samples, or use --backend cpu.",
            ) from shortage
        self._max_part_size = -(-part // 2)
        messages.note(f"the GPU is short of memory; trying {self._max_part_size} at a time")

    def limit(self, inferences: int) -> Limit:
        return self._limit

    def enqueue(self, inferences: int) -> None:
        for part in self._parts(inferences):
            if part not in self._recordings:
                work = partial(self._queue_part, part)
                self._recordings[part] = CudaGraph(self._queue, self._memory, work)
            self._recordings[part].enqueue()
        for value, pointer in self._repeated_ports:
            self._queue.stream.copy(pointer, self._buffers[value], inferences * bytes_of(value))

    def collect(self, inferences: int) -> dict[str, Array]:
        layers = {}
        for name, value in self._graph.taps.items():
            array = np.empty((inferences, *value.shape[1:], pitch_of(value)), value.dtype)
            layers[name] = array[..., : value.shape[0]].transpose(0, 3, 1, 2)
            self._queue.download(array, self._buffers[value])
        return layers

    def time_layers(self, inferences: int, dla_megahertz: int) -> list[LayerTime]:
        seconds = np.zeros(len(self._graph.layers))
        for part in self._parts(inferences):
            with Resources() as resources:
                work = partial(self._queue_part, part)
                recording = CudaGraph(self._queue, resources, work, marks=len(seconds) + 1)
                recording.enqueue()
                self._queue.wait()
                seconds += recording.intervals()
        return layer_times(self._graph, seconds)

    def _parts(self, inferences: int) -> list[range]:
        size = self._part_size
        return [range(start, min(start + size, inferences)) for start in range(0, inferences, size)]

    def _queue_part(self, part: range, mark: Callable[[], None]) -> None:
        pointers = {
            value: self._scratch + offset * self._part_size
            for value, offset in self._offsets.items()
        }
        for value, start in self._buffers.items():
            pointers[value] = start + part.start * bytes_of(value)
        mark()
        self._program.queue(pointers, len(part), mark)
