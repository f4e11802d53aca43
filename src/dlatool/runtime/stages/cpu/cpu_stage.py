"""Runs an emulated graph with NumPy, with a share of the samples on each core."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from dlatool.errors import DeviceError
from dlatool.native.board.processor import processor_name
from dlatool.nvdla.steps import LayerValue
from dlatool.process.resources import Resources
from dlatool.process.threads import prefetch
from dlatool.process.workers import Limit
from dlatool.runtime.loadable_file import LoadableFile
from dlatool.runtime.queues import HostQueue
from dlatool.runtime.stages.base import ExecutionTarget, LayerTime, Stage
from dlatool.runtime.stages.cpu.layers import prepare
from dlatool.runtime.stages.emulator import EmulatorSpec, layer_times
from dlatool.tensors.placement import Array, Buffers

# A worker takes as many samples as keep its largest value near this many elements.
_SHARE_ELEMENTS = 1 << 23
_MAX_SHARE = 32
_MAX_WORKERS = 16
_ELEMENTS_OF_ALL_WORKERS = 1 << 26

_THREAD_POOLS = ThreadpoolController()
_LIMITING_BLAS = threading.Lock()


class CpuSpec(EmulatorSpec):
    """Describes a loadable that is to be emulated on the CPU."""

    def __init__(self, model: LoadableFile, target: ExecutionTarget) -> None:
        super().__init__(model, target)
        self.timeout = target.timeout
        self.lock_names = []

    def build(self) -> None:
        self.kernels = [prepare(layer) for layer in self.graph.layers]

    def open_queue(self, resources: Resources) -> HostQueue:
        return HostQueue()

    def open(self, queue: HostQueue, resources: Resources) -> Stage:
        return CpuStage(self)


class _WorkerResult(NamedTuple):
    """Holds what one worker kept from its samples."""

    taps: dict[LayerValue, Array]
    seconds: Array  # for each layer


class CpuStage(Stage):
    """Emulates a batch on worker threads. `enqueue` returns once the work is done."""

    def __init__(self, spec: CpuSpec) -> None:
        graph = spec.graph
        self.ports = spec.ports()
        self.device_name = processor_name()
        self._graph = graph
        self._kernels = spec.kernels
        self._timeout = spec.timeout
        self._last_uses = graph.last_uses()
        values = [*graph.input_values, *(layer.output for layer in graph.layers)]
        kept = sum(value.elements for value in graph.results)
        largest = max([1, kept, *(value.elements for value in values)])
        cores = min(len(os.sched_getaffinity(0)), _MAX_WORKERS)
        self._samples_per_worker = max(1, min(_MAX_SHARE, _SHARE_ELEMENTS // largest))
        self._workers = max(1, min(cores, _ELEMENTS_OF_ALL_WORKERS // largest))
        self.capacity = self._samples_per_worker * self._workers
        self._results: list[_WorkerResult] = []

    def bind(self, inputs: Sequence[Buffers], outputs: Sequence[Buffers], inferences: int) -> None:
        self._inputs = [buffer.reshape(inferences, 1, 1, -1) for buffer in inputs]
        self._outputs = [buffer.reshape(inferences, 1, 1, -1) for buffer in outputs]

    def limit(self, inferences: int) -> Limit:
        too_slow = DeviceError("timed out while emulating", "Raise or remove --timeout.")
        if not self._timeout:
            return Limit(self._timeout, too_slow)
        # The timeout is for one inference, and each worker does several in turn.
        per_worker = -(-inferences // self._workers)
        return Limit(self._timeout * per_worker, too_slow)

    def enqueue(self, inferences: int) -> None:
        share = min(self._samples_per_worker, -(-inferences // self._workers))
        parts = [
            slice(start, min(start + share, inferences)) for start in range(0, inferences, share)
        ]
        if len(parts) == 1:
            self._results = [self._run(parts[0])]
            return
        tasks = [partial(self._run, part) for part in parts]
        with _blas_on_one_thread():
            self._results = list(prefetch(tasks, self._workers))

    def collect(self, inferences: int) -> dict[str, Array]:
        layers = {}
        for name, value in self._graph.taps.items():
            nhwc = np.concatenate([result.taps[value] for result in self._results])
            layers[name] = nhwc.transpose(0, 3, 1, 2)
        return layers

    def time_layers(self, inferences: int, dla_megahertz: int) -> list[LayerTime]:
        started = time.perf_counter()
        self.enqueue(inferences)
        elapsed = time.perf_counter() - started
        # Workers overlap, so a layer's time is its share of the whole.
        worked = np.sum([result.seconds for result in self._results], axis=0)
        return layer_times(self._graph, worked * elapsed / (worked.sum() or 1))

    def _run(self, inferences: slice) -> _WorkerResult:
        graph = self._graph
        moments = [time.perf_counter()]
        values: dict[LayerValue, Array] = {
            value: buffer[inferences]
            for value, buffer in zip(graph.input_values, self._inputs, strict=True)
        }
        # The hardware saturates and passes NaN along without complaint.
        with np.errstate(all="ignore"):
            for layer, kernel, dead_values in zip(
                graph.layers, self._kernels, self._last_uses, strict=True
            ):
                values[layer.output] = kernel(values, inferences.stop - inferences.start)
                for value in dead_values:
                    del values[value]
                moments.append(time.perf_counter())
        for value, buffer in zip(graph.output_values, self._outputs, strict=True):
            buffer[inferences] = values[value]
        taps = {value: values[value] for value in graph.taps.values()}
        return _WorkerResult(taps, np.diff(moments))


@contextlib.contextmanager
def _blas_on_one_thread() -> Iterator[None]:
    """Keep BLAS to one thread, since its own would get in the way of a worker on every core.

    Their number is the whole process's, and only the thread that set it can restore it. So of the
    stages that run at once, the first sets it and the others leave it alone.
    """
    if not _LIMITING_BLAS.acquire(blocking=False):
        yield
        return
    try:
        with _THREAD_POOLS.limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING_BLAS.release()
