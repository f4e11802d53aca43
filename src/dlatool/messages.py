"""Notes, warnings and the log of native calls.

They go to the `dlatool` logger, unless a command has asked for them on stderr. Commands do not go
through `logging`, since importing it would add a tenth to a cached link.
"""

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging

_LOG_PREFIX = "dlatool: "
_DEBUG = 10

_is_printing = False
_verbose = False
_status_is_shown = False
_collected: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar(
    "warnings", default=None
)


@contextlib.contextmanager
def on_stderr(verbose: bool = False) -> Iterator[None]:
    global _is_printing, _verbose
    _is_printing, _verbose = True, verbose
    try:
        yield
    finally:
        _is_printing = False


def be_verbose() -> None:
    global _verbose
    _verbose = True


def is_verbose() -> bool:
    return _verbose if _is_printing else _logger().isEnabledFor(_DEBUG)


def note(text: str) -> None:
    tell(f"note: {text}" if _is_printing else text)


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Keep this thread's warnings for a report too. Each is given only once."""
    warnings: list[str] = []
    token = _collected.set(warnings)
    try:
        yield warnings
    finally:
        _collected.reset(token)


def warn(text: str) -> None:
    if (collected := _collected.get()) is not None:
        if text in collected:
            return
        collected.append(text)
    if _is_printing:
        tell(f"warning: {text}")
    else:
        _logger().warning(printable_lines(text))


def log(text: str) -> None:
    if not _is_printing:
        _logger().debug(printable_lines(text))
    elif _verbose:
        tell(_LOG_PREFIX + text)


def pass_on_log(printed: str) -> str:
    """Repeat the -v log in what a child process printed, and return the rest."""
    lines = printed.splitlines()
    for line in lines:
        if line.startswith(_LOG_PREFIX):
            log(line.removeprefix(_LOG_PREFIX))
    return "\n".join(line for line in lines if not line.startswith(_LOG_PREFIX))


def has_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) and os.environ.get("TERM") != "dumb"


def show_status(line: str) -> None:
    """Put a line on the terminal that the next one, or any message, replaces."""
    global _status_is_shown
    if line or _status_is_shown:
        _status_is_shown = bool(line)
        with contextlib.suppress(OSError):
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def tell(text: str) -> None:
    """A closed or full stderr must not change the outcome of a job."""
    if not _is_printing:
        _logger().info(printable_lines(text))
    elif sys.stderr is not None:
        show_status("")
        with contextlib.suppress(OSError):
            # In one piece, so that two threads' lines do not run together.
            print(f"{printable_lines(text)}\n", end="", file=sys.stderr, flush=True)


@functools.cache
def _logger() -> "logging.Logger":
    import logging

    return logging.getLogger("dlatool")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def printable(text: str) -> str:
    """Spell out control characters: names from files may hold terminal escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(names: Iterable[str], most: int = 12) -> str:
    """List names for a message, cutting a long list short."""
    listed = [f"'{name}'" for name in names]
    if len(listed) > most:
        return f"{', '.join(listed[:most])} and {len(listed) - most} more"
    return ", ".join(listed) or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
