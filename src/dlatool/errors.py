"""The failures that dlatool reports, each with its exit code."""

import contextlib
import errno
import os
from collections.abc import Iterator

EXIT_CHECK_FAILED = 1

OS_HINTS = {
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path: a part of it is a file, not a folder.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.EACCES: "Check its permissions and those of its folder.",
    errno.EROFS: "Choose a folder that can be written to.",
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.EFBIG: "Raise the limit on the size of files (ulimit -f).",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
    errno.EAGAIN: "Raise the limit on processes (ulimit -u).",
}


class DlatoolError(Exception):
    """Says what went wrong (`message`), what to do next (`hint`), and the `exit_code`."""

    exit_code = 70
    kind = "bug"
    status: int | None = None  # that a library's call returned

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message


class UsageError(DlatoolError):
    """The command line, a keyword or the suite file is wrong."""

    exit_code = 2
    kind = "usage"


class FileError(DlatoolError):
    """A file is unreadable, malformed or unwritable, or does not fit the model."""

    exit_code = 3
    kind = "file"


class ValuesError(FileError):
    """A sample's values cannot be used. The device is unharmed, and can go on."""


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
    """A signal asked the process to end. It unwinds as Ctrl-C does, and holds the number."""


def os_failure(attempt: str, error: OSError) -> FileError:
    """Turn an OSError into "cannot ATTEMPT: REASON", with a hint."""
    if str(error.strerror).startswith("No usable temporary directory"):
        return FileError(
            f"cannot {attempt}: no temporary folder can be written to",
            "Check TMPDIR, its free space, and the limit on the size of files (ulimit -f).",
        )
    is_relative = not os.path.isabs(str(error.filename))
    if error.errno == errno.ENOENT and is_relative and working_folder_is_gone():
        return FileError(
            f"cannot {attempt}: the working folder has been deleted",
            "Change to a folder that exists.",
        )
    hint = OS_HINTS.get(error.errno or 0, "Check the path and the disk.")
    return FileError(f"cannot {attempt}: {error.strerror or error}", hint)


def working_folder_is_gone() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False


@contextlib.contextmanager
def reporting(action: str, path: str) -> Iterator[None]:
    """Turn an OSError into "cannot ACTION PATH"."""
    try:
        yield
    except OSError as error:
        raise os_failure(f"{action} {path}", error) from error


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
    """Convert any exception to a DlatoolError. A bug's traceback is printed, for the report."""
    if isinstance(raised, DlatoolError):
        return raised
    if isinstance(raised, KeyboardInterrupt):
        interruption = DlatoolError("interrupted")
        interruption.kind = "interrupted"
        interruption.exit_code = 130
        if isinstance(raised, Terminated):
            interruption.exit_code = 128 + raised.args[0]
        return interruption
    if isinstance(raised, MemoryError) or getattr(raised, "errno", None) == errno.ENOMEM:
        return UnavailableError("out of memory", "Free some memory, or use fewer samples at once.")
    if isinstance(raised, OSError):
        attempt = f"use {raised.filename}" if raised.filename else "continue"
        return os_failure(attempt, raised)
    if isinstance(raised, RuntimeError) and str(raised) == "can't start new thread":
        return FileError("cannot start a thread", OS_HINTS[errno.EAGAIN])
    import traceback

    traceback.print_exception(raised)
    return DlatoolError(
        f"unexpected {type(raised).__name__}: {raised}",
        "This is a bug in dlatool. Please report it, with the traceback above.",
    )
