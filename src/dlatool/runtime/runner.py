"""Stages on one queue, over buffers that the runner owns, on a thread of its own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dlatool.errors import DeviceError
from dlatool.native.cuda.errors import OUT_OF_MEMORY, CudaFailure
from dlatool.process.workers import Job, Limit, Worker, setup_limit
from dlatool.runtime.stages.stage import Blueprint, LayerTime, Stage
from dlatool.tensors.placement import Array, Buffers
from dlatool.tensors.ports import Ports, Tensor

# Copies get this much time besides the work's own. It is far slower than any bus.
_SLOWEST_BYTES_PER_SECOND = 200e6

_Result = TypeVar("_Result")
Turn = contextlib.AbstractContextManager[None]
ANY_TIME: Turn = contextlib.nullcontext()


class Batch(NamedTuple):
    runs: int
    buffers: Sequence[Buffers]  # for each port, a row of bytes for each run
    first_run: int = 0  # among all of its workload
    layers: dict[str, Array] | None = None
    samples: Sequence[
        Sequence[Array]
    ] = ()  # as they were read, in pieces that have one for each input


@dataclass(eq=False, slots=True)
class _Slot:
    tensor: Tensor
    buffer: Any = None


class Runner:
    """Any thread may call `submit`. The other methods are for jobs on its `worker`."""

    def __init__(self, blueprints: Sequence[Blueprint], worker: Worker, turn: Turn) -> None:
        self.worker, self._turn, self._timeout = worker, turn, blueprints[0].timeout
        self.queue = blueprints[0].open_queue(worker.resources)
        # Memory is freed only once the stages that it was bound to are gone.
        self._memory = worker.resources.reserve()
        self.stages = [each.open(self.queue, worker.resources) for each in blueprints]
        self.capacity = min(stage.capacity for stage in self.stages)
        self._wiring, self._inputs, self._outputs = _wire(self.stages)
        self.ports = Ports(
            tuple(slot.tensor for slot in self._inputs),
            tuple(slot.tensor for slot in self._outputs),
        )
        self.runs = self._room = 0
        self.working_on = range(0)  # the runs that it last began
        self._sharers = 1
        self._limit = setup_limit(self._timeout, "waiting")
        self._in_use: list[object] = []  # host memory that the queue may still touch
        self._uploaded: Sequence[Buffers] | None = None
        worker.before_release = self._wait

    def submit(self, batch: Batch) -> Job[Batch]:
        """The batch must not change until the job is done. It may be more than `capacity`."""
        return self.worker.submit(partial(self._run, batch))

    def share(self, sharers: int) -> None:
        """That many runners keep work queued on its device, so its own may have to wait."""
        self._sharers, self.runs = sharers, 0

    def resize(self, runs: int) -> None:
        """Set how many runs the other methods do."""
        if runs == self.runs:
            return
        if runs > self._room:
            self.prepare("allocating", partial(self._make_room, runs))
        self.runs = runs
        limits = [stage.limit(runs) for stage in self.stages]
        seconds = [limit.seconds for limit in limits if limit.seconds is not None]
        copied = runs * sum(slot.tensor.size_bytes for slot in (*self._inputs, *self._outputs))
        total = sum(seconds) + copied / _SLOWEST_BYTES_PER_SECOND
        self._limit = Limit(total * self._sharers if seconds else None, limits[0].error)

    def prepare(self, activity: str, work: Callable[[], _Result]) -> _Result:
        """For work that takes resources, and may take longer than a run."""
        return self.worker.within(setup_limit(self._timeout, activity), work)

    def perform(self, *steps: Callable[[], object]) -> None:
        """Let the steps enqueue their work, and wait for it."""
        self.worker.within(self._limit, partial(self._perform, steps))

    def upload(self, buffers: Sequence[Buffers]) -> None:
        if buffers is not self._uploaded:
            pairs = zip(self._inputs, buffers, strict=True)
            self._uploads = [self.queue.uploader(slot.buffer, rows) for slot, rows in pairs]
            self._uploaded = buffers
        for upload in self._uploads:
            upload()

    def reset(self) -> None:
        """Ready the buffers for the next run. Done after the last, it does not hold that one up."""
        for stage in self.stages:
            stage.reset()

    def enqueue(self) -> None:
        for stage in self.stages:
            stage.enqueue(self.runs)

    def download(self, buffers: Sequence[Buffers]) -> None:
        self._in_use.append(buffers)
        for slot, rows in zip(self._outputs, buffers, strict=True):
            self.queue.download(rows, slot.buffer)

    def collect(self, layers: dict[str, Array]) -> None:
        self._in_use.append(layers)
        for stage in self.stages:
            layers |= stage.collect(self.runs)

    def time_layers(self, dla_megahertz: int) -> list[LayerTime]:
        times: list[LayerTime] = []

        def time_each() -> None:
            for stage in self.stages:
                times.extend(stage.time_layers(self.runs, dla_megahertz))

        self.perform(time_each)
        return times

    def run_into(self, batch: Batch, outputs: Sequence[Buffers]) -> dict[str, Array]:
        """Do one batch, from the host to the host. It returns any layers' outputs."""
        layers: dict[str, Array] = {}

        def enqueue_all() -> None:
            self.working_on = range(batch.first_run, batch.first_run + batch.runs)
            self.upload(batch.buffers)
            self.enqueue()
            self.download(outputs)
            self.collect(layers)
            self.reset()

        with self._turn:
            self.resize(batch.runs)
            self.perform(enqueue_all)
        return layers

    def _run(self, batch: Batch) -> Batch:
        outputs = [np.empty((batch.runs, each.size_bytes), np.uint8) for each in self.ports.outputs]
        for start in range(0, batch.runs, self.capacity):
            part = slice(start, min(batch.runs, start + self.capacity))
            inputs = [each[part] for each in batch.buffers]
            layers = self.run_into(
                Batch(part.stop - start, inputs, batch.first_run + start),
                [each[part] for each in outputs],
            )
        return batch._replace(buffers=outputs, layers=layers)

    def _perform(self, steps: Sequence[Callable[[], object]]) -> None:
        try:
            for step in steps:
                step()
            self._wait()
        except CudaFailure as failure:
            # CUDA knows only that the DLA faulted. The stage knows why.
            try:
                self._check()
            except DeviceError as fault:
                raise type(fault)(f"{failure}; {fault}", fault.hint) from failure
            raise

    def _wait(self) -> None:
        self.queue.wait()
        self._in_use.clear()
        self._check()

    def _check(self) -> None:
        for stage in self.stages:
            stage.check()

    def _make_room(self, runs: int) -> None:
        """Others may have taken memory since it was counted, so the stages may have to yield."""
        self.runs, self._room, self._uploaded = 0, 0, None
        while not self._room:
            self._memory.release()
            try:
                self._bind(runs)
                self._room = runs
            except CudaFailure as failure:
                if failure.status != OUT_OF_MEMORY:
                    raise
                for stage in self.stages:
                    stage.economise(runs, failure)

    def _bind(self, runs: int) -> None:
        guard = max(stage.guard_bytes for stage in self.stages)
        slots = (slot for reads, writes in self._wiring for slot in (*reads, *writes))
        for slot in dict.fromkeys(slots):
            slot.buffer = self.queue.allocate(runs * slot.tensor.size_bytes + guard, self._memory)
        for stage, (reads, writes) in zip(self.stages, self._wiring, strict=True):
            stage.bind([slot.buffer for slot in reads], [slot.buffer for slot in writes], runs)
        self.reset()


