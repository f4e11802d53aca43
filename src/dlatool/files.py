"""Reading files within limits, and writing them whole or not at all."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from dlatool.errors import FileError, UsageError

DRAFT_PREFIX = ".dlatool-"

_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_COPY_BYTES = 1 << 20
_HINTS = {
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path: a part of it is a file, not a folder.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.EACCES: "Check its permissions and those of its folder.",
    errno.EROFS: "Choose a folder that can be written to.",
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
}

# Drafts are listed so that an exit which cannot unwind can still remove them.
_drafts: set[str] = set()


@contextlib.contextmanager
def reporting(action: str, path: str) -> Iterator[None]:
    """Turn an OSError into "cannot ACTION PATH"."""
    try:
        yield
    except OSError as error:
        hint = _HINTS.get(error.errno or 0, "Check the path and the disk.")
        raise FileError(f"cannot {action} {path}: {error.strerror or error}", hint) from error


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
                file = stack.enter_context(spooled(file, limit + 1))
            size = os.fstat(file.fileno()).st_size
        check_size(path, size, limit)
        yield file, size


def check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise FileError(
            f"{path} is larger than the limit of {limit >> 20:,} MiB for this kind of file",
            "Check that it is the right file.",
        )


@contextlib.contextmanager
def spooled(source: BinaryIO, most: int) -> Iterator[BinaryIO]:
    """Copy up to `most` bytes of a stream into a file that can be read in any order."""
    import tempfile

    with tempfile.TemporaryFile() as copy:
        while block := source.read(min(_COPY_BYTES, most - copy.tell())):
            copy.write(block)
        copy.seek(0)
        yield copy


def read_bytes(path: str, limit: int) -> bytes:
    with open_input(path, limit) as (file, _), reporting("read", path):
        return file.read()


def read_text(path: str, limit: int) -> str:
    return decode_text(read_bytes(path, limit))


def decode_text(data: bytes) -> str:
    """Decode text as editors save it: UTF-8, UTF-16 or Latin-1, with any line ending."""
    if data[:2] in _UTF16_MARKS:
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8").removeprefix("\ufeff")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def as_utf8(data: bytes) -> bytes:
    """Without a byte-order mark. Bytes that have none are left as they are."""
    return (
        decode_text(data).encode()
        if data[:2] in _UTF16_MARKS
        else data.removeprefix(b"\xef\xbb\xbf")
    )


def check_output(path: str, inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, a path that is an input or cannot be written."""
    check_apart([path], inputs)
    if os.path.isdir(path) or path.endswith("/"):
        raise FileError(f"cannot write {path}: it is a folder", _HINTS[errno.EISDIR])
    if not _is_special(path):
        _check_folder(os.path.dirname(os.path.realpath(path)), path)


def check_apart(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse outputs that are inputs. A folder is written as arrays, and read as images."""
    existing = {
        _identity(path): path
        for path in _with_contents(outputs, arrays=True)
        if os.path.isfile(path)
    }
    for source in _with_contents(inputs, arrays=False) if existing else ():
        if os.path.isfile(source) and (output := existing.get(_identity(source))):
            raise UsageError(
                f"the output {output} would overwrite the input {source}",
                "Choose another name for the output.",
            )


def _with_contents(paths: Iterable[str], arrays: bool) -> Iterator[str]:
    for path in dict.fromkeys(paths):
        yield path
        with contextlib.suppress(OSError):
            names = (name for name in os.listdir(path) if name.endswith((".npy", ".npz")) == arrays)
            yield from (os.path.join(path, name) for name in names)


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def check_output_folder(path: str) -> None:
    """Refuse a folder that can be neither used nor made."""
    existing = os.path.abspath(path)
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    _check_folder(existing, path)


def _check_folder(folder: str, path: str) -> None:
    if not os.path.isdir(folder):
        raise FileError(
            f"cannot write {path}: there is no folder {folder}", "Create it, or check the path."
        )
    if not os.access(folder, os.W_OK | os.X_OK):
        raise FileError(f"cannot write {path}: {folder} is read-only", _HINTS[errno.EROFS])


def make_folder(path: str) -> None:
    with reporting("create the folder", path):
        os.makedirs(path, exist_ok=True)


@contextlib.contextmanager
def draft_of(path: str) -> Iterator[str]:
    """Yield a name to write to. It replaces `path` only if the block succeeds."""
    if _is_special(path):
        # Renaming over /dev/null or a named pipe would destroy it.
        yield path
        return
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f"{DRAFT_PREFIX}{os.urandom(8).hex()}.tmp")
    _drafts.add(draft)
    try:
        yield draft
        with reporting("write", path):
            os.replace(draft, target)
    finally:
        _discard(draft)


@contextlib.contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    with draft_of(path) as draft, reporting("write", path), open(draft, "wb") as file:
        yield file


def write_bytes(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def discard_drafts() -> None:
    for draft in list(_drafts):
        _discard(draft)


def _discard(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)
    _drafts.discard(draft)


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
