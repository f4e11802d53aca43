"""Running a command in a child, so that a crash inside a driver still ends in a report."""

import mmap
import os
import signal
from collections.abc import Callable

from dlatool import messages
from dlatool.cli.output import requested_format, show_error
from dlatool.errors import DlatoolError, explain
from dlatool.process import interrupts, libc
from dlatool.process.endings import CRASHES, crash, ulimit_error

_AWAITED = (*interrupts.SIGNALS, signal.SIGCHLD)


def run_supervised(command: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Run a command in a forked child, where this returns. The parent exits as the child did."""
    has_reported = mmap.mmap(-1, 1)  # one byte, shared with the child
    parent = os.getpid()
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        child = os.fork()
    except OSError as failure:
        return _report(explain(failure), requested_format(arguments))
    if not child:
        libc.end_with_parent(parent)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
        exit_code = command(arguments)
        has_reported[0] = True
        return exit_code
    status = _wait_for(child)
    error = crash(status) if -status in CRASHES else ulimit_error(status)
    if error:
        # A driver can also crash as it is unloaded, and stdout must hold only one document.
        os._exit(_report(error, "table" if has_reported[0] else requested_format(arguments)))
    os._exit(status if status >= 0 else 128 - status)


def _wait_for(child: int) -> int:
    """Return the child's exit code, or minus its fatal signal. Pass interruptions on to it."""
    while True:
        number = signal.sigwait(_AWAITED)
        if number != signal.SIGCHLD:
            os.kill(child, number)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)


def _report(error: DlatoolError, output_format: str) -> int:
    with messages.on_stderr():
        show_error(error, output_format)
    return error.exit_code
