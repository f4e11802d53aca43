"""Running a graph on the GPU.

The runs of one `write` are done in parts, each a replay of a CUDA graph. A part is computed while
the next one's inputs are still being copied.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.native.cuda.context import Context, Event, Replay, Stream, open_device
from dlatool.native.cuda.devices import arch_of, linker_major
from dlatool.native.cuda.errors import OUT_OF_MEMORY, CudaFailure
from dlatool.nvdla.graph import Graph
from dlatool.nvdla.steps import Value
from dlatool.process import watchdog
from dlatool.process.resources import Resources, driver_stuck, setup_limit
from dlatool.runtime.session import LayerTime, layer_times
from dlatool.runtime.stages.gpu.compiling import compile_calls
from dlatool.runtime.stages.gpu.layers import calls_for
from dlatool.runtime.stages.gpu.program import Program
from dlatool.runtime.stages.gpu.storage import bytes_of, pitch_of, plan_scratch
from dlatool.tensors.placement import Array, Buffers
from dlatool.units import format_bytes

# This also keeps every offset within a value inside the 32 bits that the kernels count in.
_MOST_PART_BYTES = 3 << 29
_MOST_STAGING_BYTES = 1 << 28
_MOST_RUNS = 4096
_PARTS_WHEN_STREAMING = 2
_SHARE_OF_FREE_MEMORY = 0.5


class _Part(NamedTuple):
    runs: range
    pointers: dict[Value, int]
    uploaded: Event
    replay: Replay


class GpuSession:
    def __init__(
        self,
        graph: Graph,
        program: Program,
        context: Context,
        stream: Stream,
        timeout: float,
        is_streaming: bool,
        resources: Resources,
    ) -> None:
        self.inputs, self.outputs, self.device_name = graph.inputs, graph.outputs, context.name
        self._graph, self._program, self._context, self._stream = graph, program, context, stream
        self._timeout, self._resources = timeout, resources
        self._copies = Stream(context, resources)
        self._offsets, self._scratch_bytes = plan_scratch(graph)
        self._kept = list(dict.fromkeys([*graph.input_values, *graph.results]))
        kept_bytes = max(1, sum(map(bytes_of, self._kept)))
        self._run_bytes = kept_bytes + self._scratch_bytes
        fitting = int(context.free_memory() * _SHARE_OF_FREE_MEMORY) // self._run_bytes
        self.capacity = max(1, min(_MOST_RUNS, fitting, _MOST_STAGING_BYTES // kept_bytes))
        self._part_size = max(1, min(fitting, _MOST_PART_BYTES // self._run_bytes))
        if is_streaming:
            self._part_size = min(self._part_size, -(-self.capacity // _PARTS_WHEN_STREAMING))
        self._batch = resources.reserve()
        self._buffers: dict[Value, int] = {}
        self._scratch = self._room = self._runs = 0
        self._parts: dict[range, _Part] = {}
        self._written: Sequence[Buffers] = ()  # kept alive until they are copied
        resources.defer(self._wait)

    def staging(self, runs: int) -> list[Buffers]:
        buffers = []
        with self._resources.acquiring("allocating"):
            for tensor in self.inputs:
                buffers.append(
                    self._context.pinned_bytes(runs * tensor.size_bytes, self._resources).reshape(
                        runs, -1
                    )
                )
                buffers[-1].fill(0)
            self._resources.defer(self._wait)
        return buffers

    def write(self, buffers: Sequence[Buffers], runs: int) -> None:
        self._context.make_current()
        self._written, self._runs = buffers, runs
        if runs > self._room:
            with self._resources.acquiring("allocating"):
                self._make_room(runs)
        with self._deadline():
            for part in self._current_parts():
                for value, buffer in zip(self._graph.input_values, buffers, strict=True):
                    self._copies.upload(
                        part.pointers[value], buffer[part.runs.start : part.runs.stop]
                    )
                self._copies.record(part.uploaded)

    def execute(self) -> None:
        self._context.make_current()
        with self._deadline():
            for part in self._current_parts():
                self._stream.wait_for(part.uploaded)
                self._stream.replay(part.replay)
            self._stream.synchronise()

    def read(self) -> list[Buffers]:
        return [
            self._download(value).reshape(self._runs, -1) for value in self._graph.output_values
        ]

    def read_layers(self) -> dict[str, Array]:
        taps = self._graph.taps.items()
        return {
            name: self._download(value)[..., : value.shape[0]].transpose(0, 3, 1, 2)
            for name, value in taps
        }

    def time_layers(self, dla_megahertz: int) -> list[LayerTime]:
        part = self._current_parts()[0]
        with Resources(setup_limit(self._timeout)) as resources:
            events = [Event(self._context, resources) for _ in range(len(self._graph.layers) + 1)]
            waiting = iter(events)
            with self._stream.capturing(resources) as replay:
                self._stream.record(next(waiting))
                self._program.queue(
                    part.pointers, len(part.runs), lambda: self._stream.record(next(waiting))
                )
            with self._deadline():
                self._stream.replay(replay)
                self._stream.synchronise()
            return layer_times(self._graph, [event.seconds_since(events[0]) for event in events])

    def _deadline(self) -> watchdog.Deadline:
        return watchdog.Deadline(
            self._timeout, driver_stuck(f"the GPU emulated a batch, given {self._timeout:g} s")
        )

    def _wait(self) -> None:
        self._copies.synchronise()
        self._stream.synchronise()

    def _download(self, value: Value) -> Array:
        array = np.empty((self._runs, *value.shape[1:], pitch_of(value)), value.dtype)
        with self._deadline():
            self._stream.download(array, self._buffers[value])
            self._stream.synchronise()
        return array

    def _make_room(self, runs: int) -> None:
        """Others may have taken memory since it was counted, so a failure halves the parts."""
        self._wait()
        self._part_size = min(self._part_size, runs)
        while True:
            self._batch.release()
            self._parts.clear()
            try:
                self._allocate(runs)
                return
            except CudaFailure as failure:
                if failure.status != OUT_OF_MEMORY:
                    raise
                if self._part_size == 1:
                    raise self._out_of_memory(runs) from failure
                self._part_size = -(-self._part_size // 2)
                messages.note(f"the GPU is short of memory; trying {self._part_size} at a time")

    def _allocate(self, runs: int) -> None:
        self._buffers = {
            value: self._context.allocate(runs * bytes_of(value), self._batch)
            for value in self._kept
        }
        self._scratch = self._context.allocate(
            self._part_size * self._scratch_bytes or 1, self._batch
        )
        self._room = runs
        # Memory from a pool is ready for the copying stream only after this.
        self._stream.synchronise()

    def _out_of_memory(self, runs: int) -> UnavailableError:
        needed = runs * (self._run_bytes - self._scratch_bytes) + self._scratch_bytes
        return UnavailableError(
            f"{messages.counted(runs, 'run')} at once would need {format_bytes(needed)} "
            "on the GPU, "
            f"and it has {format_bytes(self._context.free_memory())} free",
            "Stop other programs that use it, lower --samples, or use --backend cpu.",
        )

    def _current_parts(self) -> list[_Part]:
        starts = range(0, self._runs, self._part_size)
        return [
            self._part(range(start, min(start + self._part_size, self._runs))) for start in starts
        ]

    def _part(self, runs: range) -> _Part:
        if runs not in self._parts:
            pointers = {
                value: self._scratch + offset * self._part_size
                for value, offset in self._offsets.items()
            }
            pointers |= {
                value: start + runs.start * bytes_of(value)
                for value, start in self._buffers.items()
            }
            with self._resources.acquiring("preparing the launches"):
                with self._stream.capturing(self._batch) as replay:
                    self._program.queue(pointers, len(runs))
                self._parts[runs] = _Part(runs, pointers, Event(self._context, self._batch), replay)
        return self._parts[runs]


@contextlib.contextmanager
def open_gpu(
    graph: Graph, device: int, allocator: str | None, timeout: float, is_streaming: bool
) -> Iterator[GpuSession]:
    with watchdog.Deadline(setup_limit(timeout), driver_stuck("starting")):
        arch = arch_of(device)
    calls = [calls_for(layer) for layer in graph.layers]
    cubin = (
        compile_calls((call for of_layer in calls for call in of_layer), arch, linker_major())
        if calls
        else b""
    )
    with Resources(setup_limit(timeout)) as resources:
        with resources.acquiring("loading the model"):
            context, stream = open_device(device, allocator, resources)
            program = Program(graph, calls, cubin, context, stream, resources)
            session = GpuSession(graph, program, context, stream, timeout, is_streaming, resources)
        yield session
