"""Taking samples from Python: an array in memory, or the path of a file."""

import contextlib
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dlatool.api.calls import StrPath, path_of
from dlatool.data.array_files import MemoryArray
from dlatool.data.matching import match_sources
from dlatool.data.sources import DataSource
from dlatool.errors import FileError
from dlatool.tensors.names import NamedFile
from dlatool.tensors.placement import Array

Samples = ArrayLike | StrPath


def source_of(
    samples: Samples,
    name: str,
    label: str,
    stack: contextlib.ExitStack,
    flag: str = "--expect",
    names: Sequence[str] = (),
) -> DataSource:
    """Open the samples for the tensor `name`, which is one of `names`.

    Messages call an array `label`, and a file `flag`. A file stays open until `stack` closes.
    """
    if not isinstance(samples, str | os.PathLike):
        return MemoryArray(array_of(samples, label), label)
    path = path_of(samples)
    named = NamedFile("", ((name, path),)) if len(names) > 1 else NamedFile(path, ())
    sources = match_sources([named], names or [name], flag, stack).sources
    if name not in sources:
        raise FileError(
            f"{path} has no array named '{name}'", "Name each array in the file after its tensor."
        )
    return sources[name]


def array_of(values: ArrayLike, label: str) -> Array:
    """Convert values to an array of numbers, or refuse them."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise FileError(f"{label} is not an array: {error}", "Give a NumPy array.") from error
    if array.dtype.kind in "OUS":
        what = "None" if values is None else f"a {type(values).__name__}"
        raise FileError(
            f"{label} is {what}, not numbers",
            "Give an array or one path. For several, use `map`.",
        )
    return array
