"""The failures that dlatool reports, each with its exit code."""

import contextlib
from collections.abc import Iterator

EXIT_CHECK_FAILED = 1


class DlatoolError(Exception):
    """What went wrong (`message`) and what to do next (`hint`)."""

    exit_code = 70
    kind = "bug"

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message


class UsageError(DlatoolError):
    """A bad command line or suite file."""

    exit_code = 2
    kind = "usage"


class FileError(DlatoolError):
    """A file is unreadable, malformed or unwritable, or does not fit the model."""

    exit_code = 3
    kind = "file"


class UnavailableError(DlatoolError):
    """This machine lacks a library, a device or an operation."""

    exit_code = 4
    kind = "unavailable"


class LinkError(DlatoolError):
    """Compiling or linking failed."""

    exit_code = 5
    kind = "link"


class DeviceError(DlatoolError):
    """A device faulted or ran out of time."""

    exit_code = 6
    kind = "device"


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. It unwinds just as Ctrl-C does."""


@contextlib.contextmanager
def about(subject: str, hint: str | None = None) -> Iterator[None]:
    """Name `subject` in any error from inside, and give it `hint` if it has none."""
    try:
        yield
    except DlatoolError as error:
        if not error.message.startswith(f"{subject}: "):
            error.message = f"{subject}: {error.message}"
        error.hint = error.hint or hint
        raise


def explain(raised: BaseException) -> DlatoolError:
    """Any exception as one of ours. A bug's traceback is printed, to go in its report."""
    if isinstance(raised, DlatoolError):
        return raised
    if isinstance(raised, KeyboardInterrupt):
        interruption = DlatoolError("interrupted")
        interruption.kind = "interrupted"
        interruption.exit_code = 143 if isinstance(raised, Terminated) else 130
        return interruption
    if isinstance(raised, MemoryError):
        return UnavailableError("out of memory", "Free some, or give it fewer samples at once.")
    import traceback

    traceback.print_exception(raised)
    return DlatoolError(
        f"unexpected {type(raised).__name__}: {raised}",
        "This is a bug in dlatool. Please report it, with the traceback above.",
    )
