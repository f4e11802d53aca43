"""The headers that CUDA source may include. NVRTC cannot list them.

Conditions are not evaluated, and every folder that has a name counts, so the list errs only
toward too many. The toolkit's own headers are not searched.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import about
from dlatool.files.reading import read_bytes
from dlatool.files.text import as_utf8
from dlatool.formats.device_code import MAX_FILE_BYTES

_BLOCK_COMMENT_OR_LITERAL = r"""("(?:[^"\\\n]|\\.)*"|//[^\n]*)|/\*.*?(?:\*/|\Z)"""
_FILE = r'(?:"([^"\n\0]+)"|<([^<>\n\0]+)>|(\w+))'
_INCLUDE = (
    rf"(?:#[ \t]*(?:include(?:_next)?|import|embed)\b|__has_include(?:_next)?[ \t]*\()[ \t]*{_FILE}"
)
_DEFINE = r"#[ \t]*define[ \t]+(\w+)([^\n]*)"
_WHOLE_FILE_NAME = r'\s*["<]([^"<>\n\0]+)[">]\s*'


class Headers(NamedTuple):
    contents: dict[str, bytes]
    is_complete: bool  # False if a macro computes a header's name


def scan_headers(
    path: str, source: bytes, folders: Sequence[str], defines: Sequence[str]
) -> Headers:
    scan = _Scan(folders)
    for define in defines:
        name, _, value = define.partition("=")
        scan.macros.setdefault(name, set()).add(value)
    scan.read(path, source)
    while scan.follow_next():
        pass
    return Headers(scan.contents, scan.is_complete)


class _Scan:
    def __init__(self, folders: Sequence[str]) -> None:
        self.contents: dict[str, bytes] = {}
        self.macros: dict[str, set[str]] = {}
        self.is_complete = True
        self._folders = folders
        self._real_places: set[tuple[str, str]] = set()
        self._wanted: set[tuple[str, str]] = set()  # the including file's folder, and a name
        self._waiting: list[tuple[str, str]] = []
        self._by_macro: set[tuple[str, str]] = set()

    def read(self, path: str, data: bytes) -> None:
        folder = os.path.dirname(path)
        with about(path):
            text = re.sub(r"\\[ \t]*\n", "", os.fsdecode(as_utf8(data)))
        uncommented = re.sub(
            _BLOCK_COMMENT_OR_LITERAL, lambda found: found[1] or " ", text, flags=re.DOTALL
        )
        # Both, so that neither a comment inside a directive nor a "/*" inside a name hides one.
        for quoted, angled, macro in re.findall(_INCLUDE, f"{text}\n{uncommented}"):
            if macro:
                self._by_macro.add((folder, macro))
            else:
                self._want(folder, quoted or angled)
        for name, value in re.findall(_DEFINE, uncommented):
            self.macros.setdefault(name, set()).add(value.partition("//")[0])

    def follow_next(self) -> bool:
        if not self._waiting:
            self._expand_macros()
        if not self._waiting:
            return False
        beside, name = self._waiting.pop()
        for folder in (beside, *self._folders):
            path = os.path.join(folder, name)
            place = (os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            if os.path.isfile(path) and place not in self._real_places:
                self._real_places.add(place)
                self.contents[path] = read_bytes(path, MAX_FILE_BYTES)
                self.read(path, self.contents[path])
        return True

    def _want(self, folder: str, name: str) -> None:
        if (folder, name) not in self._wanted:
            self._wanted.add((folder, name))
            self._waiting.append((folder, name))

    def _expand_macros(self) -> None:
        self.is_complete = True
        for folder, macro in sorted(self._by_macro):
            for value in sorted(self.macros.get(macro, {""})):
                if name := re.fullmatch(_WHOLE_FILE_NAME, value):
                    self._want(folder, name[1])
                else:
                    self.is_complete = False
