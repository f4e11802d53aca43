"""Writing arrays: one as .npy, several as .npz, or each into a folder."""

import contextlib
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from dlatool.errors import UsageError, reporting
from dlatool.files.footprint import Footprint
from dlatool.files.reading import scratch_file
from dlatool.files.writing import make_folder, writing
from dlatool.messages import quoted
from dlatool.tensors.placement import Array

_LONGEST_STEM = 120


class Destination:
    """Where -o sends the named arrays. `names` is None while they are not known."""

    def __init__(self, path: str | None, names: Sequence[str] | None) -> None:
        self.paths: dict[str, str] = {}
        self.footprint = Footprint()
        if path is None or path == os.devnull:
            return
        self._path = path
        is_folder = path.endswith("/") or os.path.isdir(path)
        self._is_archive = not is_folder and path.lower().endswith(".npz")
        if is_folder:
            self.paths = _paths_in_folder(path, names or ())
            self.footprint = folder_footprint(path, names or ())
            return
        if not self._is_archive and not path.lower().endswith(".npy"):
            raise UsageError(
                f"cannot tell what to write to {path}",
                "End it with .npy for one array or .npz for several. For a folder, make it first "
                "or end it with /.",
            )
        if not self._is_archive and names is not None and len(names) != 1:
            raise UsageError(
                f"{path} can hold one array, and the outputs are {quoted(names)}",
                "Write to a .npz file or to a folder instead.",
            )
        self.paths = dict.fromkeys(names or (), path)
        self.footprint = Footprint(writes=[path])

    def save(self, arrays: Mapping[str, Array]) -> None:
        if not self.paths:
            return
        if self._is_archive:
            with writing(self._path) as file, zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_array(member, array)
            return
        for folder in self.footprint.folders:
            make_folder(folder)
        # No file is renamed into place until all are written.
        with contextlib.ExitStack() as drafts:
            for name, array in arrays.items():
                draft = drafts.enter_context(writing(self.paths[name]))
                _write_array(draft, array)
                draft.flush()


class GrowingArrays:
    """A folder of .npy files that are written a few rows at a time, and appear on `save`.

    Until then they lie end to end in one file, since a network can have more layers than a
    process may have open files.
    """

    def __init__(self, folder: str, rows: int, stack: contextlib.ExitStack) -> None:
        self._folder, self._rows, self._stack = folder, rows, stack
        self._starts: dict[str, int] = {}
        self._ends: dict[str, int] = {}

    def append(self, arrays: Mapping[str, Array]) -> None:
        with reporting("write to", self._folder):
            if not self._starts:
                self._lay_out(arrays)
            for name, array in arrays.items():
                self._spool.seek(self._ends[name])
                self._ends[name] += self._spool.write(np.ascontiguousarray(array).data)
            self._spool.flush()

    def save(self) -> None:
        paths = _paths_in_folder(self._folder, self._starts)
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
            _write_header(self._spool, array, self._rows)
            self._ends[name] = self._spool.tell()
            self._spool.seek(self._rows * array[0].nbytes, os.SEEK_CUR)


def folder_footprint(folder: str | None, names: Iterable[str]) -> Footprint:
    if folder is None:
        return Footprint()
    return Footprint(writes=list(_paths_in_folder(folder, names).values()), folders=[folder])


def _paths_in_folder(folder: str, names: Iterable[str]) -> dict[str, str]:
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


def _write_array(file: IO[bytes], array: Array) -> None:
    _write_header(file, array, len(array))
    file.write(np.ascontiguousarray(array).data.cast("B"))


def _write_header(file: IO[bytes], array: Array, rows: int) -> None:
    shape = (rows, *array.shape[1:])
    npy.write_array_header_1_0(
        file, {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
    )
