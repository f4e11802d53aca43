"""A progress bar on stderr, shown only to a terminal and only when there is a wait."""

import contextlib
import sys
import time
from collections.abc import Iterator

from dlatool.service.reports import Progress, no_progress

_SECONDS_BETWEEN_DRAWS = 0.1


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress
    from rich.console import Console

    # No drawing thread: it would compete with the work, and disturb what is being timed.
    bar = progress.Progress(
        progress.TextColumn(description),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(description)
    drawn_at = 0.0

    def stop() -> None:
        if bar.live.is_started:
            bar.stop()

    def show(done: int, total: int) -> None:
        nonlocal drawn_at
        if done >= total:
            stop()
        elif time.monotonic() - drawn_at >= _SECONDS_BETWEEN_DRAWS:
            bar.update(task, completed=done, total=total)
            bar.start()
            bar.refresh()
            drawn_at = time.monotonic()

    try:
        yield show
    finally:
        stop()
