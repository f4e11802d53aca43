"""Advisory locks that keep jobs on one board from spoiling each other's timing."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator

from dlatool import messages


class DeviceLock:
    """Locks devices for each `with` block. A benchmark locks exclusively; other jobs share."""

    def __init__(self, names: Iterable[str], exclusive: bool) -> None:
        # Not TMPDIR, which CI runners set for each job.
        folder = os.environ.get("DLATOOL_LOCK_DIR") or "/tmp"
        self._mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        self._files: list[tuple[str, str, int]] = []
        # Every job takes a GPU before a core, and cores in order, so no two wait for each other.
        for name in sorted(set(names), key=lambda name: (name.startswith("dla"), name)):
            path = os.path.join(folder, f"dlatool-{name}.lock")
            try:
                self._files.append((name, path, _open_for_everyone(path)))
            except OSError as error:
                messages.warn(
                    f"cannot lock {path} ({error.strerror}), so other jobs may affect the timing"
                )

    def __enter__(self) -> None:
        for name, path, descriptor in self._files:
            try:
                fcntl.flock(descriptor, self._mode | fcntl.LOCK_NB)
            except BlockingIOError:
                messages.note(f"waiting for another dlatool to finish with {name} ({path})")
                fcntl.flock(descriptor, self._mode)

    def __exit__(self, *_exception: object) -> None:
        for _, _, descriptor in self._files:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop()[2])


@contextlib.contextmanager
def device_lock(names: Iterable[str], exclusive: bool) -> Iterator[None]:
    """Lock the named devices for a single `with` block."""
    with contextlib.closing(DeviceLock(names, exclusive)) as lock, lock:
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
