"""Replacing several files of a folder as one step, under the folder's lock.

The new files are first written to a hidden subfolder. Renaming that decides the change, and they
are then moved into place. If the process dies among those moves, whoever next takes the lock
finishes them. The folder itself stays, since it may be someone's working folder or a mount.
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

_UNDECIDED, _DECIDED = f"{TEMPORARY_PREFIX}staging", f"{TEMPORARY_PREFIX}pending"
_TO_REMOVE = ".remove"


@contextlib.contextmanager
def locked(folder: str, exclusive: bool) -> Iterator[None]:
    """Readers share it. Inside, the folder holds one whole build."""
    with reporting("open", folder):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _take(descriptor, folder, exclusive)
        if os.path.isdir(os.path.join(folder, _DECIDED)):
            _take(descriptor, folder, exclusive=True)
        # Another reader may have finished it meanwhile.
        if os.path.isdir(os.path.join(folder, _DECIDED)):
            _move_into_place(folder)
        yield
    finally:
        os.close(descriptor)


def finish_pending_build(path: str) -> None:
    """For a folder whose first build was killed, and which may so lack its pipeline file."""
    if os.path.isdir(os.path.join(path, _DECIDED)):
        with locked(path, exclusive=False):
            pass


def replace_files(folder: str, files: Mapping[str, bytes], stale: Collection[str]) -> None:
    """Write the files and remove the stale ones, all or none. The caller holds the lock."""
    staging = os.path.join(folder, _UNDECIDED)
    shutil.rmtree(staging, ignore_errors=True)
    markers = {name + _TO_REMOVE: b"" for name in stale}
    try:
        with reporting("write to", folder):
            os.mkdir(staging)
            for name, data in (markers | dict(files)).items():
                _write_durably(os.path.join(staging, name), data, os.path.join(folder, name))
            with interrupts.held():
                os.rename(staging, os.path.join(folder, _DECIDED))
                _move_into_place(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _take(descriptor: int, folder: str, exclusive: bool) -> None:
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
    pending = os.path.join(folder, _DECIDED)
    with reporting("finish the build in", folder):
        present = set(os.listdir(pending))
        for name in sorted(FILES, key=lambda name: name == PIPELINE):
            if name in present:
                os.replace(os.path.join(pending, name), os.path.join(folder, name))
            elif name + _TO_REMOVE in present:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(folder, name))
        shutil.rmtree(pending)
