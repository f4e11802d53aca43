"""Timing kernels by the GPU's own clock. Both functions are for jobs on the runner's worker."""

from collections.abc import Callable, Sequence

from dlatool.runtime.queues import CudaGraph, CudaQueue
from dlatool.runtime.runner import Runner

# Events cost a few microseconds, so a short kernel is launched enough times to dwarf that.
_SHORTEST_STRETCH_SECONDS = 0.0005
_MAX_LAUNCHES = 256


def repeats_for(runner: Runner, launch: Callable[[], None]) -> int:
    """Choose how many launches to time together, so that the events' own cost is negligible."""
    repeats = 1
    while repeats < _MAX_LAUNCHES:
        trial = by_events(runner, [launch] * repeats, repeats)
        if min(trial(), trial()) * repeats >= _SHORTEST_STRETCH_SECONDS:
            break
        repeats *= 4
    return repeats


def by_events(
    runner: Runner, steps: Sequence[Callable[[], None]], repeats: int
) -> Callable[[], float]:
    """Return a function that runs the steps, and gives their seconds divided by `repeats`."""
    queue = runner.queue
    assert isinstance(queue, CudaQueue)

    def work(mark: Callable[[], None]) -> None:
        for step in (mark, *steps, mark):
            step()

    recording = runner.prepare(
        "preparing the launches", lambda: CudaGraph(queue, runner.worker.resources, work, 2)
    )

    def once() -> float:
        runner.perform(recording.enqueue)
        return recording.intervals()[0] / repeats

    return once
