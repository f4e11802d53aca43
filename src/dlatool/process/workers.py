"""A thread for a device's calls, so that its caller can give up on one that never returns.

A driver call cannot be interrupted. Here it blocks only the worker, and whoever waits for the work
enforces the deadline. Signals reach the caller too, so none comes between taking a resource and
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
_POLL_SECONDS = 0.05
_SECONDS_TO_END_WHEN_INTERRUPTED = 4.0

_Result = TypeVar("_Result")


class Limit(NamedTuple):
    """Says how long a driver call may take, and what to raise if it takes longer."""

    seconds: float | None
    error: DeviceError


def driver_limit(seconds: float | None, activity: str) -> Limit:
    """Limit a driver call to `seconds`. `activity` is for the message, as in "cleaning up"."""
    stuck = DeviceError(
        f"timed out: the driver did not return while {activity}",
        "Raise --timeout if the work really takes that long. Otherwise check dmesg, and reboot.",
    )
    return Limit(seconds, stuck)


def setup_limit(timeout: float | None, activity: str) -> Limit:
    """Limit a set-up call, which gets extra time: starting CUDA takes seconds on a Jetson."""
    if timeout:
        timeout += _SETUP_SECONDS
    return driver_limit(timeout, activity)


class Job(Generic[_Result]):
    """Holds one piece of work for a `Worker`, and then its result."""

    def __init__(self, work: Callable[[], _Result], worker: "Worker") -> None:
        self._work = work
        self._worker = worker
        self._error: BaseException | None = None
        self.has_ended = False
        # A bare lock wakes its waiter sooner than an Event or a Future does.
        self._running = threading.Lock()
        self._running.acquire()

    def do(self) -> None:
        """Do the work, on the worker's thread."""
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self.has_ended = True
        self._running.release()

    def wait_briefly(self) -> bool:
        """Wait a moment, and tell whether the job has ended. Raises on a missed deadline."""
        # Taken before the wait, so that work paused by Ctrl-Z gets to finish.
        before = time.monotonic()
        if self.has_ended or self._running.acquire(timeout=_POLL_SECONDS):
            return True
        error = self._worker.reason_to_give_up(before)
        if error and not self.has_ended:
            raise error
        return False

    def result(self) -> _Result:
        """Wait for the job, and return its value or raise its error."""
        while not self.wait_briefly():
            pass
        if self._error:
            raise self._error
        return self._value


class Worker:
    """Runs jobs in order on one thread. Leaving its `with` block releases `resources`."""

    def __init__(self, timeout: float | None) -> None:
        self.resources = Resources()
        # Releasing a resource with work pending can crash, so set this to wait for the work.
        self.before_release: Callable[[], None] = lambda: None
        self._timeout = timeout
        self._deadline: tuple[float, DeviceError] | None = None
        self._failure: DlatoolError | None = None  # why it takes no more work
        self._is_lost = False
        self._serving_pid: int | None = os.getpid()
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        ownership.forbid_forks()
        self._thread = threading.Thread(target=self._serve, name="dlatool", daemon=True)
        self._thread.start()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, _kind: object, in_flight: BaseException | None, _traceback: object) -> None:
        with interrupts.held():
            has_failed = in_flight is not None or self._failure is not None
            self._failure = self._failure or UsageError("the model is closed", "Load it again.")
            release = self.submit(self._release)
            self._jobs.put(None)
            try:
                self._await_release(release, in_flight)
            except DlatoolError:
                if not has_failed:
                    raise

    def submit(self, work: Callable[[], _Result]) -> Job[_Result]:
        """Queue `work` without waiting for it."""
        job = Job(work, self)
        self._jobs.put(job)
        return job

    def call(self, limit: Limit, work: Callable[[], _Result]) -> _Result:
        """Run `work` on the worker's thread within `limit`, and wait for its result."""
        return self.submit(lambda: self.within(limit, work)).result()

    def within(self, limit: Limit, work: Callable[[], _Result]) -> _Result:
        """Run `work` within `limit`, from inside a job.

        After a failure the device's state is unknown, so every later call raises the same error.
        """
        if self._failure:
            raise self._failure
        self._set_deadline(limit)
        try:
            return work()
        except ValuesError:
            raise
        except DlatoolError as failure:
            self._failure = self._failure or failure
            raise
        finally:
            self._deadline = None

    def reason_to_give_up(self, moment: float) -> DlatoolError | None:
        """Return the error to raise if, at `moment`, waiting for this worker is pointless."""
        deadline = self._deadline
        if deadline and deadline[0] < moment:
            self._give_up(deadline[1])
        # Not Thread.is_alive, which Ctrl-C can catch half way and leave wrong for good.
        if os.getpid() == self._serving_pid and not self._is_lost:
            return None
        return self._failure or UsageError(
            "another process loaded the model", "Load the model again in this process."
        )

    def _set_deadline(self, limit: Limit) -> None:
        if limit.seconds is not None:
            self._deadline = (time.monotonic() + limit.seconds, limit.error)

    def _give_up(self, error: DeviceError) -> None:
        self._is_lost = True
        self._failure = error
        ownership.note_stuck_thread()

    def _release(self) -> None:
        self._set_deadline(setup_limit(self._timeout, "cleaning up"))
        self.resources.defer(self.before_release)
        self.resources.release()

    def _await_release(self, release: Job[None], in_flight: BaseException | None) -> None:
        """Wait for the release. A stuck thread keeps its resources, as the driver may use them."""
        # The garbage collector can close a forgotten model on any thread.
        if threading.current_thread() is self._thread:
            return
        patience = math.inf
        if isinstance(in_flight, KeyboardInterrupt):
            patience = _SECONDS_TO_END_WHEN_INTERRUPTED
        if in_flight and ownership.has_stuck_thread():
            # The driver that holds one worker likely holds the rest, and there can be dozens.
            patience = _POLL_SECONDS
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
        self._serving_pid = None


def ask_driver(timeout: float | None, activity: str, question: Callable[[], _Result]) -> _Result:
    """Make one driver query on a new worker, so that a hung driver raises a timeout."""
    with Worker(timeout) as worker:
        return worker.call(setup_limit(timeout, activity), question)
