"""Advisory locks that keep jobs on one board from spoiling each other's timing."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from dlatool import messages


class DeviceLock:
    """Held inside each `with` block. A benchmark has its device to itself, and runs share it."""

    def __init__(self, name: str, exclusive: bool) -> None:
        # Not TMPDIR, which CI runners set for each job.
        folder = os.environ.get("DLATOOL_LOCK_DIR") or "/tmp"
        self._name, self._path = name, os.path.join(folder, f"dlatool-{name}.lock")
        self._mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        self._descriptor: int | None = None
        try:
            self._descriptor = _open_for_everyone(self._path)
        except OSError as error:
            messages.warn(
                f"cannot lock {self._path} ({error.strerror}), so other jobs may disturb this one"
            )

    def __enter__(self) -> None:
        if self._descriptor is None:
            return
        try:
            fcntl.flock(self._descriptor, self._mode | fcntl.LOCK_NB)
        except BlockingIOError:
            messages.note(f"waiting for another dlatool to finish with {self._name} ({self._path})")
            fcntl.flock(self._descriptor, self._mode)

    def __exit__(self, *_exception: object) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


@contextlib.contextmanager
def device_lock(name: str | None, exclusive: bool) -> Iterator[None]:
    """Work with no name, as on the processor, takes no lock."""
    if name is None:
        yield
        return
    with contextlib.closing(DeviceLock(name, exclusive)) as lock, lock:
        yield


def _open_for_everyone(path: str) -> int:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        # In /tmp, Linux refuses O_CREAT on another user's file.
        return os.open(path, flags)
    os.fchmod(descriptor, 0o444)
    return descriptor
