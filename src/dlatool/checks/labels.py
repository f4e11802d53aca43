"""Reading each sample's class from a file of labels."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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

# A path's parts from the last, and its class.
_Line = tuple[list[str], int]


class Labels(NamedTuple):
    classes: Array  # of each sample
    missing: Sequence[str] = ()  # images that have a label, and are not in the folder
    skipped: Sequence[str] = ()  # or are there, and were not read

    def doubts(self) -> list[str]:
        total = len(self.classes) + len(self.missing) + len(self.skipped)
        return [
            f"{len(names):,} of the {total:,} labelled samples {what}, and the accuracy leaves "
            f"them out: {messages.quoted(names, 3)}"
            for names, what in ((self.missing, "are missing"), (self.skipped, "were skipped"))
            if names
        ]


def read_labels(path: str, shape: Sequence[int], image_paths: Sequence[str]) -> Labels:
    """A class for each sample of an output of that shape."""
    data = read_bytes(path, _MAX_FILE_BYTES)
    samples, classes = shape[0], int(np.prod(shape[1:]))
    with about(path, _FORMS):
        kind = detect.identify(data)
        if kind == detect.NPY:
            found = Labels(_from_array(StoredArray(io.BytesIO(data), len(data), "it").read_all()))
        elif kind in (detect.TEXT, detect.UNKNOWN):
            found = _from_text(decode_text(data), image_paths)
        else:
            raise FileError(f"it is {kind.description}", kind.hint)
        labels = found.classes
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
    return found


def _from_array(array: Array) -> Array:
    if (
        array.size != max(array.shape, default=1)
        or not (np.isfinite(array) & (array == np.round(array))).all()
    ):
        raise FileError("it is not a list of class numbers; for one-hot labels, save their argmax")
    return array.ravel().clip(-1e9, 1e9).astype(np.int64)


def _from_text(text: str, image_paths: Sequence[str]) -> Labels:
    by_file: dict[str, list[_Line]] = {}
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
    if not image_paths or not by_file.keys() - {""}:
        return Labels(np.array(labels, np.int64))
    matched = [_line_for(path, by_file) for path in image_paths]
    used = {tuple(parts) for parts, _ in matched}
    named = dict.fromkeys(tuple(parts) for lines in by_file.values() for parts, _ in lines)
    unused = ["/".join(parts[::-1]) for parts in named if parts not in used]
    # In the folder, under the name as it is written, or as a file that is not an image.
    folder = os.path.dirname(image_paths[0])
    unread = set(os.listdir(folder)) - set(map(os.path.basename, image_paths))
    is_there = [
        os.path.basename(name) in unread or os.path.lexists(f"{folder}/{name}") for name in unused
    ]
    return Labels(
        np.array([label for _, label in matched], np.int64),
        [name for name, there in zip(unused, is_there, strict=True) if not there],
        [name for name, there in zip(unused, is_there, strict=True) if there],
    )


def _whole_number(text: str) -> int | None:
    """Also as numpy.savetxt writes it by default, in floating point."""
    if not re.fullmatch(r"\d{1,9}(\.\d{0,20}(e\+0\d)?)?", text):
        return None
    return int(float(text)) if float(text).is_integer() else None


def _line_for(path: str, by_file: Mapping[str, list[_Line]]) -> _Line:
    """Of the lines with an image's file name, those that share most of its folders decide."""
    parts = os.path.abspath(path).split("/")[::-1]
    shared = [(_common_length(parts, line[0]), line) for line in by_file.get(parts[0], [])]
    most = max((length for length, _ in shared), default=0)
    lines = [line for length, line in shared if length == most]
    best = {label for _, label in lines}
    if len(best) != 1:
        has_unreadable_names = not best and any(UNREADABLE in name for name in by_file)
        raise FileError(
            f"it has {'several labels' if best else 'no label'} for {parts[0]}",
            SAVE_AS_UTF8 if has_unreadable_names else "Give one line for each image.",
        )
    return lines[0]


def _common_length(one: list[str], other: list[str]) -> int:
    differences = (
        at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]
    )
    return next(differences, min(len(one), len(other)))
