"""Forked children, each doing one job and ending with its parent."""

import contextlib
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from dlatool import messages
from dlatool.errors import DlatoolError, explain
from dlatool.process import interrupts, libc, ownership
from dlatool.process.endings import ulimit_error

_MAX_PRINTED_BYTES = 4 << 20
_SECONDS_BETWEEN_DRAWS = 0.25

_spares: list[tuple["_Child", int]] = []  # each with the pipe that will carry its job
_exiting: list[int] = []  # children that have answered


class Outcome(NamedTuple):
    """Reports how a job in a child process went."""

    value: Any  # what the work returned
    error: DlatoolError | None  # what it raised
    printed: str  # on stdout and stderr, by Python or by C
    status: int | None  # the exit code, minus a fatal signal's number, or None after a timeout

    @property
    def death(self) -> str | None:
        """Describe how the child ended, if it did not end normally."""
        if self.status is None:
            return "did not answer in time"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}" if self.status else None


def run_forked(
    jobs: Sequence[Callable[[], Any]],
    at_once: int,
    timeout: float | None,
    grace: float,
    activity: str = "",
) -> list[Outcome]:
    """Run each job in a forked child. If they take long, a terminal shows the `activity`."""
    started = time.monotonic()
    shows_progress = bool(activity) and messages.has_terminal()
    outcomes: dict[int, Outcome] = {}
    running: dict[_Child, int] = {}
    next_job = 0
    try:
        while len(outcomes) < len(jobs):
            while len(running) < at_once and next_job < len(jobs):
                with interrupts.held():
                    running[_start_child(jobs[next_job], timeout)] = next_job
                next_job += 1
            redraw = time.monotonic() + _SECONDS_BETWEEN_DRAWS if shows_progress else None
            for child in _wait_for_any(list(running), redraw):
                with interrupts.held():
                    outcomes[running.pop(child)] = child.outcome()
            if shows_progress:
                _show_progress(activity, int(time.monotonic() - started), len(outcomes), len(jobs))
    finally:
        if shows_progress:
            messages.show_status("")
        for child in running:
            child.ask_to_stop(grace)
            child.outcome()
    return [outcomes[index] for index in range(len(jobs))]


def _show_progress(activity: str, seconds: int, done: int, total: int) -> None:
    if not seconds:
        return
    status = f"{activity}: {seconds} s"
    if total > 1:
        status += f", {done} of {total} done"
    messages.show_status(status)


def start_spare(warm_up: Callable[[], object]) -> None:
    """Fork the next job's child now, so that it can load a library while this process goes on."""
    job_reader, job_writer = os.pipe()
    with interrupts.held():
        child = _Child(partial(_await_work, warm_up, job_reader), None, is_spare=True)
        _spares.append((child, job_writer))
    os.close(job_reader)


def reap() -> None:
    """End what `start_spare` began, whether or not a job came."""
    while _spares:
        child, job_writer = _spares.pop()
        os.close(job_writer)
        child.outcome()
    while _exiting:
        os.waitpid(_exiting.pop(), 0)


def _start_child(work: Callable[[], Any], timeout: float | None) -> "_Child":
    if timeout or not _spares:
        return _Child(work, timeout)
    child, job_writer = _spares.pop()
    # If the spare has died, its outcome will say so.
    with contextlib.suppress(BrokenPipeError), open(job_writer, "wb") as pipe:
        pickle.dump(work, pipe)
    return child


def _await_work(warm_up: Callable[[], object], job_reader: int) -> Any:
    # The job will hit the same error, and report it.
    with contextlib.suppress(DlatoolError):
        warm_up()
    with open(job_reader, "rb") as pipe:
        return pickle.load(pipe)()


class _Child:
    def __init__(
        self, work: Callable[[], Any], timeout: float | None, is_spare: bool = False
    ) -> None:
        self._is_spare = is_spare
        self.deadline = time.monotonic() + timeout if timeout else None
        self._printed = bytearray()
        self._answer = bytearray()
        output_reader, output_writer = os.pipe()
        answer_reader, answer_writer = os.pipe()
        self.open_pipes = {output_reader: self._printed, answer_reader: self._answer}
        parent = os.getpid()
        self._pid = os.fork()
        if not self._pid:
            _run_in_child(work, parent, output_writer, answer_writer)
        os.close(output_writer)
        os.close(answer_writer)

    def read_from(self, pipe: int) -> None:
        block = os.read(pipe, 1 << 16)
        received = self.open_pipes[pipe]
        if received is self._answer or len(received) < _MAX_PRINTED_BYTES:
            received += block
        if not block:
            os.close(pipe)
            del self.open_pipes[pipe]

    def ask_to_stop(self, grace: float) -> None:
        os.kill(self._pid, signal.SIGTERM)
        self.deadline = time.monotonic() + grace
        with interrupts.held():
            while self.open_pipes and not list(_wait_for_any([self])):
                pass

    def outcome(self) -> Outcome:
        """Collect the result, and kill the child if it is still working."""
        try:
            value, error, is_stuck = pickle.loads(self._answer)
        except (pickle.UnpicklingError, EOFError):
            value = None
            error = None
            is_stuck = False
        if self.open_pipes or is_stuck:
            self._kill()
            status = 0 if is_stuck else None
        elif value is not None and self._is_spare:
            # Unloading its library takes a twentieth of a small link, so go on meanwhile.
            _exiting.append(self._pid)
            status = 0
        else:
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        printed = self._printed.decode(errors="replace")
        return Outcome(value, error or ulimit_error(status), printed, status)

    def _kill(self) -> None:
        for pipe in self.open_pipes:
            os.close(pipe)
        os.kill(self._pid, signal.SIGKILL)
        # A process that is stuck inside a kernel driver cannot die, so do not wait for ever.
        give_up = time.monotonic() + 1
        while not os.waitpid(self._pid, os.WNOHANG)[0] and time.monotonic() < give_up:
            time.sleep(0.002)


def _wait_for_any(children: list[_Child], until: float | None = None) -> Iterator[_Child]:
    """Wait for output or a deadline, and yield the children that have ended or are overdue."""
    poller = select.poll()
    for child in children:
        for pipe in child.open_pipes:
            poller.register(pipe, select.POLLIN)
    deadlines = [child.deadline for child in children if child.deadline]
    if until:
        deadlines.append(until)
    timeout_ms = None
    if deadlines:
        timeout_ms = max(0, min(deadlines) - time.monotonic()) * 1000
    ready = dict(poller.poll(timeout_ms))
    for child in children:
        for pipe in ready.keys() & child.open_pipes:
            child.read_from(pipe)
        is_overdue = child.deadline and child.deadline <= time.monotonic()
        if is_overdue or not child.open_pipes:
            yield child


def _run_in_child(work: Callable[[], Any], parent: int, output: int, answer: int) -> NoReturn:
    try:
        libc.end_with_parent(parent)
        interrupts.start_afresh()
        _spares.clear()
        _exiting.clear()
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = os.fdopen(
            output, "w", buffering=1, errors="backslashreplace", closefd=False
        )
        value = error = None
        with messages.on_stderr(messages.is_verbose()):
            try:
                value = work()
            except BaseException as raised:
                error = explain(raised)
        with open(answer, "wb") as pipe:
            pickle.dump((value, error, ownership.has_stuck_thread()), pipe)
        libc.flush_c_streams()
        # The parent listens for these to close, which exiting inside a stuck driver may not do.
        for descriptor in (1, 2, output):
            os.close(descriptor)
        os._exit(0)
    finally:
        os._exit(DlatoolError.exit_code)
