"""The files that a compiler says it read, and whether it would read just the same again.

It would not if one has changed, or if a name that they mention has come to mean another file: a
new header can shadow an old one, or change the answer of a __has_include.
"""

import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dlatool.errors import DlatoolError, reporting
from dlatool.files.reading import read_bytes
from dlatool.formats.device_code import MAX_FILE_BYTES

_DIRECTIVE = rb"#.*(?:\n(?:(?<=\\\n)|(?<=\\\r\n)).*)*"
_NAME = rb'"([^"\n\0]+)"|<([^<>\n\0]+)>'
# What they stand for cannot be told from the text. One pattern for both would be far slower.
_UNKNOWABLE = (rb"__(?:DATE|TIME|TIMESTAMP)__", rb"#\s*(?:el)?if[^\n]*__has_include\w*\s*\(\s*\w")

_Tree = dict[str, Any]  # names, split at their slashes


class Headers(NamedTuple):
    """Records the files that a compilation read, to tell later whether any has changed."""

    own: tuple[str, ...] = ()
    system: tuple[str, ...] = ()  # the toolkit's and the host compiler's
    is_complete: bool = False
    folders: tuple[str, ...] = ()  # in which `names` may be looked for
    names: tuple[str, ...] = ()
    fingerprint: str | None = None  # None if a change could go unnoticed

    def are_unchanged(self) -> bool:
        return self.fingerprint is not None and self.fingerprint == _fingerprint(self)


def record_headers(
    files: Sequence[str] | None,
    searched: Sequence[str],
    own_folders: Sequence[str],
    source: tuple[str, bytes],
    started_ns: int | None,
) -> Headers:
    """Sort the files that a compiler read into the user's and the system's, and fingerprint them.

    `source` is a path and its text. There is no fingerprint if a file changed after `started_ns`,
    or if that is None, as it is for a result that will not be cached.
    """
    if files is None:
        return Headers()
    found = [path for path in dict.fromkeys(files) if os.path.isfile(path)]
    user_folders = {
        os.path.realpath(folder) for folder in own_folders if not is_the_toolkits(folder)
    }
    system_folders = tuple(
        f"{folder.rstrip('/')}/"
        for folder in searched
        if os.path.realpath(folder) not in user_folders
    )
    user_subfolders = tuple(
        f"{folder}/" for folder in user_folders if f"{folder}/".startswith(system_folders)
    )
    system = {
        path
        for path in found
        if path.startswith(system_folders) and not path.startswith(user_subfolders)
    }
    headers = Headers(
        own=tuple(path for path in found if path not in system),
        system=tuple(path for path in found if path in system),
        is_complete=len(found) == len(set(files)),
    )
    if started_ns is None or not headers.is_complete:
        return headers
    names: set[str] = set()
    for path, text in _texts_of(found, source):
        if path not in system and any(re.search(pattern, text) for pattern in _UNKNOWABLE):
            return headers
        names.update(names_in(text))
    folders = dict.fromkeys(["", *searched, *map(os.path.dirname, (*found, source[0]))])
    prefixes = [os.path.join(folder, "") for folder in folders]
    # Also the names by which a macro could have asked for each.
    names.update(
        path[len(prefix) :] for path in found for prefix in prefixes if path.startswith(prefix)
    )
    headers = headers._replace(folders=tuple(folders), names=tuple(sorted(names)))
    return headers._replace(fingerprint=_fingerprint(headers, started_ns))


def _texts_of(paths: Sequence[str], source: tuple[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """One at a time, since the toolkit's headers come to megabytes."""
    yield source
    for path in paths:
        if path != source[0]:
            # They are known to be regular files, so read_bytes would only double the time.
            with reporting("read", path), open(path, "rb", buffering=0) as file:
                text = file.read()
            yield path, text


def names_in(text: bytes) -> Iterator[str]:
    """Yield every name that the directives have in quotes or brackets. Some are headers."""
    directives = re.sub(rb"\\\r?\n", b"", b"\n".join(re.findall(_DIRECTIVE, text)))
    return (os.fsdecode(quoted or angled) for quoted, angled in re.findall(_NAME, directives))


def is_the_toolkits(folder: str) -> bool:
    """Tell whether a folder is a CUDA toolkit's include folder."""
    marks = ("cuda_runtime_api.h", "driver_types.h", "cuda_fp16.h")
    return all(os.path.isfile(os.path.join(folder, name)) for name in marks)


def _fingerprint(headers: Headers, started_ns: int | None = None) -> str | None:
    relative: _Tree = {}
    for name in headers.names:
        if name.startswith("/"):
            continue
        tree = relative
        for part in filter(None, name.split("/")):
            tree = tree.setdefault(part, {})
    disk = _Disk()
    try:
        reachable: list[str] = []
        for folder in headers.folders:
            reachable += disk.reachable(folder, relative)
        reachable += [name for name in headers.names if name[:1] == "/" and disk.is_file(name)]
        contents = [
            hashlib.sha256(read_bytes(path, MAX_FILE_BYTES)).digest() for path in headers.own
        ]
        # There are hundreds of these, and nobody edits them twice in a tick of the clock.
        stamps = [
            (status.st_size, status.st_mtime_ns) for status in map(disk.status, headers.system)
        ]
        watched = (*headers.own, *headers.system, *reachable)
        if started_ns and any(disk.status(path).st_ctime_ns >= started_ns for path in watched):
            return None
    except (OSError, DlatoolError):
        return None
    return hashlib.sha256(ascii((reachable, contents, stamps)).encode()).hexdigest()


class _Disk:
    """Asks about each file and folder once, though many names lead to the same one."""

    def __init__(self) -> None:
        self.status = functools.cache(os.stat)
        self._entries_of = functools.cache(_entries_of)

    def is_file(self, path: str) -> bool:
        try:
            return stat.S_ISREG(self.status(path).st_mode)
        except OSError:
            return False

    def reachable(self, folder: str, names: _Tree) -> Iterator[str]:
        """The files that the names lead to from there. Listing is far quicker than trying each."""
        prefix = os.path.join(folder, "")
        for entry in sorted(names.keys() & self._entries_of(folder)):
            if self.is_file(prefix + entry):
                yield prefix + entry
            elif names[entry]:
                yield from self.reachable(prefix + entry, names[entry])


def _entries_of(folder: str) -> list[str]:
    try:
        return [".", "..", *os.listdir(folder or ".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
