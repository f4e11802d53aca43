"""The files that users give for tensors, opened and matched to those tensors by name."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from dlatool.data.array_files import MAX_ARRAY_BYTES, Archive, HeldArray, StoredArray
from dlatool.errors import UsageError, reporting
from dlatool.files.reading import check_size, open_input
from dlatool.formats import detect
from dlatool.messages import quoted
from dlatool.tensors.names import NamedFile, find_name


@dataclass(frozen=True, slots=True)
class ImageFolder:
    label: str


@dataclass(frozen=True, slots=True)
class OtherFile:
    """An image or raw bytes. Which it is can depend on the size of the tensor."""

    label: str
    file: BinaryIO
    size: int
    kind: detect.Kind

    def read(self, limit: int) -> bytes:
        check_size(self.label, self.size, limit)
        with reporting("read", self.label):
            self.file.seek(0)
            return self.file.read()


Source = StoredArray | HeldArray | ImageFolder | OtherFile


@dataclass(slots=True)
class Matches:
    sources: dict[str, Source] = field(default_factory=dict)
    whole_archives: list[str] = field(default_factory=list)  # given without a NAME=
    unknown_names: list[str] = field(default_factory=list)  # typed as NAME=FILE
    extra_arrays: dict[str, list[str]] = field(default_factory=dict)  # for each .npz, by path


def match_sources(
    arguments: Sequence[NamedFile], names: Sequence[str], flag: str, stack: contextlib.ExitStack
) -> Matches:
    """Open each [NAME=]FILE given to `flag`. The files stay open until `stack` closes."""
    matches = Matches()
    unnamed: list[Source] = []

    def assign(name: str, source: Source) -> None:
        if matches.sources.setdefault(name, source) is not source:
            raise UsageError(
                f"{flag} gives '{name}' twice: {matches.sources[name].label} and {source.label}",
                "To use many samples, stack them in one array or put the images in a folder.",
            )

    for argument in arguments:
        name, path = argument.resolve(names)
        if name is not None and name not in names:
            matches.unknown_names.append(name)
            continue
        opened = _open(path, stack)
        if isinstance(opened, Archive):
            keys = _archive_keys(opened, [name] if name else names)
            matches.whole_archives += [] if name else [path]
            # With NAME=, the user has picked one array, and the others are not theirs to use.
            others = [] if name and keys else opened.names
            matches.extra_arrays[path] = [key for key in others if key not in keys.values()]
            for each, key in keys.items():
                assign(each, opened.open(key))
        elif name is None:
            unnamed.append(opened)
        else:
            assign(name, opened)
    for source in unnamed:
        assign(_only_candidate(source, names, matches, flag), source)
    return matches


def _archive_keys(archive: Archive, names: Sequence[str]) -> dict[str, str]:
    """The key of the array for each tensor that the archive has one for."""
    if len(archive.names) == 1 and len(names) == 1:
        return {names[0]: archive.names[0]}
    return {name: key for key in archive.names if (name := find_name(key, names))}


def _only_candidate(source: Source, names: Sequence[str], matches: Matches, flag: str) -> str:
    candidates = [name for name in names if name not in matches.sources] or names
    if not candidates:
        raise UsageError(f"the model has no tensor for {flag} {source.label}", f"Remove {flag}.")
    if len(candidates) > 1:
        raise UsageError(
            f"{source.label} could be for any of {quoted(candidates)}",
            f"Write {flag} NAME=FILE for each, or give one .npz keyed by those names.",
        )
    return candidates[0]


def _open(path: str, stack: contextlib.ExitStack) -> Source | Archive:
    if os.path.isdir(path):
        return ImageFolder(path)
    file, size = stack.enter_context(open_input(path, MAX_ARRAY_BYTES))
    with reporting("read", path):
        kind = detect.identify(file.read(detect.HEAD_BYTES))
        file.seek(0)
    if kind == detect.NPY:
        return StoredArray(file, size, path)
    if kind == detect.ZIP:
        return Archive(file, path, stack)
    return OtherFile(path, file, size, kind)
