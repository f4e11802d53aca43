"""Reading each sample's class from a file of labels."""

import io
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from dlatool import messages
from dlatool.data.array_files import StoredArray
from dlatool.errors import FileError, about
from dlatool.files.reading import read_bytes
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text
from dlatool.formats import detect
from dlatool.messages import counted
from dlatool.tensors.placement import Array

_MAX_FILE_BYTES = 256 << 20
_FORMS = "Give a class number on each line, FILE NUMBER on each line, or a .npy of integers."


def read_labels(path: str, shape: Sequence[int], image_paths: Sequence[str]) -> Array:
    """A class for each sample of an output of that shape."""
    data = read_bytes(path, _MAX_FILE_BYTES)
    samples, classes = shape[0], int(np.prod(shape[1:]))
    with about(path, _FORMS):
        kind = detect.identify(data)
        if kind == detect.NPY:
            labels = _from_array(StoredArray(io.BytesIO(data), len(data), "it").read_all())
        elif kind in (detect.TEXT, detect.UNKNOWN):
            labels = _from_text(decode_text(data), image_paths)
        else:
            raise FileError(f"it is {kind.description}", kind.hint)
        if len(labels) != samples:
            raise FileError(
                f"it has {counted(len(labels), 'label')} for {counted(samples, 'sample')}",
                "Give one for each.",
            )
        if labels.min() < 0 or labels.max() >= classes:
            raise FileError(
                f"its labels run from {labels.min()} to {labels.max()}, and the output has "
                f"{classes:,} classes",
                "Classes count from 0.",
            )
    return labels


def _from_array(array: Array) -> Array:
    if (
        array.size != max(array.shape, default=1)
        or not (np.isfinite(array) & (array == np.round(array))).all()
    ):
        raise FileError("it is not a list of class numbers; for one-hot labels, save their argmax")
    return array.ravel().clip(-1e9, 1e9).astype(np.int64)


def _from_text(text: str, image_paths: Sequence[str]) -> Array:
    by_file: dict[str, list[tuple[list[str], int]]] = {}
    labels: list[int] = []
    for number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.strip(" \t,;\u00a0")
        if not line or line.startswith("#"):
            continue
        last = max(line.rfind(separator) for separator in " \t,;") + 1
        name, label = line[:last].strip(" \t,;\"'"), _whole_number(line[last:].strip("\"'"))
        if label is None and not labels and name and not re.search(r"\d", line):
            continue  # a table's heading
        parts = re.split(r"[/\\]", name)[::-1]
        # With a number in both columns, either could be the class.
        if label is None or re.fullmatch(r"[\d\s,;.]+", name):
            raise FileError(f"line {number} is not a class number: {line[:60]}")
        by_file.setdefault(parts[0], []).append((parts, label))
        labels.append(label)
    if image_paths and by_file.keys() - {""}:
        if len(labels) > len(image_paths):
            messages.note(
                f"there are {len(labels):,} labels for {counted(len(image_paths), 'image')}"
            )
        labels = [_label_of(path, by_file) for path in image_paths]
    return np.array(labels, np.int64)


def _whole_number(text: str) -> int | None:
    """Also as numpy.savetxt writes it by default, in floating point."""
    if not re.fullmatch(r"\d{1,9}(\.\d{0,20}(e\+0\d)?)?", text):
        return None
    return int(float(text)) if float(text).is_integer() else None


def _label_of(path: str, by_file: Mapping[str, list[tuple[list[str], int]]]) -> int:
    """Of the lines with an image's file name, those that share most of its folders decide."""
    parts = os.path.abspath(path).split("/")[::-1]
    shared = [(_common_length(parts, named), label) for named, label in by_file.get(parts[0], [])]
    best = {label for length, label in shared if length == max(shared)[0]}
    if len(best) != 1:
        has_unreadable_names = not best and any(UNREADABLE in name for name in by_file)
        raise FileError(
            f"it has {'several labels' if best else 'no label'} for {parts[0]}",
            SAVE_AS_UTF8 if has_unreadable_names else "Give one line for each image.",
        )
    return best.pop()


def _common_length(one: list[str], other: list[str]) -> int:
    differences = (
        at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]
    )
    return next(differences, min(len(one), len(other)))
