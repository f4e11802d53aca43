"""Replacing several files of a folder as one step, under the folder's lock.

The new files are first written to a hidden subfolder. Renaming that subfolder commits the change,
and they are then moved into place. If the process dies among those moves, whoever next takes the
lock finishes them. The folder itself stays, since it may be someone's working folder or a mount.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Collection, Iterator, Mapping

from dlatool import messages
from dlatool.errors import reporting
from dlatool.files.writing import TEMPORARY_PREFIX
from dlatool.process import interrupts
from dlatool.service.folder.record import FILES, PIPELINE

_STAGING = f"{TEMPORARY_PREFIX}staging"
_PENDING = f"{TEMPORARY_PREFIX}pending"
# An empty file with this suffix asks that the file of its name be removed.
_TO_REMOVE = ".remove"


@contextlib.contextmanager
def locked(folder: str, exclusive: bool) -> Iterator[None]:
    """Hold a folder's lock, under which it has one whole build. Readers share the lock."""
    with reporting("open", folder):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _take_lock(descriptor, folder, exclusive)
        if _has_pending_build(folder):
            _take_lock(descriptor, folder, exclusive=True)
        # Another reader may have finished it meanwhile.
        if _has_pending_build(folder):
            _move_into_place(folder)
        yield
    finally:
        os.close(descriptor)


def finish_pending_build(path: str) -> None:
    """Finish a build that was killed. If that was its first, a folder may lack its pipeline."""
    if _has_pending_build(path):
        with locked(path, exclusive=False):
            pass


def replace_files(folder: str, files: Mapping[str, bytes], stale: Collection[str]) -> None:
    """Write the files and remove the stale ones, all or none. The caller holds the lock."""
    staging = os.path.join(folder, _STAGING)
    shutil.rmtree(staging, ignore_errors=True)
    markers = {name + _TO_REMOVE: b"" for name in stale}
    try:
        with reporting("write to", folder):
            os.mkdir(staging)
            for name, data in (markers | dict(files)).items():
                _write_durably(os.path.join(staging, name), data, os.path.join(folder, name))
            with interrupts.held():
                os.rename(staging, os.path.join(folder, _PENDING))
                _move_into_place(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _has_pending_build(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, _PENDING))


def _take_lock(descriptor: int, folder: str, exclusive: bool) -> None:
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    with reporting("lock", folder):
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            messages.note(f"waiting for another dlatool to finish with {folder}")
            fcntl.flock(descriptor, mode)


def _write_durably(path: str, data: bytes, replaced: str) -> None:
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(replaced, path)


def _move_into_place(folder: str) -> None:
    pending = os.path.join(folder, _PENDING)
    with reporting("finish the build in", folder):
        present = set(os.listdir(pending))
        # The pipeline file goes last, since its record describes the others.
        for name in sorted(FILES, key=lambda name: name == PIPELINE):
            if name in present:
                os.replace(os.path.join(pending, name), os.path.join(folder, name))
            elif name + _TO_REMOVE in present:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(folder, name))
        shutil.rmtree(pending)
