"""Loading a copy of the model for each piece of work in flight, and making it ready to time."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.options.values import ALL_CORES
from dlatool.process.locks import device_lock
from dlatool.runtime.pool import load_runner
from dlatool.runtime.runner import Runner, open_runner
from dlatool.runtime.stages.base import StageSpec
from dlatool.service.bench.events import by_events, repeats_for
from dlatool.service.bench.plan import BenchInputs
from dlatool.service.bench.request import BenchRequest, TimingOptions
from dlatool.service.bench.timing import Lane
from dlatool.service.planning.plan import Plan
from dlatool.tensors.placement import Buffers
from dlatool.tensors.ports import Ports, Tensor


@dataclass(frozen=True, slots=True)
class Lanes:
    lanes: list[Lane]
    runner: Runner  # the first lane's
    interval: str  # what is timed, in words
    load_ms: float
    first_ms: float
    samples_per_iteration: int
    repeats: int  # of the work in one iteration, whose time is then their mean


class _FirstLane(NamedTuple):
    specs: list[StageSpec]  # for each core
    runner: Runner
    load_ms: float

    @property
    def ports(self) -> Ports:
        return self.runner.ports


def _load_first_lane(
    request: BenchRequest, spec: StageSpec, stack: contextlib.ExitStack
) -> _FirstLane:
    """Lock every device that will be timed, and time loading the model once."""
    timing = request.timing
    specs = spec.on_every_core() if request.model_options.where.core == ALL_CORES else [spec]
    lane_count = len(specs) * timing.in_flight
    if len(specs) > 1 and timing.iterations and timing.iterations < lane_count:
        raise UsageError(
            f"--iterations {timing.iterations} could leave a core untimed",
            f"Give --iterations {lane_count} or more.",
        )
    devices = [name for core in specs for name in core.lock_names]
    stack.enter_context(device_lock(devices, exclusive=True))
    started = time.perf_counter()
    runner = load_runner(spec, stack)
    return _FirstLane(specs, runner, 1000 * (time.perf_counter() - started))


def open_lanes(
    request: BenchRequest, plan: Plan[BenchInputs], stack: contextlib.ExitStack
) -> Lanes:
    timing = request.timing
    (specs, first, load_ms), load = plan.open(partial(_load_first_lane, request, plan.spec, stack))
    if first.ports.inputs and not request.model_options.inputs.input and not first.stage.launch:
        messages.note("no --input; using seeded random data")
    # A handle holds one module and one set of buffers, so each piece of work in flight has its own.
    places = [spec for spec in specs for _ in range(timing.in_flight)]
    runners = [first, *(stack.enter_context(open_runner(each)) for each in places[1:])]
    timers = [_Timer(runner, load, timing) for runner in runners]
    first_ms = [each.runner.worker.submit(each.warm).result() for each in reversed(timers)][-1]
    repeats = first.worker.submit(timers[0].choose_repeats).result()
    lanes = [
        Lane(place.target.core, each.runner.worker, each.ready(repeats))
        for place, each in zip(places, timers, strict=True)
    ]
    interval = _interval(timers[0], plan.spec, repeats)
    return Lanes(lanes, first, interval, load_ms, first_ms, load.samples, repeats)


class _Timer:
    """A loadable is timed by the host. A kernel can be too short for that, and the GPU times it."""

    def __init__(self, runner: Runner, load: BenchInputs, timing: TimingOptions) -> None:
        self.runner, self.timing, self._load = runner, timing, load
        self.is_kernel = runner.stage.launch is not None
        self._before: list[Callable[[], None]] = []
        self._after: list[Callable[[], None]] = []

    def warm(self) -> float:
        """Give it its inputs, and return the milliseconds of its first run."""
        runner = self.runner
        runner.share(self.timing.in_flight)
        runner.resize(self._load.inferences)
        if self.timing.include_transfers:
            runner.prepare("allocating", self._stage_transfers)
        runner.perform(partial(runner.upload, self._load.buffers))
        milliseconds = 1000 * runner.perform(runner.enqueue)
        runner.perform(partial(runner.collect, {}), runner.stage.audit)
        return milliseconds

    def choose_repeats(self) -> int:
        if not self.is_kernel or self.timing.rate or self.timing.include_transfers:
            return 1
        return repeats_for(self.runner, self.runner.enqueue)

    def ready(self, repeats: int) -> Callable[[], float]:
        runner = self.runner
        steps = [*self._before, *[runner.enqueue] * repeats, *self._after]
        if self.is_kernel:
            return runner.worker.submit(partial(by_events, runner, steps, repeats)).result()
        return partial(runner.perform, *steps)

    def _stage_transfers(self) -> None:
        runner = self.runner
        inputs, outputs = (list(map(self._staging, side)) for side in runner.ports)
        for staged, buffer in zip(inputs, self._load.buffers, strict=True):
            staged[...] = buffer
        self._before = [partial(runner.upload, inputs), *([] if self.is_kernel else [runner.reset])]
        self._after = [partial(runner.download, outputs)]

    def _staging(self, tensor: Tensor) -> Buffers:
        inferences, resources = self._load.inferences, self.runner.worker.resources
        return self.runner.queue.staging(inferences * tensor.size_bytes, resources).reshape(
            inferences, -1
        )


def _interval(timer: _Timer, spec: StageSpec, repeats: int) -> str:
    transfers, rate = timer.timing.include_transfers, timer.timing.rate
    if timer.is_kernel:
        words = "copies and the kernel" if transfers else "the kernel alone"
        words += "" if rate else ", by CUDA events"
        words += f", as the mean of {repeats} launches in a row" if repeats > 1 else ""
    else:
        words = "the emulator's work" if spec.emulated else "submit to completion"
        words = "ONNX Runtime's work" if spec.is_on_host else words
        words = "every stage, end to end" if timer.runner.stage.parts else words
        words += ", with the network skipped" if spec.target.noop else ""
        words += f", {'with' if transfers else 'without'} transfers, by the host's clock"
    return words + (", from when each was due" if rate else "")
