"""An output and its live reference, kept on disk until the run ends.

The default tolerance is a share of the whole reference's peak, so no sample can be judged sooner.
The verdict is then just what a saved reference would give.
"""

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


class Recording:
    def __init__(self, shape: tuple[int, ...], stack: contextlib.ExitStack) -> None:
        self._shape, self._file = shape, stack.enter_context(scratch_file())

    def add(self, values: Array) -> None:
        self._dtype = values.dtype
        with reporting("keep the outputs in", tempfile.gettempdir()):
            self._file.write(np.ascontiguousarray(values).data.cast("B"))
            self._file.flush()

    def played(self) -> Reference:
        header = self._shape, False, self._dtype
        return Reference(
            self._shape, StoredArray(self._file, self._file.tell(), "the outputs", header).read
        )


def check_room_for(shapes: Iterable[tuple[int, ...]]) -> None:
    """For two recordings of each, in float32."""
    needed = sum(2 * 4 * math.prod(shape) for shape in shapes)
    folder = tempfile.gettempdir()
    if needed > (free := shutil.disk_usage(folder).free):
        raise FileError(
            f"both models' outputs would take {format_bytes(needed)} in {folder}, and "
            f"{format_bytes(free)} are free",
            "Set TMPDIR to a larger disk, or lower --limit.",
        )
