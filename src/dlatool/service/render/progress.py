"""The progress line on stderr, for terminals alone: the phase, its seconds, and a bar.

It is drawn by hand: rich takes milliseconds for a bar, during which a benchmark's threads could not
take their times. This takes microseconds.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

from dlatool import messages
from dlatool.process.ticker import Status, ticking_line
from dlatool.reports import Progress, no_progress

_SECONDS_BETWEEN_UPDATES = 0.2
_BAR_WIDTH = 24


@contextlib.contextmanager
def progress_bar(first_phase: str = "Reading") -> Iterator[Progress]:
    """Show each `messages.phase` of the block. What is yielded fills the current phase's bar."""
    if not messages.has_terminal():
        yield no_progress
        return
    with ticking_line() as show:
        line = _ProgressLine(first_phase, show)
        with messages.phases_to(line.set_phase):
            yield line.set_count


class _ProgressLine:
    def __init__(self, phase: str, show: Callable[[Status], None]) -> None:
        self._show = show
        self._phase = ""
        self.set_phase(phase, "")

    def set_phase(self, name: str, detail: str) -> None:
        now = time.monotonic()
        if name != self._phase:
            self._phase = name
            self._phase_started = now
        self._count_started = now
        self._updated = now
        self._update(messages.printable(detail))

    def set_count(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done >= total:
            # The phase may go on, and may count something else.
            self._count_started = now
            self._update("")
        elif done and now - self._updated >= _SECONDS_BETWEEN_UPDATES:
            self._updated = now
            bar = "#" * (_BAR_WIDTH * done // total)
            seconds_left = (now - self._count_started) * (total - done) / done
            self._update(f"[{bar:{_BAR_WIDTH}}] {done / total:.0%}, {seconds_left:.0f} s left")

    def _update(self, detail: str) -> None:
        self._show(Status(self._phase, self._phase_started, detail))
