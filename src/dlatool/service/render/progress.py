"""A progress bar on stderr, for terminals alone.

It is drawn by hand: rich takes milliseconds for one, during which a benchmark's threads could not
take their times. This takes microseconds.
"""

import contextlib
import shutil
import time
from collections.abc import Iterator

from dlatool import messages
from dlatool.reports import Progress, no_progress

_SECONDS_BETWEEN_DRAWS = 0.2
_WIDTH = 30


def show_activity(seconds: float, line: str) -> None:
    """For a program that cannot tell how far it is."""
    if messages.has_terminal():
        status = f"{seconds:.0f} s: {messages.printable(line.rpartition('] ')[2])}"
        messages.show_status(status[: shutil.get_terminal_size().columns - 1])


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    if not messages.has_terminal():
        yield no_progress
        return
    started = drawn = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal drawn
        if 0 < done < total and (now := time.monotonic()) - drawn >= _SECONDS_BETWEEN_DRAWS:
            drawn, bar = now, "#" * (_WIDTH * done // total)
            left = (now - started) * (total - done) / done
            messages.show_status(
                f"{description} [{bar:{_WIDTH}}] {done / total:4.0%}, {left:.0f} s left"
            )

    try:
        yield show
    finally:
        messages.show_status("")
