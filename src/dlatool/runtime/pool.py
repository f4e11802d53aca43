"""Several runners of one model, which keep every core busy and give their results in order.

A DLA would idle while the host copies and waits. A cuDLA handle has one set of buffers and its
stream does one thing at a time, so a second handle on the same core queues the next task meanwhile.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial

from dlatool import messages
from dlatool.errors import DeviceError, DlatoolError, UnavailableError
from dlatool.native.cudla.errors import DlaFault
from dlatool.process import ownership
from dlatool.process.workers import Job
from dlatool.runtime.runner import PackedBatch, Runner
from dlatool.runtime.stages.base import StageSpec

# Loading the model again is not worth it for fewer.
_RUNS_BEFORE_DOUBLING = 32
# Handing a job to a thread takes a tenth of a short task, so each job has several.
_MAX_RUNS_IN_A_JOB = 8
_MAX_BYTES_IN_A_JOB = 1 << 20


class RunnerPool:
    """Any thread may call `map`. `open_more` gives a runner that lasts as long as the first."""

    def __init__(
        self, first: Runner, cores: Sequence[StageSpec], open_more: Callable[[StageSpec], Runner]
    ) -> None:
        self.first, self.ports, self.cores = first, first.ports, cores
        self.failed_on = range(0)  # the runs of the last failure
        self._runners = [first, *map(open_more, cores[1:])]
        self._open_more, self._may_double = open_more, cores[0].idles_between_runs
        self._doubling = threading.Lock()
        self.max_runners = len(cores) * (2 if self._may_double else 1)
        run_bytes = sum(tensor.size_bytes for side in first.ports for tensor in side)
        in_a_job = max(1, min(_MAX_RUNS_IN_A_JOB, _MAX_BYTES_IN_A_JOB // max(1, run_bytes)))
        self.batch_inferences = in_a_job if self._may_double else first.capacity

    def map(
        self, batches: Iterable[PackedBatch], max_in_flight: int
    ) -> Generator[PackedBatch, None, None]:
        """It holds that many at once, and each must not change until its result has come."""
        running: deque[tuple[Runner, Job[PackedBatch]]] = deque()
        upcoming, inferences = iter(batches), 0
        while True:
            try:
                batch = next(upcoming, None)
            except Exception:
                # A batch that cannot be made does not cost those before it their results.
                yield from self._drain(running, 0)
                raise
            if batch is None:
                break
            if self._may_double and inferences >= _RUNS_BEFORE_DOUBLING:
                self._double()
            inferences += batch.inferences
            busy = [runner for runner, job in running if not job.has_ended]
            runner = min(self._runners, key=busy.count)
            running.append((runner, runner.submit(batch)))
            yield from self._drain(running, max_in_flight - 1)
        yield from self._drain(running, 0)

    def _drain(
        self, running: deque[tuple[Runner, Job[PackedBatch]]], left: int
    ) -> Iterator[PackedBatch]:
        while len(running) > left:
            try:
                result = running[0][1].result()
            except DeviceError as failure:
                raise self._cause_among(running, failure) from None
            running.popleft()
            yield result

    def _cause_among(
        self, running: deque[tuple[Runner, Job[PackedBatch]]], first: DeviceError
    ) -> DeviceError:
        """A fault fails every stream of the context, and only its own handle knows why."""
        self.failed_on = running[0][0].working_on
        for runner, job in running:
            try:
                job.result()
            except DlaFault as fault:
                self.failed_on = runner.working_on
                return fault
            except DlatoolError:
                # Waiting for each runner of a driver that hangs would only multiply the timeout.
                if ownership.has_stuck_thread():
                    break
        return first

    def _double(self) -> None:
        with self._doubling:
            if not self._may_double:
                return
            self._may_double = False
            for runner, core in zip(list(self._runners), self.cores, strict=True):
                runner.worker.submit(partial(runner.share, 2))
                try:
                    second = self._open_more(core)
                except UnavailableError as error:
                    messages.note(f"going on with one task at a time, and so more slowly: {error}")
                    return
                second.share(2)
                self._runners = [*self._runners, second]
