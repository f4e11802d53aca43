"""Keeps an output's values on disk until they can be compared, so that memory stays flat."""

import contextlib
import math
import shutil
import tempfile
from collections.abc import Iterable

import numpy as np

from dlatool.checks.references.reference import Reference
from dlatool.data.array_files import StoredArray
from dlatool.errors import FileError, reporting
from dlatool.files.reading import scratch_file
from dlatool.tensors.placement import Array
from dlatool.units import format_bytes

_FLOAT32_BYTES = 4


class Recording:
    """Collects the batches of one array in a temporary file."""

    def __init__(self, shape: tuple[int, ...], stack: contextlib.ExitStack) -> None:
        self._shape = shape
        self._file = stack.enter_context(scratch_file())
        self._size = 0

    def add(self, values: Array) -> None:
        self._dtype = values.dtype
        self._size += values.nbytes
        with reporting("keep the outputs in", tempfile.gettempdir()):
            self._file.write(np.ascontiguousarray(values).data.cast("B"))
            self._file.flush()

    def play(self) -> Reference:
        """Returns the whole array, once every batch has been added."""
        header = self._shape, False, self._dtype
        array = StoredArray(self._file, self._size, "the outputs", header)
        return Reference(self._shape, array.read)


def check_room_for(shapes: Iterable[tuple[int, ...]]) -> None:
    """Refuses to start if the disk cannot hold two recordings of each shape, in float32."""
    needed = 2 * _FLOAT32_BYTES * sum(map(math.prod, shapes))
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise FileError(
            f"both models' outputs would take {format_bytes(needed)} in {folder}, but only "
            f"{format_bytes(free)} are free",
            "Set TMPDIR to a larger disk, or lower --limit.",
        )
