"""Runs cuDLA's built-in diagnostics task. Its output is undocumented, so it is only shown."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from dlatool import backends
from dlatool.errors import DlatoolError
from dlatool.native.cudla.core import DIAGNOSTICS, Core
from dlatool.process.resources import Resources
from dlatool.runtime.queues import Queue
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.runtime.stages.dla import open_core, open_queue
from dlatool.service.info.report import Diagnostics

_MAX_BYTES_REPORTED = 4096

_Result = TypeVar("_Result")


def run_diagnostics(index: int, mode: str, timeout: float) -> Diagnostics:
    statuses: dict[str, int | None] = {}

    def step(name: str, work: Callable[[], _Result]) -> _Result:
        try:
            result = work()
        except DlatoolError as error:
            statuses[name] = error.status
            raise
        statuses[name] = 0
        return result

    try:
        with Resources() as resources:
            opened = open_queue(ExecutionTarget(backends.DLA, mode=mode), resources)
            queue: Queue = opened
            memory = resources.reserve()
            core = open_core(index, opened, resources)
            core.set_timeout(timeout)
            step("load", core.load_diagnostics)
            sizes = [tensor.size for tensor in core.outputs()]
            buffers = [queue.allocate(size, memory) for size in sizes]
            task = core.make_task([], list(map(core.register, buffers, sizes)))
            resources.defer(queue.wait)
            for buffer, size in zip(buffers, sizes, strict=True):
                queue.zero(buffer, size)
            step("submit", lambda: core.submit(task, DIAGNOSTICS))
            step("task", lambda: _finish(core, queue, timeout))
            outputs = [np.zeros(min(size, _MAX_BYTES_REPORTED), np.uint8) for size in sizes]
            for output, buffer in zip(outputs, buffers, strict=True):
                queue.download(output, buffer)
            queue.wait()
    except DlatoolError as error:
        return Diagnostics(index, mode, statuses, [], error.message)
    return Diagnostics(index, mode, statuses, [output.tobytes().hex() for output in outputs], None)


def _finish(core: Core, queue: Queue, timeout: float) -> None:
    core.await_task(timeout)
    try:
        queue.wait()
    finally:
        # CUDA knows only that the DLA faulted, so cuDLA's reason takes the place of its own.
        core.check_last_error()
