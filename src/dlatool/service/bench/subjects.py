"""Getting a loadable or a kernel ready to be timed."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dlatool import messages
from dlatool.linker.inputs import Input
from dlatool.process.locks import device_lock
from dlatool.process.resources import DEFAULT_TIMEOUT_SECONDS
from dlatool.runtime.model import Model
from dlatool.runtime.select import Target, open_session
from dlatool.runtime.session import LayerTime, Session
from dlatool.runtime.streaming import Workload
from dlatool.service.bench.timing import Lane
from dlatool.service.loading import choose_target, feeds_for, lock_for, refuse_flags
from dlatool.service.requests import ALL_CORES, BenchRequest, InputOptions
from dlatool.service.run.report import LaunchFacts
from dlatool.tensors.layouts import Tensor, pack
from dlatool.tensors.placement import Buffers
from dlatool.tensors.scales import resolve_scales

# Events cost a few microseconds, so a short kernel is launched enough times to dwarf that.
_SHORTEST_STRETCH_SECONDS = 0.0005
_MOST_LAUNCHES = 256


@dataclass(frozen=True, slots=True)
class Subject:
    backend: str
    emulated: bool
    device: str
    interval: str
    lanes: list[Lane]
    load_ms: float
    first_ms: float
    samples_per_iteration: int
    repeats: int = 1  # of the work in one iteration, whose time is then their mean
    time_layers: Callable[[int], list[LayerTime]] | None = None
    kernel: LaunchFacts | None = None


def open_loadable(request: BenchRequest, model: Model, stack: contextlib.ExitStack) -> Subject:
    timing, target = request.timing, choose_target(request.where)
    refuse_flags(
        ["--samples"] if timing.samples and not target.emulated else [],
        "the DLA takes one batch at a time",
    )
    targets = [replace(target, core=core, is_streaming=False) for core in _cores(request, target)]
    for each in targets:
        stack.enter_context(lock_for(each, exclusive=True))
    started = time.perf_counter()
    first = stack.enter_context(open_session(model, targets[0]))
    load_ms = _milliseconds_since(started)
    batch = Workload.of(first.inputs or first.outputs, []).batch
    runs = -(-(timing.samples or batch) // batch)
    buffers = _input_buffers(first, request.inputs, runs, stack)
    # A handle holds one module and one set of buffers, so each piece of work in flight has its own.
    places = [each for each in targets for _ in range(timing.in_flight)]
    sessions = [first, *(stack.enter_context(open_session(model, each)) for each in places[1:])]
    for session in reversed(sessions):
        session.write(buffers, runs)
        started = time.perf_counter()
        session.execute()
    first_ms = _milliseconds_since(started)
    lanes = [
        Lane(
            place.core,
            partial(_with_transfers, session, buffers, runs)
            if timing.include_transfers
            else session.execute,
        )
        for place, session in zip(places, sessions, strict=True)
    ]
    interval = _interval(target, timing.include_transfers)
    return Subject(
        target.backend,
        target.emulated,
        first.device_name,
        interval,
        lanes,
        load_ms,
        first_ms,
        runs * batch,
        time_layers=first.time_layers,
    )


def open_device_code(request: BenchRequest, code: Input, stack: contextlib.ExitStack) -> Subject:
    from dlatool.runtime.stages.kernel.session import open_kernel
    from dlatool.service.run.run_kernel import job_for_gpu, launch_facts

    timing = request.timing
    refuse_flags(
        ["--layers"] * request.layers + ["--samples"] * bool(timing.samples),
        f"{code.name} is device code",
    )
    stack.enter_context(device_lock(f"gpu{request.where.device}", exclusive=True))
    started = time.perf_counter()
    job = job_for_gpu(code, request.launch, request.where)
    first = stack.enter_context(open_kernel(job))
    load_ms = _milliseconds_since(started)
    settled = replace(job, grid=first.grid, block=first.block)
    sessions = [
        first,
        *(stack.enter_context(open_kernel(settled)) for _ in range(timing.in_flight - 1)),
    ]
    for session in reversed(sessions):
        session.write()
        started = time.perf_counter()
        session.execute()
    first_ms = _milliseconds_since(started)
    first.check_guards()
    launches = 1
    while not (timing.rate or timing.include_transfers) and launches < _MOST_LAUNCHES:
        trial = first.capture(launches, with_transfers=False)
        if min(first.time(trial), first.time(trial)) >= _SHORTEST_STRETCH_SECONDS:
            break
        launches *= 4
    timers = [
        partial(each.time, each.capture(launches, timing.include_transfers)) for each in sessions
    ]
    lanes = [Lane(0, partial(_mean_of, timer, launches)) for timer in timers]
    work = "copies and the kernel" if timing.include_transfers else "the kernel alone"
    interval = f"{work}, by CUDA events" + (
        f", as the mean of {launches} launches in a row" if launches > 1 else ""
    )
    return Subject(
        "gpu",
        False,
        first.context.name,
        work if timing.rate else interval,
        lanes,
        load_ms,
        first_ms,
        1,
        launches,
        kernel=launch_facts(job, first),
    )


def _cores(request: BenchRequest, target: Target) -> Sequence[int]:
    if request.where.core != ALL_CORES or target.emulated:
        return [target.core]
    from dlatool.runtime.stages.dla import count_cores

    return range(count_cores(target.timeout or DEFAULT_TIMEOUT_SECONDS))


def _interval(target: Target, with_transfers: bool) -> str:
    work = "the emulator's work" if target.emulated else "submit to completion"
    return f"{work}, {'with' if with_transfers else 'without'} transfers, by the host's clock"


def _input_buffers(
    session: Session, options: InputOptions, runs: int, stack: contextlib.ExitStack
) -> list[Buffers]:
    scales = resolve_scales(session.inputs, session.outputs, options.calib, options.scale)
    buffers = session.staging(runs)
    if not options.input:
        if buffers:
            messages.note("no --input; using seeded random data")
        for tensor, buffer in zip(session.inputs, buffers, strict=True):
            _fill_randomly(tensor, buffer)
        return buffers
    feeds = feeds_for(session.inputs, options, scales, stack)
    given = min(runs, Workload.of(session.outputs, feeds).runs)
    for feed, buffer in zip(feeds, buffers, strict=True):
        feed.fill(buffer[:given], 0)
        feed.report()
        for run in range(given, runs):
            buffer[run] = buffer[run % given]
    return buffers


def _fill_randomly(tensor: Tensor, buffers: Buffers) -> None:
    if tensor.placement is None:
        return
    random, dtype = np.random.default_rng(0), tensor.placement.dtype
    for run in range(len(buffers)):
        if tensor.is_integer:
            values = random.integers(
                np.iinfo(dtype).min, np.iinfo(dtype).max, tensor.shape, endpoint=True
            )
            pack(tensor, values.astype(dtype), buffers[run : run + 1])
        else:
            pack(tensor, random.uniform(-1, 1, tensor.shape).astype(dtype), buffers[run : run + 1])


def _with_transfers(session: Session, buffers: Sequence[Buffers], runs: int) -> None:
    session.write(buffers, runs)
    session.execute()
    session.read()


def _mean_of(timer: Callable[[], float], launches: int) -> float:
    return timer() / launches


def _milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)
