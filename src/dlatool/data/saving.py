"""Writing arrays: one as .npy, several as .npz, or each into a folder."""

import contextlib
import math
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from dlatool.errors import FileError, UsageError, reporting
from dlatool.files import streams
from dlatool.files.io_paths import IoPaths
from dlatool.files.reading import scratch_file
from dlatool.files.writing import make_folder, writing
from dlatool.messages import quoted
from dlatool.tensors.placement import Array
from dlatool.units import format_bytes

Shaped = tuple[tuple[int, ...], str]  # an array's shape and type

_LONGEST_STEM = 120


class Destination:
    """Where a flag such as -o sends the named arrays. `names` is None while they are not known."""

    def __init__(self, path: str | None, names: Sequence[str] | None) -> None:
        self.paths: dict[str, str] = {}
        self.io_paths, self._is_archive = IoPaths(), False
        if path is None or path == os.devnull:
            return
        self._path = path
        is_folder = path.endswith("/") or os.path.isdir(path)
        self._is_archive = not is_folder and path.lower().endswith(".npz")
        if is_folder:
            self.paths = paths_in_folder(path, names or ())
            self.io_paths = folder_io_paths(path, names or ())
            return
        if not self._is_archive and not path.lower().endswith(".npy"):
            raise UsageError(
                f"cannot tell what to write to {path}",
                "End it with .npy for one array or .npz for several. For a folder, make it first "
                "or end it with /.",
            )
        if not self._is_archive and names is not None and len(names) != 1:
            raise UsageError(
                f"{path} can hold one array, and there are {quoted(names)}",
                "Write to a .npz file or to a folder instead.",
            )
        self.paths = dict.fromkeys(names or (), path)
        self.io_paths = IoPaths(writes=[path])

    def open(
        self, shapes: Mapping[str, Shaped], temporary_files: contextlib.ExitStack
    ) -> "ArrayWriter":
        """The files appear once the writer has finished and `temporary_files` closes cleanly."""
        if self.paths:
            _make_folders(self.io_paths.folders, temporary_files)
            _check_room(
                self._path,
                sum(
                    math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes.values()
                ),
            )
        return ArrayWriter(self.paths, shapes, self._is_archive, temporary_files)


class ArrayWriter:
    """Takes each array a few rows at a time, so that none has to fit in memory."""

    def __init__(
        self,
        paths: Mapping[str, str],
        shapes: Mapping[str, Shaped],
        is_archive: bool,
        temporary_files: contextlib.ExitStack,
    ) -> None:
        self._paths, self._is_archive = paths, is_archive
        self._files: dict[str, BinaryIO] = {}
        for name, path in paths.items():
            # An archive takes one array after another, and a pipe could not take back a part.
            if streams.is_stream(path):
                self._files[name] = temporary_files.enter_context(scratch_file())
            elif is_archive:
                self._files[name] = temporary_files.enter_context(
                    scratch_file(os.path.dirname(os.path.realpath(path)))
                )
            else:
                self._files[name] = temporary_files.enter_context(writing(path))
            _write_header(self._files[name], *shapes[name])

    def append(self, arrays: Mapping[str, Array]) -> None:
        for name, file in self._files.items():
            with reporting("write", self._paths[name]):
                file.write(np.ascontiguousarray(arrays[name]).data.cast("B"))

    def finish(self) -> None:
        for name, file in self._files.items():
            with reporting("write", self._paths[name]):
                file.flush()
        if self._is_archive and self._files:
            (path,) = set(self._paths.values())
            with writing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
                for name, spool in self._files.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _pour(spool, member)
            return
        for name, path in self._paths.items():
            if streams.is_stream(path):
                with writing(path) as stream:
                    _pour(self._files[name], stream)


def _pour(spool: BinaryIO, target: IO[bytes]) -> None:
    spool.seek(0)
    shutil.copyfileobj(spool, target)
    spool.truncate(0)


def _make_folders(folders: Sequence[str], temporary_files: contextlib.ExitStack) -> None:
    for folder in folders:
        if not os.path.isdir(folder):
            make_folder(folder)
            temporary_files.callback(_remove_if_empty, folder)


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _check_room(path: str, needed: int) -> None:
    """Better now than after an hour's run."""
    if streams.is_stream(path):
        return
    with reporting("write", path):
        free = shutil.disk_usage(
            path if os.path.isdir(path) else os.path.dirname(os.path.realpath(path))
        ).free
    if needed > free:
        raise FileError(
            f"cannot write {path}: it would take {format_bytes(needed)}, "
            f"and {format_bytes(free)} are free",
            "Write to another disk, or lower --limit. Checks need nothing saved.",
        )


class GrowingArrays:
    """A folder of .npy files that are written a few rows at a time, and appear on `save`.

    Until then they lie end to end in one file, since a network can have more layers than a
    process may have open files.
    """

    def __init__(self, folder: str, rows: Mapping[str, int], stack: contextlib.ExitStack) -> None:
        """Rows beyond an array's count are dropped."""
        self._folder, self._rows_left, self._stack = folder, dict(rows), stack
        self._starts: dict[str, int] = {}
        self._ends: dict[str, int] = {}

    def append(self, arrays: Mapping[str, Array]) -> None:
        with reporting("write to", self._folder):
            if not self._starts:
                self._lay_out(arrays)
            for name, array in arrays.items():
                self._spool.seek(self._ends[name])
                rows = np.ascontiguousarray(array[: self._rows_left[name]])
                self._ends[name] += self._spool.write(rows.data)
                self._rows_left[name] -= len(rows)
            self._spool.flush()

    def save(self) -> None:
        paths = paths_in_folder(self._folder, self._starts)
        # From the last, so that the spool can give its space back as the files take theirs.
        for name, start in reversed(self._starts.items()):
            with writing(paths[name]) as file:
                self._spool.seek(start)
                shutil.copyfileobj(self._spool, file)
                self._spool.truncate(start)

    def _lay_out(self, arrays: Mapping[str, Array]) -> None:
        make_folder(self._folder)
        self._spool: BinaryIO = self._stack.enter_context(scratch_file(self._folder))
        for name, array in arrays.items():
            self._starts[name] = self._spool.tell()
            _write_header(self._spool, (self._rows_left[name], *array.shape[1:]), array.dtype.name)
            self._ends[name] = self._spool.tell()
            self._spool.seek(self._rows_left[name] * array[0].nbytes, os.SEEK_CUR)


def folder_io_paths(folder: str | None, names: Iterable[str]) -> IoPaths:
    if folder is None:
        return IoPaths()
    return IoPaths(writes=list(paths_in_folder(folder, names).values()), folders=[folder])


def paths_in_folder(folder: str, names: Iterable[str]) -> dict[str, str]:
    """A safe and distinct file for each name, whatever characters it holds."""
    paths = {}
    taken = set()
    for name in names:
        stem = base = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._-")[:_LONGEST_STEM]
        copies = 1
        while not stem or stem.lower() in taken:
            copies += 1
            stem = f"{base or 'output'}-{copies}"
        taken.add(stem.lower())
        paths[name] = os.path.join(folder, f"{stem}.npy")
    return paths


def _write_header(file: IO[bytes], shape: tuple[int, ...], dtype: str) -> None:
    npy.write_array_header_1_0(
        file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    )
