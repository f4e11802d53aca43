"""Running work in forked children, so that a crash or a hang in a library is just a result."""

import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dlatool.errors import DeviceError, DlatoolError, explain
from dlatool.process import interrupts, watchdog

_MOST_PRINTED_BYTES = 4 << 20


class Outcome(NamedTuple):
    value: Any  # what the work returned
    error: DlatoolError | None  # what it raised
    printed: str  # on stdout and stderr, by Python or by C
    status: int | None  # the exit code, minus a fatal signal's number, or None after a timeout

    @property
    def death(self) -> str | None:
        """How the child ended, if it did not end normally."""
        if self.status is None:
            return "did not answer in time"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}" if self.status else None


def run_isolated(
    work: Callable[[], Any], timeout: float | None = None, grace: float = 0
) -> Outcome:
    return run_all_isolated([work], 1, timeout, grace)[0]


def run_all_isolated(
    jobs: Sequence[Callable[[], Any]], at_once: int, timeout: float | None = None, grace: float = 0
) -> list[Outcome]:
    """Run each job in a child of its own, starting them in order.

    If this process is interrupted, a child gets `grace` seconds to clean up before it is killed.
    """
    outcomes: dict[int, Outcome] = {}
    running: dict[_Child, int] = {}
    try:
        while len(outcomes) < len(jobs):
            while len(running) < at_once and (index := len(outcomes) + len(running)) < len(jobs):
                with interrupts.held():
                    running[_Child(jobs[index], timeout)] = index
            for child in _finished(list(running)):
                with interrupts.held():
                    outcomes[running.pop(child)] = child.outcome()
    finally:
        for child in running:
            child.ask_to_stop(grace)
            child.outcome()
    return [outcomes[index] for index in range(len(jobs))]


class _Child:
    def __init__(self, work: Callable[[], Any], timeout: float | None) -> None:
        self.due = time.monotonic() + timeout if timeout else None
        self._printed = bytearray()
        self._has_ended = False
        self._answer = os.memfd_create("answer")
        self.pipe, writing_end = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            _be_the_child(work, writing_end, self._answer)
        os.close(writing_end)

    def listen(self) -> bool:
        """Take what the child has printed, and tell whether it has ended."""
        block = os.read(self.pipe, 1 << 16)
        if len(self._printed) < _MOST_PRINTED_BYTES:
            self._printed += block
        self._has_ended = not block
        return self._has_ended

    def ask_to_stop(self, grace: float) -> None:
        os.kill(self._pid, signal.SIGTERM)
        self.due = time.monotonic() + grace
        with interrupts.held():
            while not list(_finished([self])):
                pass

    def outcome(self) -> Outcome:
        """Ends the child if it is still at work."""
        os.close(self.pipe)
        with open(self._answer, "rb") as answer:
            answer.seek(0)
            data = answer.read() if self._has_ended else b""
        try:
            value, error = pickle.loads(data)
        except (pickle.UnpicklingError, EOFError):
            value, error = None, None
        status: int | None
        if self._has_ended and not isinstance(error, DeviceError):
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        else:
            self._kill()
            status = 0 if error else None
        return Outcome(value, error, self._printed.decode(errors="replace"), status)

    def _kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        # A process that is stuck inside a kernel driver cannot die, so do not wait for ever.
        give_up = time.monotonic() + 1
        while not os.waitpid(self._pid, os.WNOHANG)[0] and time.monotonic() < give_up:
            time.sleep(0.002)


def _finished(children: list[_Child]) -> Iterator[_Child]:
    poller = select.poll()
    for child in children:
        poller.register(child.pipe, select.POLLIN)
    dues = [child.due for child in children if child.due]
    ready = dict(poller.poll(max(0, min(dues) - time.monotonic()) * 1000 if dues else None))
    for child in children:
        has_ended = child.pipe in ready and child.listen()
        if has_ended or (child.due and child.due <= time.monotonic()):
            yield child


def _be_the_child(work: Callable[[], Any], output: int, answer: int) -> None:
    def reply(value: Any, error: DlatoolError | None) -> None:
        with open(answer, "wb") as file:
            pickle.dump((value, error), file)
        if "ctypes" in sys.modules:
            # What a C library printed to stdout is still in its buffer.
            sys.modules["ctypes"].CDLL(None).fflush(None)
        # The parent listens for these to close, which exiting inside a stuck driver may not do.
        for descriptor in (1, 2, output):
            os.close(descriptor)

    try:
        interrupts.start_afresh()
        watchdog.report_with(lambda error: reply(None, error))
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = os.fdopen(
            output, "w", buffering=1, errors="backslashreplace", closefd=False
        )
        try:
            value = work()
        except BaseException as raised:
            reply(None, explain(raised))
        else:
            reply(value, None)
        os._exit(0)
    finally:
        os._exit(DlatoolError.exit_code)
