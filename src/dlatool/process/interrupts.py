"""Turns Ctrl-C, SIGTERM and SIGHUP into exceptions, in processes that dlatool started."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

from dlatool.errors import Terminated

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A terminal signals a child, and so does its parent. The second must not cut the clean-up short.
_SECONDS_TO_IGNORE_REPEATS = 1.0

_holds = 0
_waiting: list[Terminated] = []
_last_signal = -math.inf


def install() -> None:
    """Install the signal handlers."""
    for number in SIGNALS:
        # nohup and a shell's background jobs ignore some, and that must stay so.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)
    # If it were inherited as ignored, no child's status could be read.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def start_afresh() -> None:
    """Reset the state in a forked child, which must not inherit its parent's `held` block."""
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
    if time.monotonic() - _last_signal < _SECONDS_TO_IGNORE_REPEATS:
        return
    _last_signal = time.monotonic()
    if not _holds:
        raise Terminated(number)
    _waiting[:] = [Terminated(number)]
