"""The files that users give for tensors, opened and matched to those tensors by name."""

import contextlib
import itertools
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO, Protocol

from dlatool.data.array_files import (
    MAX_ARRAY_BYTES,
    Archive,
    HeldArray,
    OpenArray,
    Series,
    StoredArray,
)
from dlatool.data.folders import has_images, samples_under
from dlatool.data.patterns import is_pattern
from dlatool.data.saving import paths_in_folder
from dlatool.errors import FileError, UsageError, reporting
from dlatool.files.reading import check_size, open_input
from dlatool.formats import detect
from dlatool.messages import quoted
from dlatool.tensors.names import NamedFile, find_name
from dlatool.tensors.ports import without_unit_axes

if TYPE_CHECKING:
    from dlatool.data.other_tools import TensorJson

_ANY_FRAME = (0,)  # stands for the shape of uint8 frames, which can be scaled to fit


@dataclass(frozen=True, slots=True)
class SampleFolder:
    """Or a pattern. Its files are samples."""

    label: str
    has_class_list: bool = False  # which may name a class as a folder of masks is named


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


Source = OpenArray | Series | SampleFolder | OtherFile


class _Keyed(Protocol):
    """A file or a folder with an array for each of several tensors."""

    @property
    def names(self) -> list[str]: ...

    def open(self, name: str) -> Source: ...


@dataclass(frozen=True, slots=True)
class _KeyedFolder:
    paths: dict[str, str]
    stack: contextlib.ExitStack

    @property
    def names(self) -> list[str]:
        return list(self.paths)

    def open(self, name: str) -> Source:
        return open_file(self.paths[name], self.stack)


@dataclass(slots=True)
class Matches:
    sources: dict[str, Source] = field(default_factory=dict)
    whole_archives: list[str] = field(default_factory=list)  # given without a NAME=
    unknown_names: list[str] = field(default_factory=list)  # typed as NAME=FILE
    extra_arrays: dict[str, list[str]] = field(default_factory=dict)  # for each .npz, by path


def match_sources(
    arguments: Sequence[NamedFile],
    names: Sequence[str],
    flag: str,
    stack: contextlib.ExitStack,
    has_class_list: bool = False,
) -> Matches:
    """Open each [NAME=]FILE given to `flag`. The files stay open until `stack` closes."""
    matches = Matches()
    unnamed: list[Source] = []
    archives: list[tuple[_Keyed, str, dict[str, str]]] = []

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
        opened = _open(path, names, flag, stack)
        if flag == "--input" and os.path.isdir(path):
            _check_archives_in(path)
        if isinstance(opened, _KeyedFolder) and _is_folder_of_samples(opened, names, name):
            opened = SampleFolder(path)
        if isinstance(opened, SampleFolder) and has_class_list and len(names) == 1:
            opened = SampleFolder(path, has_class_list)
        if not isinstance(opened, Source):
            keys = _archive_keys(opened, [name] if name else names)
            matches.whole_archives += [] if name else [path]
            # With NAME=, the user has picked one array, and the others are not theirs to use.
            others = [] if name and keys else opened.names
            matches.extra_arrays[path] = [key for key in others if key not in keys.values()]
            for each, key in keys.items():
                assign(each, opened.open(key))
            archives.append((opened, path, keys))
        elif name := name or find_name(_name_in(opened), names):
            assign(name, opened)
        else:
            unnamed.append(opened)
    for source in unnamed:
        assign(_only_candidate(source, names, matches, flag), source)
    # An unused reference fails its comparison, and a missing input has an error of its own.
    if flag == "--input" and len(matches.sources) == len(names):
        for archive, path, keys in archives:
            _check_unused(archive, path, keys, matches.extra_arrays[path])
    return matches


def _is_folder_of_samples(folder: _KeyedFolder, names: Sequence[str], given: str | None) -> bool:
    """For one tensor x, x.npy beside x2.npy of a like shape is just one of the samples."""
    named = [key for key in folder.names if key in names]
    if len(named) != 1 or not (given or len(names) == 1) or folder.paths[named[0]].endswith(".pb"):
        return False
    others = [key for key in folder.names if key not in names]
    return _first_alike(folder, named, others) is not None


def _check_unused(archive: _Keyed, path: str, keys: dict[str, str], unused: list[str]) -> None:
    """An array that no input takes, and that is like one that is used, may be more samples."""
    if (alike := _first_alike(archive, list(keys.values()), unused)) is None:
        return
    chosen = (
        archive.paths[key] if isinstance(archive, _KeyedFolder) else path for key in keys.values()
    )
    flags = (f"-i {shlex.quote(f'{name}={file}')}" for name, file in zip(keys, chosen, strict=True))
    raise UsageError(
        f"{path} also has '{alike}', which has the shape of an input and would not be run",
        f"Stack all samples in one array for each input. To leave it out, write {' '.join(flags)}.",
    )


def _check_archives_in(folder: str) -> None:
    """An .npz among a folder's arrays is not read, and may be more samples."""
    with reporting("read", folder):
        names = sorted(os.listdir(folder))
    paths = [os.path.join(folder, name) for name in names if name[0] != "."]
    archives = [path for path in paths if path.endswith(".npz")]
    arrays = {path: path for path in paths if path.endswith(".npy")}
    if not archives or not arrays or has_images(folder):
        return
    with contextlib.ExitStack() as stack:
        keyed = _KeyedFolder(arrays, stack)
        shapes = set().union(*(_sample_shapes(keyed, key) for key in arrays))
    for path in archives:
        with contextlib.suppress(FileError), contextlib.ExitStack() as stack:
            archive = _open(path, (), "--input", stack)
            if isinstance(archive, Archive) and any(
                shapes & _sample_shapes(archive, key) for key in archive.names
            ):
                raise UsageError(
                    f"{path} has arrays like the .npy files beside it, and would not be run",
                    "Save its samples as .npy files too, or move it out of the folder.",
                )


