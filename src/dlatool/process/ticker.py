"""A status line on the terminal, with a clock that keeps ticking.

A child process draws it. A thread would stand still while a library holds the GIL, would disturb a
benchmark's threads, and would leave this process unfit to fork.
"""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, NoReturn

from dlatool import messages
from dlatool.process import interrupts, libc, ownership

_SECONDS_BETWEEN_DRAWS = 0.25
_MAX_DETAIL_CHARACTERS = 300


class Status(NamedTuple):
    """What the line says: "name: 12 s detail"."""

    name: str
    started: float  # by time.monotonic, which processes share
    detail: str = ""

    def draw(self) -> None:
        line = f"{self.name}: {int(time.monotonic() - self.started)} s  {self.detail}".rstrip()
        messages.draw_status(line[: messages.terminal_columns(sys.stderr) - 1])


@contextlib.contextmanager
def ticking_line() -> Iterator[Callable[[Status], None]]:
    """Yield a function that sets the status, in microseconds. The line is erased at the end.

    Where no child can be started, the line is drawn only when it is set.
    """
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(messages.draw_status, "")
        show: Callable[[Status], None] = Status.draw
        if ownership.may_fork():
            with interrupts.held(), contextlib.suppress(OSError):
                show = partial(_send, _start_child(cleanup))
        yield show


def _start_child(cleanup: contextlib.ExitStack) -> int:
    """Fork the child that draws, and return the pipe to it."""
    reading, writing = os.pipe()
    # This end stays open too, so that a child that has died cannot cause a SIGPIPE.
    cleanup.callback(os.close, reading)
    cleanup.callback(os.close, writing)
    os.set_blocking(writing, False)
    parent = os.getpid()
    child = os.fork()
    if not child:
        _keep_drawing(reading, parent)
    cleanup.callback(_stop, child)
    return writing


def _stop(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _send(pipe: int, status: Status) -> None:
    detail = messages.printable(status.detail)[:_MAX_DETAIL_CHARACTERS]
    # A full pipe loses a status, rather than hold up the work.
    with contextlib.suppress(OSError):
        os.write(pipe, f"{status.name}\t{status.started}\t{detail}\n".encode())


def _keep_drawing(pipe: int, parent: int) -> NoReturn:
    try:
        libc.end_with_parent(parent)
        # So that a quick command draws nothing.
        time.sleep(_SECONDS_BETWEEN_DRAWS)
        status = None
        while True:
            time.sleep(_SECONDS_BETWEEN_DRAWS)
            status = _latest_status(pipe) or status
            if status:
                status.draw()
    finally:
        os._exit(0)


def _latest_status(pipe: int) -> Status | None:
    """Empty the pipe. Each status is short enough to have been written whole."""
    received = b""
    while select.select([pipe], [], [], 0)[0]:
        received += os.read(pipe, 1 << 16)
    if not received:
        return None
    name, started, detail = received.splitlines()[-1].decode().split("\t")
    return Status(name, float(started), detail)
