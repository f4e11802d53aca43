"""Each sample's class, from a file of labels or from its folder."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.checks.classes import Classes
from dlatool.checks.label_lines import Line, parse_lines
from dlatool.data.array_files import StoredArray
from dlatool.data.folders import Listing, subfolders_of
from dlatool.errors import FileError, UsageError, about
from dlatool.files.reading import read_bytes
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text
from dlatool.formats import detect
from dlatool.messages import counted
from dlatool.tensors.placement import Array

_MAX_FILE_BYTES = 256 << 20
_FORMS = "Give a class number on each line, FILE NUMBER on each line, or a .npy of integers."


class Labels(NamedTuple):
    classes: Array  # of each sample
    missing: int = 0  # that have a label, and are not among the samples
    doubts: Sequence[str] = ()


def read_labels(
    path: str,
    counts: Sequence[int],
    class_count: int,
    listing: Listing | None,
    names: Classes | None = None,
) -> Labels:
    """`counts` are of the samples that run, and of all that there are."""
    data = read_bytes(path, _MAX_FILE_BYTES)
    with about(path, _FORMS):
        kind = detect.identify(data)
        if kind == detect.NPY:
            found = Labels(_from_array(StoredArray(io.BytesIO(data), len(data), "it").read_all()))
        elif kind in (detect.TEXT, detect.UNKNOWN):
            found = _from_text(decode_text(data), listing, counts[0], names)
        else:
            raise FileError(f"it is {kind.description}", kind.hint)
        labels = found.classes
        if len(labels) not in counts:
            raise FileError(
                f"it has {counted(len(labels), 'label')} for {counted(counts[-1], 'sample')}",
                "Give one for each.",
            )
        if labels.min() < 0 or labels.max() >= class_count:
            is_from_one = labels.min() >= 1 and labels.max() == class_count
            raise FileError(
                f"its labels run from {labels.min()} to {labels.max()}, and the output has "
                f"{class_count:,} classes",
                "Classes count from 0."
                + " These look 1-based: subtract 1 from each." * bool(is_from_one),
            )
    return found._replace(classes=labels[: counts[0]])


def labels_from_folders(
    listing: Listing | None, count: int, class_count: int, names: Classes | None
) -> tuple[Labels, Classes | None]:
    """Also the classes' names, which may be the folders' own."""
    places = (
        [listing.stem_of(path).split("/")[:-1] for path in listing.paths[:count]] if listing else []
    )
    if listing and names and (own := os.path.basename(os.path.abspath(listing.root))) in names:
        places = [folders or [own] for folders in places]
    if listing is None or not all(places):
        raise UsageError(
            "--labels folders needs each sample to be a file in the folder of its class",
            "Give --input the folder that holds those folders, and no image of its own.",
        )
    doubts = []
    if names is None:
        folders = subfolders_of(listing.root)
        names, doubts = (
            Classes([[each] for each in folders]),
            _doubts_about_folders(folders, class_count),
        )
        if len(folders) > class_count:
            raise FileError(
                f"{listing.root} has {len(folders):,} folders, "
                f"and the output {class_count:,} classes",
                "Remove those that are no class, or list the classes with --classes.",
            )
        if len({each[-1] for each in places if each[1:]}) > 1:
            doubts.append(
                f"the outer folders are taken for the classes: {messages.quoted(folders, 3)}; "
                "--classes would choose the inner ones"
            )
    chosen = (next((each for each in folders if each in names), folders[0]) for folders in places)
    with about(listing.root or "."):
        labels = np.array(list(map(names.index_of, chosen)), np.int64)
    return Labels(labels, doubts=doubts), names


def _doubts_about_folders(folders: list[str], class_count: int) -> list[str]:
    if len(folders) < class_count:
        problem = f"the {len(folders):,} folders are taken for the first of {class_count:,} classes"
    elif all(map(str.isdecimal, folders)) and folders != sorted(folders, key=int):
        problem = "the folders are taken for the classes in name order, where 10 comes before 2"
    else:
        return []
    return [f"{problem}; --classes would say which is which"]


def _from_array(array: Array) -> Array:
    if (
        array.size != max(array.shape, default=1)
        or not (np.isfinite(array) & (array == np.round(array))).all()
    ):
        raise FileError("it is not a list of class numbers; for one-hot labels, save their argmax")
    return array.ravel().clip(-1e9, 1e9).astype(np.int64)


def _from_text(text: str, listing: Listing | None, count: int, names: Classes | None) -> Labels:
    paths = listing.paths if listing else []
    stems = {os.path.splitext(os.path.basename(path))[0] for path in paths}
    numbers_are_files = len(stems) == len(paths) and any(map(str.isdecimal, stems))
    lines = parse_lines(text, names, numbers_are_files)
    if listing is None or not any(line.file for line in lines):
        return Labels(np.array([line.label for line in lines], np.int64))
    tree = _Tree(lines)
    matched = [tree.match(path, is_needed=at < count) for at, path in enumerate(paths)]
    labels = np.array([line.label for line in matched[:count] if line], np.int64)
    used = {tuple(_parts_of(line.file)) for line in matched if line}
    named = dict.fromkeys(tuple(_parts_of(line.file)) for line in lines)
    unused = ["/".join(parts[::-1]) for parts in named if parts not in used]
    doubts = _doubts_about_unused(unused, listing) + _doubts_about_strays(matched[:count], listing)
    return Labels(labels, len(unused), doubts)


def _doubts_about_strays(matched: list[Line | None], listing: Listing) -> list[str]:
    """A whole folder is often renamed, but hardly a subfolder, or for some of its files alone."""
    strays, has_agreed = [], False
    for path, line in zip(listing.paths, matched, strict=False):
        if line and (stated := _parts_of(line.file)[1:2]) and stated != ["."]:
            if stated == _parts_of(os.path.abspath(path))[1:2]:
                has_agreed = True
            else:
                strays.append((path, line.file))
    if not strays or not (has_agreed or "/" in listing.stem_of(strays[0][0])):
        return []
    return [
        f"the lines for {counted(len(strays), 'sample')} name another folder: "
        f"{strays[0][0]} has the label of '{strays[0][1]}'"
    ]


def _doubts_about_unused(unused: list[str], listing: Listing) -> list[str]:
    # In the folder, under the name as it is written, or as a file that is not an image.
    unread = set(os.listdir(listing.root or ".")) - set(map(os.path.basename, listing.paths))
    fates: dict[str, list[str]] = {"are missing": [], "were skipped": []}
    for name in unused:
        is_there = os.path.basename(name) in unread or os.path.lexists(
            f"{listing.root or '.'}/{name}"
        )
        fates["were skipped" if is_there else "are missing"].append(name)
    total = len(listing.paths) + len(unused)
    return [
        f"{len(names):,} of the {total:,} labelled samples {fate}, and the accuracy leaves "
        f"them out: {messages.quoted(names, 3)}"
        for fate, names in fates.items()
        if names
    ]


@dataclass(slots=True)
class _Branch:
    by_label: dict[int, Line] = field(default_factory=dict)  # a line for each, from here down
    branches: dict[str, "_Branch"] = field(default_factory=dict)


class _Tree:
    """Lines by their file's name and then its folders, so that a match takes a few steps."""

    def __init__(self, lines: list[Line]) -> None:
        self._root = _Branch()
        self._folders: dict[Line, str] = {}  # of the sample that each line was matched with
        for line in lines:
            branch = self._root
            for part in _parts_of(line.file):
                branch = branch.branches.setdefault(part, _Branch())
                branch.by_label.setdefault(line.label, line)

    def match(self, path: str, is_needed: bool) -> Line | None:
        """Of the lines with its name or stem, those that share most of its folders decide."""
        folder, name = os.path.split(os.path.abspath(path))
        branch = self._root.branches.get(name) or self._root.branches.get(os.path.splitext(name)[0])
        for part in _parts_of(folder):
            if branch is None or part not in branch.branches:
                break
            branch = branch.branches[part]
        lines = list(branch.by_label.values()) if branch else []
        if len(lines) == 1 and self._folders.setdefault(lines[0], folder) == folder:
            return lines[0]
        if not is_needed:
            return None
        if len(lines) == 1:
            raise FileError(
                f"'{lines[0].file}' could be {path} "
                f"or {os.path.relpath(self._folders[lines[0]])}/{name}",
                "Give one line for each image, with its folder.",
            )
        has_unreadable_names = not lines and any(UNREADABLE in each for each in self._root.branches)
        raise FileError(
            f"it has {'several labels' if lines else 'no label'} for {name} ({path})",
            SAVE_AS_UTF8 if has_unreadable_names else "Give one line for each image.",
        )


def _parts_of(path: str) -> list[str]:
    """From the last."""
    return re.split(r"[/\\]", path)[::-1]
