"""Matches the files that users give to a model's tensors, by name."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from dlatool.data.sources import (
    DataSource,
    NamedArrays,
    SampleFolder,
    TensorFolder,
    open_path,
    stored_name,
)
from dlatool.data.unused_arrays import check_archives_in, check_unused_arrays, find_similar
from dlatool.errors import UsageError
from dlatool.messages import quoted
from dlatool.tensors.names import NamedFile, find_name


@dataclass(slots=True)
class SourceMatches:
    """Records the source of each tensor, and what was given but matched no tensor."""

    sources: dict[str, DataSource] = field(default_factory=dict)
    whole_archives: list[str] = field(default_factory=list)  # given without a NAME=
    unknown_names: list[str] = field(default_factory=list)  # typed as NAME=FILE
    extra_arrays: dict[str, list[str]] = field(default_factory=dict)  # for each .npz, by path


def match_sources(
    arguments: Sequence[NamedFile],
    names: Sequence[str],
    flag: str,
    stack: contextlib.ExitStack,
    has_class_list: bool = False,
) -> SourceMatches:
    """Open each [NAME=]FILE given to `flag`. The files stay open until `stack` closes."""
    matcher = _Matcher(names, flag, stack, has_class_list)
    for argument in arguments:
        matcher.add(argument)
    return matcher.finish()


class _Matcher:
    """Takes arguments one at a time. A file with no name waits to see which tensor is left."""

    def __init__(
        self, names: Sequence[str], flag: str, stack: contextlib.ExitStack, has_class_list: bool
    ) -> None:
        self._names = names
        self._flag = flag
        self._stack = stack
        self._has_class_list = has_class_list
        self._matches = SourceMatches()
        self._unnamed: list[DataSource] = []
        self._archives: list[tuple[NamedArrays, str, dict[str, str]]] = []

    def add(self, argument: NamedFile) -> None:
        name, path = argument.resolve(self._names)
        if name is not None and name not in self._names:
            self._matches.unknown_names.append(name)
            return
        source = self._open(path, name)
        if not isinstance(source, DataSource):
            self._add_archive(source, path, name)
            return
        name = name or find_name(stored_name(source), self._names)
        if name:
            self._assign(name, source)
        else:
            self._unnamed.append(source)

    def finish(self) -> SourceMatches:
        matches = self._matches
        for source in self._unnamed:
            self._assign(self._remaining_tensor(source), source)
        # An unused reference fails its comparison, and a missing input has an error of its own.
        if self._flag == "--input" and len(matches.sources) == len(self._names):
            for archive, path, keys in self._archives:
                check_unused_arrays(archive, path, keys, matches.extra_arrays[path])
        return matches

    def _open(self, path: str, name: str | None) -> DataSource | NamedArrays:
        source = open_path(path, self._names, self._flag, self._stack)
        if self._flag == "--input" and os.path.isdir(path):
            check_archives_in(path)
        if isinstance(source, TensorFolder) and self._is_folder_of_samples(source, name):
            source = SampleFolder(path)
        if isinstance(source, SampleFolder) and self._has_class_list and len(self._names) == 1:
            source = SampleFolder(path, has_class_list=True)
        return source

    def _is_folder_of_samples(self, folder: TensorFolder, name: str | None) -> bool:
        """Tell whether x.npy, for a tensor x, is just one sample beside a similar x2.npy."""
        if not name and len(self._names) != 1:
            return False
        named = [key for key in folder.names if key in self._names]
        if len(named) != 1 or folder.paths[named[0]].endswith(".pb"):
            return False
        others = [key for key in folder.names if key not in self._names]
        return find_similar(folder, named, others) is not None

    def _add_archive(self, archive: NamedArrays, path: str, name: str | None) -> None:
        if name:
            keys = _keys_by_tensor(archive, [name])
        else:
            keys = _keys_by_tensor(archive, self._names)
            self._matches.whole_archives.append(path)
        extra = [key for key in archive.names if key not in keys.values()]
        if name and keys:
            extra = []  # the user has picked one array, so the others are left out on purpose
        self._matches.extra_arrays[path] = extra
        for tensor_name, key in keys.items():
            self._assign(tensor_name, archive.open(key))
        self._archives.append((archive, path, keys))

    def _assign(self, name: str, source: DataSource) -> None:
        first = self._matches.sources.setdefault(name, source)
        if first is not source:
            raise UsageError(
                f"{self._flag} gives '{name}' twice: {first.label} and {source.label}",
                "To use many samples, stack them in one array or put the images in a folder.",
            )

    def _remaining_tensor(self, source: DataSource) -> str:
        """Return the only tensor that a file with no name can be for."""
        flag = self._flag
        unmatched = [name for name in self._names if name not in self._matches.sources]
        candidates = unmatched or self._names
        if not candidates:
            raise UsageError(
                f"the model has no tensor for {flag} {source.label}", f"Remove {flag}."
            )
        if len(candidates) > 1:
            raise UsageError(
                f"{source.label} could be for any of {quoted(candidates)}",
                f"Write {flag} NAME=FILE for each tensor, or give one .npz keyed by those names.",
            )
        return candidates[0]


def _keys_by_tensor(archive: NamedArrays, names: Sequence[str]) -> dict[str, str]:
    """Return the key of each tensor's array. A lone array suits a lone tensor by any name."""
    if len(archive.names) == 1 and len(names) == 1:
        return {names[0]: archive.names[0]}
    keys = {}
    for key in archive.names:
        name = find_name(key, names)
        if name:
            keys[name] = key
    return keys
