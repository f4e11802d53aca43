"""Paths that stand for a stream, such as /dev/stdout or a named pipe, and not for a file."""

import contextlib
import os
import re

_MAX_LINKS = 40
_CLOSED = -1

_moved: dict[int, int] = {}


def record_move(descriptor: int, to: int) -> None:
    """Note that a descriptor has moved, so that /dev/stdout keeps its original meaning."""
    _moved[descriptor] = to
    _moved[to] = _CLOSED


def is_stream(path: str) -> bool:
    """Tell whether output must be appended to `path`, instead of replacing it."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or _descriptor_link(path) is not None or _log_descriptor(path) is not None


def own_descriptor(path: str) -> int | None:
    """Return the descriptor of this process that the path names, if any."""
    if link := _descriptor_link(path):
        process, number = link
        if process == os.getpid():
            return _moved.get(number, number)
    return _log_descriptor(path)


def _log_descriptor(path: str) -> int | None:
    """Return stdout or stderr if it appends to this file. Replacing it would lose the log."""
    for descriptor in (_moved.get(1, 1), 2):
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            if status.st_size and os.path.samestat(status, os.stat(path)):
                return descriptor
    return None


def _descriptor_link(path: str) -> tuple[int, int] | None:
    """Return the numbers in the /proc/PROCESS/fd/NUMBER that the path leads through, if any."""
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        resolved = os.path.join(os.path.realpath(folder), name)
        if found := re.fullmatch(r"/proc/(\d+)/fd/(\d{1,9})", resolved):
            return int(found[1]), int(found[2])
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None
