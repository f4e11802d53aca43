"""Reading .npy and .npz files a few samples at a time. Nothing is ever unpickled."""

import contextlib
import io
import lzma
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO, cast

import numpy as np
from numpy.lib import format as npy

from dlatool import files
from dlatool.errors import FileError
from dlatool.tensors.placement import Array
from dlatool.units import format_bytes, format_shape

MAX_ARRAY_BYTES = 256 << 30
MAX_UNPACKED_BYTES = 64 << 30
MAX_ARRAYS = 4096

_LONGEST_HEADER = 10_000
_FORTRAN_BLOCK_BYTES = 32 << 20
_SAVE_AGAIN = "Save it again with numpy.save or numpy.savez."
# What NumPy's header parser and zipfile raise on damaged bytes.
_DAMAGE = (
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@contextlib.contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise FileError(f"{label} is truncated or damaged: {error}", _SAVE_AGAIN) from error


class StoredArray:
    """An array in an open file. `label` names it in messages."""

    def __init__(self, file: BinaryIO, size: int, label: str) -> None:
        self.label = label
        self._file = file
        with _reading(label):
            self.shape, self.is_fortran, self.dtype = _read_header(file)
            self._start = file.tell()
        self._check(size)
        self._block: tuple[int, Array] | None = None

    def read(self, start: int, stop: int) -> Array:
        """A range of the first axis."""
        with _reading(self.label):
            if self.is_fortran:
                return self._read_fortran(start, stop)
            row_elements = math.prod(self.shape[1:])
            data = self._read_at(start * row_elements, (stop - start) * row_elements)
            return data.reshape(stop - start, *self.shape[1:])

    def read_all(self) -> Array:
        with _reading(self.label):
            data = self._read_at(0, math.prod(self.shape))
        return data.reshape(self.shape, order="F" if self.is_fortran else "C")

    def _check(self, size: int) -> None:
        if self.dtype.hasobject:
            raise FileError(
                f"{self.label} holds pickled Python objects, which are never loaded",
                "Save an array of numbers instead.",
            )
        if self.dtype.kind not in "fiub":
            raise FileError(
                f"{self.label} holds {self.dtype.name} values, not real numbers",
                "Save floats or integers instead.",
            )
        if min(self.shape, default=1) < 1:
            raise FileError(
                f"{self.label} is empty: its shape is {format_shape(self.shape)}", _SAVE_AGAIN
            )
        needed, present = math.prod(self.shape) * self.dtype.itemsize, size - self._start
        if needed != present:
            raise FileError(
                f"{self.label} is {'truncated' if present < needed else 'longer than one array'}: "
                f"{format_shape(self.shape)} {self.dtype.name} takes {needed:,} bytes, "
                f"and it has {present:,}",
                _SAVE_AGAIN,
            )

    def _read_at(self, first: int, count: int) -> Array:
        position = self._start + first * self.dtype.itemsize
        # Seeking in an archive, even to the same place, can turn off its checksum.
        if self._file.tell() != position:
            self._file.seek(position)
        data = self._file.read(count * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype, count)

    def _read_fortran(self, start: int, stop: int) -> Array:
        """Here samples are the fastest axis, so gather many of them in each pass."""
        if not self._block or not self._block[0] <= start < stop <= self._block[0] + len(
            self._block[1]
        ):
            samples, features = self.shape[0], math.prod(self.shape[1:])
            affordable = _FORTRAN_BLOCK_BYTES // (features * self.dtype.itemsize)
            count = min(samples - start, max(stop - start, affordable))
            if count == samples:
                self._block = (0, self.read_all())
            else:
                self._block = (start, self._gather(start, count, features))
        first, block = self._block
        return block[start - first : stop - first]

    def _gather(self, start: int, count: int, features: int) -> Array:
        size, descriptor = self.dtype.itemsize, self._file.fileno()
        data = bytearray()
        for feature in range(features):
            position = self._start + (feature * self.shape[0] + start) * size
            data += os.pread(descriptor, count * size, position)
        return np.frombuffer(data, self.dtype).reshape((count, *self.shape[1:]), order="F")


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    major, _ = npy.read_magic(file)
    if major not in (1, 2, 3):
        raise ValueError(f"it has .npy version {major}")
    # Checked here, because NumPy reads a header of any declared length before judging it.
    length_field = file.read(2 if major == 1 else 4)
    length = int.from_bytes(length_field, "little")
    if length > _LONGEST_HEADER:
        raise ValueError("its header is too long")
    header = io.BytesIO(length_field + file.read(length))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(header)


class Archive:
    """An .npz file. Its arrays stay open until `stack` closes."""

    def __init__(self, file: BinaryIO, path: str, stack: contextlib.ExitStack) -> None:
        self._path = path
        self._stack = stack
        with _reading(path):
            self._zip = stack.enter_context(zipfile.ZipFile(file))
        members = [
            member
            for member in self._zip.infolist()
            if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/")
        ]
        self._members = {member.filename.removesuffix(".npy"): member for member in members}
        if not members:
            raise FileError(f"{path} is a zip archive with no arrays in it", _SAVE_AGAIN)
        if len(self._members) < len(members):
            raise FileError(f"{path} holds two arrays of the same name", _SAVE_AGAIN)
        if (
            len(members) > MAX_ARRAYS
            or sum(each.file_size for each in members) > MAX_UNPACKED_BYTES
        ):
            raise FileError(
                f"{path} is past the limit of {MAX_ARRAYS:,} arrays or "
                f"{format_bytes(MAX_UNPACKED_BYTES)} unpacked",
                "Split it, or use .npy files.",
            )

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def open(self, name: str) -> StoredArray:
        member, label = self._members[name], f"{self._path}[{name}]"
        array = StoredArray(self._open_member(member, label), member.file_size, label)
        if not array.is_fortran:
            return array
        # Fortran order is read out of sequence, which a compressed stream cannot do.
        with _reading(label):
            unpacked = files.spooled(self._open_member(member, label), member.file_size)
            return StoredArray(self._stack.enter_context(unpacked), member.file_size, label)

    def _open_member(self, member: zipfile.ZipInfo, label: str) -> BinaryIO:
        with _reading(label):
            return cast(BinaryIO, self._stack.enter_context(self._zip.open(member)))
