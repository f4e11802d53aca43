"""Writing a file whole or not at all, and a stream as a stream."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from dlatool.errors import OS_HINTS, FileError, about, reporting
from dlatool.files import streams
from dlatool.files.reading import scratch_file

TEMPORARY_PREFIX = ".dlatool-"
_OWN_DESCRIPTORS = "/proc/self/fd"
_ANY_WRITE_BIT = 0o222
_MAX_NAME_BYTES = 255


def check_writable(path: str) -> None:
    """Refuse, before any work is done, a file that cannot be written."""
    if os.path.isdir(path) or path.endswith("/"):
        raise FileError(f"cannot write {path}: it is a folder", OS_HINTS[errno.EISDIR])
    with reporting("write", path):
        if (descriptor := streams.own_descriptor(path)) is not None:
            os.fstat(descriptor)
        if streams.is_stream(path):
            return
        _check_folder(os.path.dirname(os.path.realpath(path)), path)
        with contextlib.suppress(FileNotFoundError):
            # A rename checks only the folder's permissions, and root passes every check.
            if not (os.stat(path).st_mode & _ANY_WRITE_BIT and os.access(path, os.W_OK)):
                raise FileError(
                    f"cannot write {path}: it is read-only", "Remove it, or make it writable."
                )


def check_writable_folder(path: str) -> None:
    """Refuse a folder that can be neither written to nor created."""
    with reporting("write", path):
        existing = os.path.abspath(path)
        if max(len(os.fsencode(part)) for part in existing.split("/")) > _MAX_NAME_BYTES:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    _check_folder(existing, path)
    # Folders such as /proc look writable and are not, so try writing.
    with about(path), scratch_file(existing):
        pass


def make_folder(path: str) -> None:
    with reporting("create the folder", path):
        os.makedirs(path, exist_ok=True)


def write_bytes(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextlib.contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """Open `path` for writing. An existing file is replaced only if the block succeeds."""
    with reporting("write", path):
        if (descriptor := streams.own_descriptor(path)) is not None:
            # Opened again by name, it would lose its place among what else is written to it.
            # A reader such as `head` may stop early, which does not change the job's outcome.
            with contextlib.suppress(BrokenPipeError), _as_stream(os.dup(descriptor)) as stream:
                yield stream
        elif streams.is_stream(path):
            with _as_stream(path) as stream:
                yield stream
        else:
            with _temporary_file_for(os.path.realpath(path)) as temporary:
                yield temporary


class _Unseekable(io.FileIO):
    def seekable(self) -> bool:
        """zipfile would go back to fill in sizes, which an appending descriptor ignores."""
        return False


def _as_stream(target: int | str) -> BinaryIO:
    return io.BufferedWriter(_Unseekable(target, "ab"))


@contextlib.contextmanager
def _temporary_file_for(target: str) -> Iterator[BinaryIO]:
    folder = os.path.dirname(target)
    name = os.path.join(folder, f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}.tmp")
    nameless = _open_nameless(folder)
    try:
        with open(name if nameless is None else nameless, "wb") as temporary:
            _copy_permissions(temporary.fileno(), target)
            yield temporary
            temporary.flush()
            if nameless is not None:
                # Only with a src_dir_fd does Python follow the link.
                os.link(f"{_OWN_DESCRIPTORS}/{nameless}", name, src_dir_fd=nameless)
        os.replace(name, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(name)


def _open_nameless(folder: str) -> int | None:
    """Open a file that vanishes if the process is killed. None on NFS, FAT and the like."""
    if os.path.isdir(_OWN_DESCRIPTORS):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _copy_permissions(temporary: int, target: str) -> None:
    with contextlib.suppress(OSError):
        replaced = os.stat(target)
        os.fchmod(temporary, stat.S_IMODE(replaced.st_mode))
        os.fchown(temporary, replaced.st_uid if os.geteuid() == 0 else -1, replaced.st_gid)


def _check_folder(folder: str, path: str) -> None:
    if not os.path.isdir(folder):
        raise FileError(
            f"cannot write {path}: there is no folder {folder}", "Create it, or check the path."
        )
    if not os.access(folder, os.W_OK | os.X_OK):
        raise FileError(f"cannot write {path}: {folder} is read-only", OS_HINTS[errno.EROFS])
