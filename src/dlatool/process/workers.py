"""A thread for a device's calls, so that its caller can give up on one that never returns.

A driver call cannot be interrupted. Here it blocks only the worker, and whoever waits for the work
holds it to its deadline. Signals reach the caller too, so none comes between taking a resource and
recording its release.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from dlatool.errors import DeviceError, DlatoolError, UsageError, ValuesError
from dlatool.process import interrupts, ownership
from dlatool.process.resources import Resources

DEFAULT_TIMEOUT_SECONDS = 10.0
_SETUP_SECONDS = 5.0
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_TO_END_WHEN_INTERRUPTED = 4.0

_Result = TypeVar("_Result")


class Limit(NamedTuple):
    seconds: float | None
    error: DeviceError


def driver_limit(seconds: float | None, activity: str) -> Limit:
    stuck = DeviceError(
        f"timed out: the driver did not return while {activity}",
        "Raise --timeout if the work is really that long. Otherwise read dmesg, and reboot.",
    )
    return Limit(seconds, stuck)


def setup_limit(timeout: float | None, activity: str) -> Limit:
    """Starting CUDA takes seconds on a Jetson, however short the work is."""
    return driver_limit(timeout and timeout + _SETUP_SECONDS, activity)


class Job(Generic[_Result]):
    def __init__(self, work: Callable[[], _Result], worker: "Worker") -> None:
        self._work, self._worker = work, worker
        self._error: BaseException | None = None
        self.has_ended = False
        # A bare lock wakes its waiter sooner than an Event or a Future does.
        self._running = threading.Lock()
        self._running.acquire()

    def do(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self.has_ended = True
        self._running.release()

    def wait_briefly(self, seconds: float = _SECONDS_BETWEEN_LOOKS) -> bool:
        """Whether it has ended. A missed deadline is raised."""
        # Judged by the time before the wait, so that work stopped by Ctrl-Z gets to finish.
        before = time.monotonic()
        if self.has_ended or self._running.acquire(timeout=seconds):
            return True
        if (reason := self._worker.reason_to_give_up(before)) and not self.has_ended:
            raise reason
        return False

    def result(self) -> _Result:
        while not self.wait_briefly():
            pass
        if self._error:
            raise self._error
        return self._value


class Worker:
    """Does jobs in turn. At the end of a `with` block it releases `resources`, and ends."""

    def __init__(self, timeout: float | None) -> None:
        self.resources = Resources()
        # Releasing what has work pending can crash, so this is to wait for it.
        self.before_release: Callable[[], None] = lambda: None
        self._timeout = timeout
        self._deadline: tuple[float, DeviceError] | None = None
        self._refusal: DlatoolError | None = None  # why it takes no more work
        self._is_lost = False
        self._serving_in: int | None = os.getpid()
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        ownership.forbid_forks()
        self._thread = threading.Thread(target=self._serve, name="dlatool", daemon=True)
        self._thread.start()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, _kind: object, in_flight: BaseException | None, _traceback: object) -> None:
        with interrupts.held():
            has_failed = in_flight is not None or self._refusal is not None
            self._refusal = self._refusal or UsageError("the model is closed", "Load it again.")
            release = self.submit(self._release)
            self._jobs.put(None)
            try:
                self._await_release(release, in_flight)
            except DlatoolError:
                if not has_failed:
                    raise

    def submit(self, work: Callable[[], _Result]) -> Job[_Result]:
        job = Job(work, self)
        self._jobs.put(job)
        return job

    def call(self, limit: Limit, work: Callable[[], _Result]) -> _Result:
        return self.submit(lambda: self.within(limit, work)).result()

    def within(self, limit: Limit, work: Callable[[], _Result]) -> _Result:
        """For use in a job. After a failure the device's state is unknown, and it does no more."""
        if self._refusal:
            raise self._refusal
        self._arm(limit)
        try:
            return work()
        except ValuesError:
            raise
        except DlatoolError as failure:
            self._refusal = self._refusal or failure
            raise
        finally:
            self._deadline = None

    def reason_to_give_up(self, moment: float) -> DlatoolError | None:
        deadline = self._deadline
        if deadline and deadline[0] < moment:
            self._give_up(deadline[1])
        # Not Thread.is_alive, which Ctrl-C can catch half way and leave wrong for good.
        if os.getpid() == self._serving_in and not self._is_lost:
            return None
        return self._refusal or UsageError("another process loaded the model", "Load it anew.")

    def _arm(self, limit: Limit) -> None:
        if limit.seconds is not None:
            self._deadline = (time.monotonic() + limit.seconds, limit.error)

    def _give_up(self, error: DeviceError) -> None:
        self._is_lost, self._refusal = True, error
        ownership.note_stuck_thread()

    def _release(self) -> None:
        self._arm(setup_limit(self._timeout, "cleaning up"))
        self.resources.defer(self.before_release)
        self.resources.release()

    def _await_release(self, release: Job[None], in_flight: BaseException | None) -> None:
        """A lost thread keeps its resources until the driver returns, since it may yet use them."""
        # The collector of garbage can close a forgotten model on any thread.
        if threading.current_thread() is self._thread:
            return
        patience = (
            _SECONDS_TO_END_WHEN_INTERRUPTED
            if isinstance(in_flight, KeyboardInterrupt)
            else math.inf
        )
        if in_flight and ownership.has_stuck_thread():
            # The driver that holds one worker likely holds the rest, and there can be dozens.
            patience = _SECONDS_BETWEEN_LOOKS
        give_up = time.monotonic() + patience
        while not self._is_lost and not release.wait_briefly():
            if time.monotonic() > give_up:
                self._give_up(driver_limit(None, "ending its work").error)
        if not self._is_lost:
            self._thread.join()
            release.result()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.do()
        self._serving_in = None


def ask_driver(timeout: float | None, activity: str, question: Callable[[], _Result]) -> _Result:
    with Worker(timeout) as worker:
        return worker.call(setup_limit(timeout, activity), question)