@contextlib.contextmanager
def open_runner(blueprints: Sequence[Blueprint], turn: Turn = ANY_TIME) -> Iterator[Runner]:
    """For blueprints that are built. `turn` is held while it loads, and during each batch."""
    timeout = blueprints[0].timeout
    with Worker(timeout) as worker:
        with turn:
            opening = partial(Runner, blueprints, worker, turn)
            runner = worker.call(setup_limit(timeout, "loading the model"), opening)
        yield runner


def _wire(
    stages: Sequence[Stage],
) -> tuple[list[tuple[list[_Slot], list[_Slot]]], list[_Slot], list[_Slot]]:
    """What each stage reads and writes, what none writes first, and what none reads after."""
    wiring, inputs = [], []
    written: dict[Tensor, _Slot] = {}
    unread: dict[Tensor, _Slot] = {}
    for stage in stages:
        reads = [written.get(tensor) or _Slot(tensor) for tensor in stage.ports.inputs]
        inputs += [slot for slot in reads if slot.tensor not in written]
        # A kernel's inout array is one object in both lists. A model's ports are at most equal.
        in_place = {
            id(tensor): slot for tensor, slot in zip(stage.ports.inputs, reads, strict=True)
        }
        writes = [in_place.get(id(tensor)) or _Slot(tensor) for tensor in stage.ports.outputs]
        wiring.append((reads, writes))
        made = {slot.tensor: slot for slot in writes}
        written |= made
        unread = {key: slot for key, slot in unread.items() if slot not in reads} | made
    return wiring, inputs, list(unread.values())
