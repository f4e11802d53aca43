"""Deadlines that hold even while a thread is stuck inside a driver."""

import os
import threading
import time
from collections.abc import Callable

from dlatool import files, messages
from dlatool.errors import DlatoolError

# Polling keeps arming to one dictionary store, so that it does not disturb a benchmark.
_POLL_SECONDS = 0.05

_deadlines: dict[object, tuple[float, DlatoolError]] = {}
_thread: threading.Thread | None = None
_starting = threading.Lock()


def _print_error(error: DlatoolError) -> None:
    messages.tell(f"error: {error}")


_report: Callable[[DlatoolError], None] = _print_error


def report_with(report: Callable[[DlatoolError], None]) -> None:
    """Choose how an expired deadline is told to the user before the process ends."""
    global _report
    _report = report


class Deadline:
    """Ends the process with `error` if a `with` block takes over `seconds`.

    A native call cannot be interrupted, so raising is not an option. One object can guard many
    blocks in turn.
    """

    def __init__(self, seconds: float | None, error: DlatoolError) -> None:
        self._seconds = seconds
        self._error = error
        if seconds is not None:
            _start()

    def __enter__(self) -> None:
        if self._seconds is not None:
            _deadlines[self] = (time.monotonic() + self._seconds, self._error)

    def __exit__(self, *_exception: object) -> None:
        _deadlines.pop(self, None)


def _start() -> None:
    global _thread
    with _starting:
        if _thread is None or not _thread.is_alive():
            _thread = threading.Thread(target=_watch, name="watchdog", daemon=True)
            _thread.start()


def _watch() -> None:
    while True:
        asleep_since = time.monotonic()
        time.sleep(_POLL_SECONDS)
        # Judged by the time before the sleep, so that work stopped by Ctrl-Z gets to finish.
        for due, error in list(_deadlines.values()):
            if due < asleep_since:
                try:
                    files.discard_drafts()
                    _report(error)
                finally:
                    os._exit(error.exit_code)
