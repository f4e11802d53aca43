"""Running work in child processes, so that a crash or a hang in a library is just a result.

Forking is the quickest way, but is safe only without threads. Where there may be any, a new
interpreter is started to do the forking, so every job must be picklable.
"""

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

from dlatool import messages
from dlatool.errors import DlatoolError, explain
from dlatool.process import interrupts, libc, ownership
from dlatool.process.children import Outcome, run_forked

_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as module; module.serve()"
# Marks the start of the answer, since anything can be printed as an interpreter starts.
_ANSWER = b"\0dlatool answers\0"


def run_isolated(
    work: Callable[[], Any], timeout: float | None = None, grace: float = 0
) -> Outcome:
    """Run one job in a child process. See `run_all_isolated`."""
    return run_all_isolated([work], 1, timeout, grace)[0]


def run_all_isolated(
    jobs: Sequence[Callable[[], Any]],
    at_once: int,
    timeout: float | None = None,
    grace: float = 0,
    activity: str = "",
) -> list[Outcome]:
    """Run each job in a child of its own, starting them in order.

    If this process is interrupted, a child gets `grace` seconds to clean up before it is killed.
    """
    if ownership.may_fork() or not jobs:
        return run_forked(jobs, at_once, timeout, grace, activity)
    request = pickle.dumps((messages.is_verbose(), (jobs, at_once, timeout, grace)))
    answer, printed = _ask_new_interpreter(request)
    if _ANSWER not in answer:
        raise DlatoolError(
            f"cannot run {sys.executable}: {printed.decode(errors='replace').strip()}",
            "sys.executable must be a Python that can import dlatool.",
        )
    outcomes: list[Outcome] | DlatoolError = pickle.loads(answer.partition(_ANSWER)[2])
    if isinstance(outcomes, DlatoolError):
        raise outcomes
    return outcomes


def _ask_new_interpreter(request: bytes) -> tuple[bytes, bytes]:
    """Send the request to a new interpreter, and return its stdout and stderr."""
    import subprocess

    command = [sys.executable, "-c", _SERVE, str(os.getpid()), *map(str, sys.path)]
    pipe = subprocess.PIPE
    # A new session keeps Ctrl-C from the server: this process decides what it means.
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    ) as server:
        try:
            return server.communicate(request)
        finally:
            server.terminate()


def serve() -> None:
    """Run the jobs that arrive on stdin. This is the new interpreter's main function."""
    libc.end_with_parent(int(sys.argv[1]))
    interrupts.install()
    ownership.allow_forks()
    answer: list[Outcome] | DlatoolError
    try:
        verbose, arguments = pickle.load(sys.stdin.buffer)
        with messages.on_stderr(verbose):
            answer = run_forked(*arguments)
    except BaseException as raised:
        answer = explain(raised)
    sys.stdout.buffer.write(_ANSWER + pickle.dumps(answer))
    sys.stdout.flush()
    os._exit(0)
