"""Advisory locks that keep jobs on one board from spoiling each other's timing."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from dlatool import messages


@contextlib.contextmanager
def device_lock(name: str, exclusive: bool) -> Iterator[None]:
    """A benchmark has its device to itself. Runs share it with each other."""
    # Not TMPDIR, which CI runners set for each job.
    folder = os.environ.get("DLATOOL_LOCK_DIR") or "/tmp"
    path = os.path.join(folder, f"dlatool-{name}.lock")
    try:
        descriptor = _open_for_everyone(path)
    except OSError as error:
        messages.warn(f"cannot lock {path} ({error.strerror}), so other jobs may disturb this one")
        yield
        return
    try:
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            messages.note(f"waiting for another dlatool to finish with {name} ({path})")
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _open_for_everyone(path: str) -> int:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        # In /tmp, Linux refuses O_CREAT on another user's file.
        return os.open(path, flags)
    os.fchmod(descriptor, 0o444)
    return descriptor
