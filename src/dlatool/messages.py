"""Notes, warnings and the -v log. They go to stderr, so that stdout holds results alone."""

import contextlib
import sys
from collections.abc import Iterable

_LOG_PREFIX = "dlatool: "

_verbose = False
_status_is_shown = False


def set_verbose(verbose: bool) -> None:
    global _verbose
    _verbose = verbose


def is_verbose() -> bool:
    return _verbose


def note(text: str) -> None:
    tell(f"note: {text}")


def warn(text: str) -> None:
    tell(f"warning: {text}")


def log(text: str) -> None:
    if _verbose:
        tell(_LOG_PREFIX + text)


def pass_on_log(printed: str) -> str:
    """Repeat the -v log in what a child process printed, and return the rest."""
    lines = printed.splitlines()
    for line in lines:
        if line.startswith(_LOG_PREFIX):
            tell(line)
    return "\n".join(line for line in lines if not line.startswith(_LOG_PREFIX))


def show_status(line: str) -> None:
    """Put a line on the terminal that the next one, or any message, replaces."""
    global _status_is_shown
    if line or _status_is_shown:
        _status_is_shown = bool(line)
        with contextlib.suppress(OSError):
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def tell(text: str) -> None:
    """Write to stderr. A closed or full stderr must not change the outcome of a job."""
    if sys.stderr is None:
        return
    show_status("")
    lines = (printable(line) for line in text.split("\n"))
    with contextlib.suppress(OSError):
        print("\n".join(lines), file=sys.stderr, flush=True)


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
