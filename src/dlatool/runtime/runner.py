"""A stage on its queue, over buffers that the runner owns, on a thread of its own."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from dlatool.errors import DeviceError
from dlatool.native.cuda.errors import OUT_OF_MEMORY, CudaFailure
from dlatool.process.workers import Job, Limit, Worker, setup_limit
from dlatool.runtime.stages.base import LayerTime, StageSpec
from dlatool.tensors.placement import Array, Buffers

# Copies get this much time besides the work's own. It is far slower than any bus.
_SLOWEST_BYTES_PER_SECOND = 200e6

_Result = TypeVar("_Result")
Lock = contextlib.AbstractContextManager[None]
NO_LOCK: Lock = contextlib.nullcontext()


class PackedBatch(NamedTuple):
    inferences: int
    buffers: Sequence[Buffers]  # for each port, a row of bytes for each run
    first_inference: int = 0  # among all of the samples
    is_audited: bool = True  # after its last run
    layers: Sequence[dict[str, Array]] = ()  # for each piece of it
    samples: int = 0  # in all its inferences, the last of which may be short


class Runner:
    """Any thread may call `submit`. The other methods are for jobs on its `worker`."""

    def __init__(self, spec: StageSpec, worker: Worker, lock: Lock) -> None:
        self.worker, self._lock, self._timeout = worker, lock, spec.timeout
        self.queue = spec.open_queue(worker.resources)
        # Memory is freed only once the stage that it was bound to is gone.
        self._memory = worker.resources.reserve()
        self.stage = spec.open(self.queue, worker.resources)
        self.ports, self.capacity = self.stage.ports, self.stage.capacity
        self.inferences = self._room = 0
        self.working_on = range(0)  # the runs that it last began
        self._sharers = 1
        self._limit = setup_limit(self._timeout, "waiting")
        self._in_use: list[object] = []  # host memory that the queue may still touch
        self._uploaded: Sequence[Buffers] | None = None
        worker.before_release = self._finish

    def submit(self, batch: PackedBatch) -> Job[PackedBatch]:
        """The batch must not change until the job is done. It may be more than `capacity`."""
        return self.worker.submit(partial(self._run, batch))

    def share(self, sharers: int) -> None:
        """That many runners keep work queued on its device, so its own may have to wait."""
        self._sharers, self.inferences = sharers, 0
        self.stage.share(sharers)

    def resize(self, inferences: int) -> None:
        """Set how many runs the other methods do."""
        if inferences == self.inferences:
            return
        if inferences > self._room:
            self.prepare("allocating", partial(self._make_room, inferences))
        self.inferences = inferences
        self._limit = limit = self.stage.limit(inferences)
        if limit.seconds is not None:
            copied = inferences * sum(tensor.size_bytes for side in self.ports for tensor in side)
            seconds = limit.seconds + copied / _SLOWEST_BYTES_PER_SECOND
            self._limit = Limit(seconds * self._sharers, limit.error)

    def prepare(self, activity: str, work: Callable[[], _Result]) -> _Result:
        """For work that takes resources, and may take longer than a run."""
        return self.worker.within(setup_limit(self._timeout, activity), work)

    def perform(self, *steps: Callable[[], object]) -> float:
        """Let the steps enqueue their work, and wait for it. It returns the seconds that took."""
        return self.worker.within(self._limit, partial(self._perform, steps))

    def upload(self, buffers: Sequence[Buffers]) -> None:
        if buffers is not self._uploaded:
            pairs = zip(self._inputs, buffers, strict=True)
            self._uploads = [self.queue.uploader(buffer, rows) for buffer, rows in pairs]
            self._uploaded = buffers
        for upload in self._uploads:
            upload()

    def reset(self) -> None:
        """Ready the buffers for the next run. Done after the last, it does not hold that one up."""
        self.stage.reset()

    def enqueue(self) -> None:
        self.stage.enqueue(self.inferences)

    def download(self, buffers: Sequence[Buffers]) -> None:
        self._in_use.append(buffers)
        for buffer, rows in zip(self._outputs, buffers, strict=True):
            self.queue.download(rows, buffer)

    def collect(self, layers: dict[str, Array]) -> None:
        self._in_use.append(layers)
        layers |= self.stage.collect(self.inferences)

    def time_layers(self, dla_megahertz: int) -> list[LayerTime]:
        times: list[LayerTime] = []
        self.perform(lambda: times.extend(self.stage.time_layers(self.inferences, dla_megahertz)))
        return times

    def run_into(self, batch: PackedBatch, outputs: Sequence[Buffers]) -> dict[str, Array]:
        """Do one batch, from the host to the host. It returns any layers' outputs."""
        layers: dict[str, Array] = {}

        def enqueue_all() -> None:
            self.working_on = range(batch.first_inference, batch.first_inference + batch.inferences)
            self.upload(batch.buffers)
            self.enqueue()
            self.download(outputs)
            self.collect(layers)
            if batch.is_audited:
                self.stage.audit()
            self.reset()

        with self._lock:
            self.resize(batch.inferences)
            self.perform(enqueue_all)
        return layers

    def _run(self, batch: PackedBatch) -> PackedBatch:
        outputs = [
            np.empty((batch.inferences, each.size_bytes), np.uint8) for each in self.ports.outputs
        ]
        layers: list[dict[str, Array]] = []
        for start in range(0, batch.inferences, self.capacity):
            part = slice(start, min(batch.inferences, start + self.capacity))
            inputs = [each[part] for each in batch.buffers]
            is_audited = batch.is_audited and part.stop == batch.inferences
            piece = PackedBatch(
                part.stop - start, inputs, batch.first_inference + start, is_audited
            )
            layers.append(self.run_into(piece, [each[part] for each in outputs]))
        return batch._replace(buffers=outputs, layers=layers)

    def _perform(self, steps: Sequence[Callable[[], object]]) -> float:
        try:
            started = time.perf_counter()
            for step in steps:
                step()
            return self._wait() - started
        except CudaFailure as failure:
            # CUDA knows only that the DLA faulted. The stage knows why.
            try:
                self.stage.check()
            except DeviceError as fault:
                raise type(fault)(f"{failure}; {fault}", fault.hint) from failure
            raise

    def _finish(self) -> None:
        try:
            if self._room:
                self.stage.audit()
        finally:
            self._wait()

    def _wait(self) -> float:
        """It returns when the work ended: asking after faults is no part of its time."""
        self.queue.wait()
        ended = time.perf_counter()
        self._in_use.clear()
        self.stage.check()
        return ended

    def _make_room(self, inferences: int) -> None:
        """Others may have taken memory since it was counted, so the stage may have to yield."""
        self.inferences, self._room, self._uploaded = 0, 0, None
        while not self._room:
            self._memory.release()
            try:
                self._bind(inferences)
                self._room = inferences
            except CudaFailure as failure:
                if failure.status != OUT_OF_MEMORY:
                    raise
                self.stage.reduce_memory(inferences, failure)

    def _bind(self, inferences: int) -> None:
        # A kernel's inout array is one object in both lists. A model's ports are at most equal.
        sizes = {id(tensor): tensor.size_bytes for side in self.ports for tensor in side}
        buffers = {
            key: self.queue.allocate(inferences * size + self.stage.guard_bytes, self._memory)
            for key, size in sizes.items()
        }
        self._inputs, self._outputs = ([buffers[id(each)] for each in side] for side in self.ports)
        self.stage.bind(self._inputs, self._outputs, inferences)
        self.stage.reset()


@contextlib.contextmanager
def open_runner(spec: StageSpec, lock: Lock = NO_LOCK) -> Iterator[Runner]:
    """For a spec that is built. `lock` is held while it loads, and during each batch."""
    with Worker(spec.timeout) as worker:
        with lock:
            opening = partial(Runner, spec, worker, lock)
            runner = worker.call(setup_limit(spec.timeout, "loading the model"), opening)
        yield runner
