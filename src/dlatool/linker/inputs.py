"""Reading the files of a link: all that a cache key needs, and no more."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dlatool.errors import FileError, about
from dlatool.files.reading import read_bytes, read_head
from dlatool.files.text import as_utf8
from dlatool.formats import detect
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.native.toolchain import toolkit

_NESTED = {"archive": "another archive", "source": "source code"}
DEVICE_RUNTIME = "libcudadevrt.a"
DAMAGED_HINT = "Build or copy the file again."


class Input(NamedTuple):
    """Holds one input file, or one member of an archive."""

    name: str  # its path, or ARCHIVE(MEMBER)
    kind: str  # a value of detect.DEVICE_CODE
    data: bytes
    members: tuple["Input", ...] = ()  # of an archive
    path: str | None = None  # None if it has no file of its own
    is_library: bool = False  # from -l, so wanted for what others call, and not for its kernels

    def flattened(self) -> tuple["Input", ...]:
        return (self, *self.members)


def read_input(path: str, text_is_source: bool = False) -> Input:
    return as_input(path, read_bytes(path, MAX_FILE_BYTES), text_is_source)


def as_input(path: str, data: bytes, text_is_source: bool = False) -> Input:
    if text_is_source and detect.identify(data) == detect.TEXT:
        kind = "source"
    else:
        kind = _kind_of(path, data)
    if kind == "source":
        # Here, so that the search for its headers and the compiler see the same text.
        with about(path):
            data = as_utf8(data)
    members = tuple(_members(path, data)) if kind == "archive" else ()
    return Input(path, kind, data, members, path)


def find_static_library(name: str, folders: Sequence[str], prefers_shared: bool) -> str | None:
    """The file that -l NAME means, or None if it is for the host alone, as a shared library is."""
    searched = [*folders, *filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))]
    searched += [folder for folder, _ in toolkit.library_folders()]
    file_name = name[1:] if name.startswith(":") else f"lib{name}.a"
    is_shared = name == "cuda"  # the driver
    for folder in searched:
        is_shared = is_shared or os.path.isfile(os.path.join(folder, f"lib{name}.so"))
        if is_shared and prefers_shared:
            break
        if os.path.isfile(path := os.path.join(folder, file_name)):
            return None if _is_linker_script(path) else path
    if is_shared:
        return None
    raise FileError(f"cannot find {file_name} for -l{name}", "Name its folder with -L.")


def _is_linker_script(path: str) -> bool:
    """Tell whether a library is really a linker script, as glibc's libm.a is."""
    return detect.identify(read_head(path, detect.HEAD_BYTES)) == detect.TEXT


def _kind_of(name: str, data: bytes) -> str:
    kind = detect.identify(data, name)
    if kind not in detect.DEVICE_CODE:
        hint = "If it is CUDA source, name it *.cu." if kind == detect.TEXT else DAMAGED_HINT
        raise detect.wrong_kind(name, kind, "device code", hint)
    return detect.DEVICE_CODE[kind]


def _members(path: str, data: bytes) -> Iterator[Input]:
    from dlatool.formats.archive import parse_archive

    bytes_left = MAX_FILE_BYTES
    with about(path, DAMAGED_HINT):
        for member in parse_archive(data):
            name = f"{path}({member.name})"
            own_path = None
            if member.data is None:
                own_path = os.path.join(os.path.dirname(os.path.realpath(path)), member.name)
                contents = read_bytes(own_path, bytes_left)
                bytes_left -= len(contents)
            else:
                contents = bytes(member.data)
            kind = _kind_of(member.name, contents)
            if kind in _NESTED:
                raise FileError(
                    f"the member {member.name} is {_NESTED[kind]}, "
                    "which cannot be linked from inside an archive",
                    "Give that member as a separate input.",
                )
            yield Input(name, kind, contents, (), own_path)
