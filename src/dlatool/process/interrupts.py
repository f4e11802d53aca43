"""Ctrl-C and SIGTERM as exceptions that wait while a resource is being taken or released."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from dlatool.errors import Terminated

_holds = 0
_waiting: list[KeyboardInterrupt] = []


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # A shell has a background job ignore Ctrl-C, which is not ours to undo.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)


def start_afresh() -> None:
    """For a forked child, which must not inherit its parent's hold."""
    global _holds
    _holds = 0
    _waiting.clear()


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Put off an interruption until the block ends.

    Python acts on a signal as soon as a native call returns, which is just when its handle has
    not been stored yet.
    """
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
            interruption = _waiting[0]
            _waiting.clear()
            raise interruption


def is_waiting() -> bool:
    return bool(_waiting)


def _on_signal(number: int, _frame: object) -> None:
    interruption = Terminated() if number == signal.SIGTERM else KeyboardInterrupt()
    if not _holds:
        raise interruption
    _waiting.append(interruption)
