"""Reading a file or a pipe, up to a limit."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from dlatool.errors import FileError, reporting

_COPY_BYTES = 1 << 20


@contextlib.contextmanager
def open_input(path: str, limit: int) -> Iterator[tuple[BinaryIO, int]]:
    """Yield a seekable file and its size. A pipe is first copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        with reporting("read", path):
            file: BinaryIO = stack.enter_context(open(path, "rb"))
            mode = os.fstat(file.fileno()).st_mode
            if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
                raise FileError(f"{path} is a device, not a file", "Name a file or a pipe.")
        if not stat.S_ISREG(mode):
            file = stack.enter_context(spooled(file, limit + 1, path))
        size = os.fstat(file.fileno()).st_size
        check_size(path, size, limit)
        yield file, size


def read_head(path: str, size: int) -> bytes:
    """Read a file's first bytes, which tell what kind of file it is."""
    with reporting("read", path), open(path, "rb") as file:
        return file.read(size)


def check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise FileError(
            f"{path} is larger than the limit of {limit >> 20:,} MiB for this kind of file",
            "Check that it is the right file.",
        )


@contextlib.contextmanager
def spooled(source: BinaryIO, max_bytes: int, label: str) -> Iterator[BinaryIO]:
    """Copy up to `max_bytes` bytes of a stream into a file that can be read in any order."""
    with scratch_file() as copy:
        while block := source.read(min(_COPY_BYTES, max_bytes - copy.tell())):
            with reporting("make a temporary copy of", label):
                copy.write(block)
                copy.flush()
        copy.seek(0)
        yield copy


@contextlib.contextmanager
def scratch_file(folder: str | None = None) -> Iterator[BinaryIO]:
    """Open a temporary file that has no name, so nothing is left however the process ends."""
    import tempfile

    with reporting("make", "a temporary file"):
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    try:
        yield file
    finally:
        # Closing would try again to write what has just failed, and hide that error.
        with contextlib.suppress(OSError):
            file.close()


def model_file(path: str) -> str:
    """Return the file that a model's path means: for a folder, the pipeline.yaml in it."""
    return os.path.join(path, "pipeline.yaml") if os.path.isdir(path) else path


def require_model_file(path: str) -> str:
    """Do as `model_file` does, but refuse a folder that has no pipeline.yaml."""
    file = model_file(path)
    if file != path and not os.path.lexists(file):
        raise FileError(
            f"{path} is a folder with no pipeline.yaml, so it is not a model",
            "Name a model's file, or a folder that `dlatool build` wrote.",
        )
    return file


def read_bytes(path: str, limit: int) -> bytes:
    """Read a whole file or pipe, and refuse one of more than `limit` bytes."""
    with open_input(path, limit) as (file, _), reporting("read", path):
        return file.read()
