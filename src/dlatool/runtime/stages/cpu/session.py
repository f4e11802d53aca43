"""Running a graph with NumPy, a share of the samples on each core."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from dlatool.errors import DeviceError
from dlatool.native.board.sysroot import Sysroot
from dlatool.nvdla.graph import Graph
from dlatool.nvdla.steps import Value
from dlatool.process import watchdog
from dlatool.runtime.session import LayerTime, layer_times, plain_staging
from dlatool.runtime.stages.cpu.layers import as_rows, prepare
from dlatool.tensors.placement import Array, Buffers

# A worker takes as many samples as keep its largest value near this many elements.
_SHARE_ELEMENTS = 1 << 23
_LARGEST_SHARE = 32
_MOST_WORKERS = 16
_ELEMENTS_OF_ALL_WORKERS = 1 << 26


class CpuSession:
    def __init__(self, graph: Graph, pool: Executor, cores: int, timeout: float | None) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.device_name = _processor_name()
        self._graph = graph
        self._kernels = [prepare(layer) for layer in graph.layers]
        self._last_uses = graph.last_uses()
        values = [*graph.input_values, *(layer.output for layer in graph.layers)]
        kept = sum(value.elements for value in graph.results)
        largest = max([1, kept, *(value.elements for value in values)])
        self._share = max(1, min(_LARGEST_SHARE, _SHARE_ELEMENTS // largest))
        self._workers = max(1, min(cores, _ELEMENTS_OF_ALL_WORKERS // largest))
        self.capacity = self._share * self._workers
        self._pool = pool
        self._timeout = timeout
        self._too_slow = DeviceError("timed out while emulating", "Raise or remove --timeout.")
        self._blas = ThreadpoolController()
        self._buffers: Sequence[Buffers] = ()
        self._runs = 0
        self._results: list[dict[Value, Array]] = []

    def staging(self, runs: int) -> list[Buffers]:
        return plain_staging(self.inputs, runs)

    def write(self, buffers: Sequence[Buffers], runs: int) -> None:
        self._buffers, self._runs = buffers, runs

    def execute(self) -> None:
        # The timeout is for one run, and each worker does several in turn.
        limit = self._timeout and self._timeout * -(-self._runs // self._workers)
        with watchdog.Deadline(limit, self._too_slow):
            self._execute()

    def _execute(self) -> None:
        share = min(self._share, -(-self._runs // self._workers))
        parts = [range(at, min(at + share, self._runs)) for at in range(0, self._runs, share)]
        if len(parts) == 1:
            self._results = [self._run(parts[0])]
            return
        # With a worker on every core, BLAS's own threads would only get in their way.
        with self._blas.limit(limits=1):
            self._results = list(self._pool.map(self._run, parts))

    def read(self) -> list[Buffers]:
        return [as_rows(self._gathered(value)) for value in self._graph.output_values]

    def read_layers(self) -> dict[str, Array]:
        taps = self._graph.taps
        return {name: self._gathered(value).transpose(0, 3, 1, 2) for name, value in taps.items()}

    def time_layers(self, dla_megahertz: int) -> list[LayerTime]:
        moments = [time.perf_counter()]
        self._run(range(min(self._runs, self._share)), lambda: moments.append(time.perf_counter()))
        return layer_times(self._graph, moments)

    def _gathered(self, value: Value) -> Array:
        return np.concatenate([values[value] for values in self._results])

    def _run(
        self, runs: range, after_layer: Callable[[], None] = lambda: None
    ) -> dict[Value, Array]:
        graph = self._graph
        values: dict[Value, Array] = {
            value: buffer[runs.start : runs.stop, np.newaxis, np.newaxis]
            for value, buffer in zip(graph.input_values, self._buffers, strict=True)
        }
        # The hardware saturates and passes NaN along without complaint.
        with np.errstate(all="ignore"):
            for layer, kernel, done in zip(
                graph.layers, self._kernels, self._last_uses, strict=True
            ):
                values[layer.output] = kernel(values, len(runs))
                for value in done:
                    del values[value]
                after_layer()
        return values


def _processor_name() -> str:
    named = re.search(r"model name\s*: (.+)", Sysroot().text("/proc/cpuinfo"))
    return f"{named[1] if named else os.uname().machine}, {len(os.sched_getaffinity(0))} cores"


@contextlib.contextmanager
def open_cpu(graph: Graph, timeout: float | None = None) -> Iterator[CpuSession]:
    cores = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    with ThreadPoolExecutor(cores) as pool:
        yield CpuSession(graph, pool, cores, timeout)