def _first_alike(archive: _Keyed, used: Sequence[str], others: Sequence[str]) -> str | None:
    """The first of `others` whose samples are shaped like those of a used array."""
    if not others:
        return None
    shapes = set().union(*(_sample_shapes(archive, key) for key in used))
    return next((key for key in others if shapes & _sample_shapes(archive, key)), None)


def _sample_shapes(archive: _Keyed, key: str) -> set[tuple[int, ...]]:
    """What one sample of an array could measure, in any layout. Empty if it is unreadable."""
    with contextlib.suppress(FileError), contextlib.ExitStack() as stack:
        if isinstance(archive, _KeyedFolder):
            archive = _KeyedFolder(archive.paths, stack)
        array = archive.open(key)
        if isinstance(array, OpenArray):
            if array.dtype.name == "uint8" and len(array.shape) > 2:
                return {_ANY_FRAME}
            shapes = [array.shape[1:], array.shape] if len(array.shape) > 2 else [array.shape[-1:]]
            return {tuple(sorted(without_unit_axes(shape))) for shape in shapes}
    return set()


def _archive_keys(archive: _Keyed, names: Sequence[str]) -> dict[str, str]:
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


def open_file(path: str, stack: contextlib.ExitStack) -> OpenArray | OtherFile:
    """One that is not keyed, or is not to be taken so."""
    file, size = stack.enter_context(open_input(path, MAX_ARRAY_BYTES))
    with reporting("read", path):
        kind = detect.identify(file.read(detect.HEAD_BYTES))
        file.seek(0)
    if kind == detect.NPY:
        return StoredArray(file, size, path)
    other = OtherFile(path, file, size, kind)
    if kind == detect.TENSOR_PROTO:
        from dlatool.data import other_tools

        # Raw data can start as one does. A damaged one is refused with whatever else is no array.
        with contextlib.suppress(*([] if path.endswith(".pb") else [FileError])):
            return other_tools.read_tensor_proto(other.read(other_tools.MAX_FILE_BYTES), path)
    return other


def _open(
    path: str, names: Sequence[str], flag: str, stack: contextlib.ExitStack
) -> "Source | Archive | _KeyedFolder | TensorJson":
    if os.path.isdir(path):
        paths = _by_tensor(path, names, flag)
        return _KeyedFolder(paths, stack) if paths else SampleFolder(path)
    if is_pattern(path):
        return SampleFolder(path)
    opened = open_file(path, stack)
    if isinstance(opened, OtherFile) and opened.kind == detect.ZIP:
        return Archive(opened.file, path, stack)
    if isinstance(opened, OtherFile) and opened.kind in (detect.TEXT, detect.UNKNOWN):
        from dlatool.data import other_tools

        if other_tools.is_tensor_json(opened.file.read(detect.HEAD_BYTES)):
            return other_tools.TensorJson(opened.read(other_tools.MAX_FILE_BYTES), path)
    return opened


def _by_tensor(folder: str, names: Sequence[str], flag: str) -> dict[str, str]:
    """Its files, if they are one for each tensor, as from `-o DIR/` or in ONNX's test data."""
    with reporting("read", folder):
        entries = {os.path.join(folder, each) for each in os.listdir(folder) if each[0] != "."}
    role = "output" if flag == "--expect" else "input"
    numbered = (os.path.join(folder, f"{role}_{at}.pb") for at in itertools.count())
    if protos := list(itertools.takewhile(entries.__contains__, numbered)):
        with contextlib.ExitStack() as stack:
            stated = [_name_in(open_file(path, stack)) for path in protos]
        if repeated := [name for name, count in Counter(stated).items() if name and count > 1]:
            raise FileError(
                f"{folder} has several {role} files for '{repeated[0]}'",
                f"If they are samples, write {flag} '{os.path.join(folder, role)}_*.pb'.",
            )
        if sum(bool(re.search(rf"/{role}_\d+\.pb$", path)) for path in entries) > len(protos):
            raise FileError(
                f"{folder} has numbered {role} files, but no {role}_{len(protos)}.pb",
                f"If they are samples, write {flag} '{os.path.join(folder, role)}_*.pb'.",
            )
        if len(protos) == len(names) and not any(stated):
            return dict(zip(names, protos, strict=True))
        return {name or path: path for name, path in zip(stated, protos, strict=True)}
    arrays = {path for path in entries if path.endswith(".npy")}
    ours = {name: path for name, path in paths_in_folder(folder, names).items() if path in arrays}
    # Outputs may have been saved among the images that are the inputs.
    if not ours or (role == "input" and _has_other_samples(folder, arrays)):
        return {}
    return ours | {os.path.basename(path): path for path in sorted(arrays - set(ours.values()))}


def _name_in(source: Source) -> str:
    return source.tensor_name if isinstance(source, HeldArray) else ""


def _has_other_samples(folder: str, arrays: set[str]) -> bool:
    return any(path not in arrays for path, _ in samples_under(folder))
