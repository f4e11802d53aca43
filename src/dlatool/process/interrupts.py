"""Ctrl-C, SIGTERM and SIGHUP as exceptions, for processes that are dlatool's own."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

from dlatool.errors import Terminated

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A terminal signals a child, and so does its parent. The second must not cut the clean-up short.
_SECONDS_OF_ECHO = 1.0

_holds = 0
_waiting: list[Terminated] = []
_last_signal = -math.inf


def install() -> None:
    for number in SIGNALS:
        # nohup and a shell's background jobs ignore some, which is not ours to undo.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)
    # If it were inherited as ignored, no child's status could be read.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def start_afresh() -> None:
    """For a forked child, which must not inherit its parent's hold."""
    global _holds
    _holds = 0
    _waiting.clear()


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Put off an interruption until the block ends."""
    global _holds
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _holds += 1
    try:
        yield
    finally:
        _holds -= 1
        if _waiting and not _holds:
            raise _waiting.pop()


def _on_signal(number: int, _frame: object) -> None:
    global _last_signal
    if time.monotonic() - _last_signal < _SECONDS_OF_ECHO:
        return
    _last_signal = time.monotonic()
    if not _holds:
        raise Terminated(number)
    _waiting[:] = [Terminated(number)]
