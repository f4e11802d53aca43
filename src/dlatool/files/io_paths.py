"""All that a command reads and writes, checked against each other before any work is done."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dlatool.errors import UsageError, reporting
from dlatool.files import streams
from dlatool.files.text import decode_text
from dlatool.files.writing import check_writable, check_writable_folder

_HEAD_BYTES = 4096
_SOURCE_SUFFIXES = (
    *(".onnx", ".loadable", ".yaml", ".yml", ".png", ".jpg", ".jpeg"),
    *(".cu", ".cpp", ".py"),
)


class IoPaths(NamedTuple):
    reads: Sequence[str] = ()  # files, and folders of samples
    writes: Sequence[str] = ()
    folders: Sequence[str] = ()  # made if they are missing, to hold some of `writes`

    def joined(self, *others: "IoPaths") -> "IoPaths":
        parts = zip(self, *others, strict=True)
        return IoPaths(*([path for paths in part for path in paths] for part in parts))

    def under(self, folder: str) -> "IoPaths":
        return IoPaths(*([os.path.join(folder, path) for path in paths] for paths in self))

    def check(self, made_earlier: Sequence[str] = ()) -> None:
        self.check_apart()
        for path in self.writes:
            # A build knows the files in its folder by its record.
            if not any(
                path == os.path.join(folder, os.path.basename(path)) for folder in self.folders
            ):
                _check_is_no_source(path)
        for folder in self.folders:
            check_writable_folder(folder)
        missing = {part for each in (*self.folders, *made_earlier) for part in _missing_parts(each)}
        for path in self.writes:
            if os.path.normpath(os.path.dirname(path)) not in missing:
                check_writable(path)

    def check_apart(self) -> None:
        """Whether the files exist yet makes no difference."""
        written: dict[object, str] = {}
        for path in self.writes:
            if (place := _place_of(path)) is None:
                continue
            if place in written and not all(map(streams.is_stream, (path, written[place]))):
                raise UsageError(
                    f"two outputs, {written[place]} and {path}, are the same file, so one would "
                    "overwrite the other",
                    "Give each a name of its own.",
                )
            written[place] = path
        for folder in self.folders:
            for part in _missing_parts(folder):
                if output := written.get(_place_of(part)):
                    raise UsageError(
                        f"the output {output} is in the way of the folder {folder}",
                        "Give each a name of its own.",
                    )
        made = {os.path.realpath(folder) for folder in self.folders if not os.path.isdir(folder)}
        for source in self.reads if made else ():
            if os.path.realpath(source) in made:
                raise UsageError(
                    f"the input {source} is a folder of outputs",
                    "Choose another name for the output.",
                )
        for source in self._files_read() if written else ():
            if output := written.get(_place_of(source)):
                raise UsageError(
                    f"the output {output} would overwrite the input {source}",
                    "Choose another name for the output.",
                )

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
    """Refuse to write a text file over one of another kind, as after a slip in its name."""
    if not os.path.isfile(path) or streams.is_stream(path):
        return
    with reporting("read", path), open(path, "rb") as file:
        head = decode_text(file.read(_HEAD_BYTES))
    if head.strip() and not starts_like_one(head):
        raise UsageError(
            f"{path} is not {kind}, and would be overwritten",
            "Choose another name for the output, or remove that file.",
        )


def _check_is_no_source(path: str) -> None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _SOURCE_SUFFIXES:
        # JSON is YAML too, so a baseline may have been saved under such a name.
        check_replaceable(path, "an earlier output", lambda head: head.startswith("{"))


def _place_of(path: str) -> object:
    """Equal for any two names of a file. None for a pipe or device, which holds nothing."""
    with reporting("find", path):
        with contextlib.suppress(OSError):
            descriptor = streams.own_descriptor(path)
            status = os.stat(path if descriptor is None else descriptor)
            return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
        return os.path.realpath(path)


def _missing_parts(folder: str) -> Iterator[str]:
    """The folder and its parents, as far as they do not exist yet."""
    path = os.path.normpath(folder)
    while path and not os.path.isdir(path):
        yield path
        path = os.path.dirname(path)
