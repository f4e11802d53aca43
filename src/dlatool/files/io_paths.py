"""All that a command reads and writes, checked against each other before any work is done."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dlatool.errors import UsageError, reporting
from dlatool.files import streams
from dlatool.files.reading import read_head
from dlatool.files.text import decode_text
from dlatool.files.writing import check_writable, check_writable_folder

_HEAD_BYTES = 4096
_SOURCE_SUFFIXES = frozenset(
    {".onnx", ".loadable", ".yaml", ".yml", ".png", ".jpg", ".jpeg", ".cu", ".cpp", ".py"}
)
_RENAME_THE_OUTPUT = "Choose another name for the output."


class IoPaths(NamedTuple):
    """Lists every path that a command reads or writes, so that they can be checked together."""

    reads: Sequence[str] = ()  # files, and folders of samples
    writes: Sequence[str] = ()
    folders: Sequence[str] = ()  # created if they are missing, to hold some of `writes`

    def joined(self, *others: "IoPaths") -> "IoPaths":
        reads = list(self.reads)
        writes = list(self.writes)
        folders = list(self.folders)
        for paths in others:
            reads += paths.reads
            writes += paths.writes
            folders += paths.folders
        return IoPaths(reads, writes, folders)

    def under(self, folder: str) -> "IoPaths":
        """Resolve the relative paths against `folder`."""

        def resolve(paths: Sequence[str]) -> list[str]:
            return [os.path.join(folder, path) for path in paths]

        return IoPaths(resolve(self.reads), resolve(self.writes), resolve(self.folders))

    def check(self, made_earlier: Sequence[str] = ()) -> None:
        """Refuse outputs that cannot be written, or that would overwrite something of value.

        `made_earlier` are folders that will exist by the time the command runs.
        """
        self.check_apart()
        for path in self.writes:
            # A build knows the files in its folder from its record.
            if not self._is_in_an_output_folder(path):
                _check_is_not_a_source(path)
        for folder in self.folders:
            check_writable_folder(folder)
        future_folders: set[str] = set()
        for folder in (*self.folders, *made_earlier):
            future_folders.update(_missing_folders(folder))
        for path in self.writes:
            if os.path.normpath(os.path.dirname(path)) not in future_folders:
                check_writable(path)

    def check_apart(self) -> None:
        """Refuse an output that is also an input or another output, even if neither exists yet."""
        outputs = self._outputs_by_identity()
        self._check_folders(outputs)
        if not outputs:
            return
        for source in self._files_read():
            if output := outputs.get(_file_identity(source)):
                raise UsageError(
                    f"the output {output} would overwrite the input {source}", _RENAME_THE_OUTPUT
                )

    def _outputs_by_identity(self) -> dict[object, str]:
        outputs: dict[object, str] = {}
        for path in self.writes:
            identity = _file_identity(path)
            if identity is None:
                continue
            other = outputs.get(identity)
            if other is not None and not (streams.is_stream(path) and streams.is_stream(other)):
                raise UsageError(
                    f"two outputs, {other} and {path}, are the same file, so one would "
                    "overwrite the other",
                    "Give the outputs different names.",
                )
            outputs[identity] = path
        return outputs

    def _check_folders(self, outputs: dict[object, str]) -> None:
        """Refuse a new folder that has the name of an output file or of an input."""
        for folder in self.folders:
            for missing in _missing_folders(folder):
                if output := outputs.get(_file_identity(missing)):
                    raise UsageError(
                        f"the output {output} is in the way of the folder {folder}",
                        "Give the file and the folder different names.",
                    )
        new_folders = {os.path.realpath(path) for path in self.folders if not os.path.isdir(path)}
        if not new_folders:
            return
        for source in self.reads:
            if os.path.realpath(source) in new_folders:
                raise UsageError(f"the input {source} is also an output folder", _RENAME_THE_OUTPUT)

    def _is_in_an_output_folder(self, path: str) -> bool:
        name = os.path.basename(path)
        return any(path == os.path.join(folder, name) for folder in self.folders)

    def _files_read(self) -> Iterator[str]:
        may_replace_a_file = any(map(os.path.exists, self.writes))
        for path in dict.fromkeys(self.reads):
            yield path
            if may_replace_a_file and os.path.isdir(path):
                with reporting("read", path):
                    names = os.listdir(path)
                # Arrays in a folder of images are not read, so outputs may lie among them.
                others = [name for name in names if not name.endswith((".npy", ".npz"))]
                yield from (os.path.join(path, name) for name in others or names)


def check_replaceable(path: str, kind: str, starts_like_one: Callable[[str], object]) -> None:
    """Refuse to write a text file over one of another kind, as after a typo in its name."""
    if not os.path.isfile(path) or streams.is_stream(path):
        return
    head = decode_text(read_head(path, _HEAD_BYTES))
    if head.strip() and not starts_like_one(head):
        raise UsageError(
            f"{path} is not {kind}, and would be overwritten",
            "Choose another name for the output, or remove that file.",
        )


def _check_is_not_a_source(path: str) -> None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _SOURCE_SUFFIXES:
        # JSON is YAML too, so a baseline may have been saved under such a name.
        check_replaceable(path, "an earlier output", lambda head: head.startswith("{"))


def _file_identity(path: str) -> object:
    """Return a value that is equal for any two names of a file. None for a pipe or a device."""
    with reporting("find", path):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            # Only a link can name a descriptor. Asking of every sample would delay a run's start.
            if stat.S_ISLNK(status.st_mode):
                descriptor = streams.own_descriptor(path)
                status = os.stat(path if descriptor is None else descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            return status.st_dev, status.st_ino
        return os.path.realpath(path)


def _missing_folders(folder: str) -> Iterator[str]:
    """Yield the folder and its parents, up to the first that exists."""
    path = os.path.normpath(folder)
    while path and not os.path.isdir(path):
        yield path
        path = os.path.dirname(path)
