"""Writing arrays: one as .npy, several as .npz, or each into a folder."""

import contextlib
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

import numpy as np
from numpy.lib import format as npy

from dlatool import files
from dlatool.errors import UsageError
from dlatool.messages import quoted
from dlatool.tensors.placement import Array

_LONGEST_STEM = 120


class Destination:
    """Where -o sends the named arrays. Making one checks it, before any work is done."""

    def __init__(self, path: str | None, names: Sequence[str], inputs: Sequence[str]) -> None:
        self.paths: dict[str, str] = {}
        if path is None or path == os.devnull:
            return
        self._path = path
        self._is_folder = path.endswith("/") or os.path.isdir(path)
        self._is_archive = not self._is_folder and path.lower().endswith(".npz")
        if self._is_folder:
            self.paths = paths_in_folder(path, names, inputs)
            return
        if not self._is_archive and not path.lower().endswith(".npy"):
            raise UsageError(
                f"cannot tell what to write to {path}",
                "End it with .npy for one array, .npz for several, or / for a folder.",
            )
        if not self._is_archive and len(names) != 1:
            raise UsageError(
                f"{path} can hold one array, and the outputs are {quoted(names)}",
                "Write to a .npz file or to a folder instead.",
            )
        files.check_output(path, inputs)
        self.paths = dict.fromkeys(names, path)

    def save(self, arrays: Mapping[str, Array]) -> None:
        if not self.paths:
            return
        if self._is_archive:
            with files.writing(self._path) as file, zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_array(member, array)
            return
        if self._is_folder:
            files.make_folder(self._path)
        # No file is renamed into place until all are written.
        with contextlib.ExitStack() as drafts:
            for name, array in arrays.items():
                draft = drafts.enter_context(files.draft_of(self.paths[name]))
                with files.reporting("write", self.paths[name]), open(draft, "wb") as file:
                    _write_array(file, array)


class GrowingArrays:
    """A folder of .npy files that are written a few rows at a time, and appear on success."""

    def __init__(
        self, folder: str, rows: int, inputs: Sequence[str], stack: contextlib.ExitStack
    ) -> None:
        files.check_output_folder(folder)
        self._folder = folder
        self._rows = rows
        self._inputs = inputs
        self._stack = stack
        self._drafts: dict[str, str] = {}

    def append(self, arrays: Mapping[str, Array]) -> None:
        is_first = not self._drafts
        if is_first:
            files.make_folder(self._folder)
            for name, path in paths_in_folder(self._folder, arrays, self._inputs).items():
                self._drafts[name] = self._stack.enter_context(files.draft_of(path))
        for name, array in arrays.items():
            with files.reporting("write to", self._folder), open(self._drafts[name], "ab") as file:
                if is_first:
                    _write_header(file, array, self._rows)
                file.write(np.ascontiguousarray(array).data)


def paths_in_folder(folder: str, names: Iterable[str], inputs: Sequence[str]) -> dict[str, str]:
    """A safe and distinct file for each name, whatever characters it holds."""
    files.check_output_folder(folder)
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
        if os.path.isdir(folder):
            files.check_output(paths[name], inputs)
    return paths


def _write_array(file: IO[bytes], array: Array) -> None:
    _write_header(file, array, len(array))
    file.write(np.ascontiguousarray(array).data.cast("B"))


def _write_header(file: IO[bytes], array: Array, rows: int) -> None:
    shape = (rows, *array.shape[1:])
    npy.write_array_header_1_0(
        file, {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
    )
