"""The names of a network's classes."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence

from dlatool import messages
from dlatool.checks.labels.class_lists import parse_classes
from dlatool.errors import FileError, about
from dlatool.files.reading import read_bytes
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text
from dlatool.formats import detect

# In a mask, this marks the pixels that do not count.
IGNORED_CLASS = 255

_MAX_FILE_BYTES = 64 << 20
_FORMS = "Give a name on each line, in the order of the classes, or a synset file."


class Classes:
    def __init__(self, spellings: Sequence[Sequence[str]], numbers: Iterable[int] = ()) -> None:
        """Each class's spellings have the one to show first. `numbers` are those in a list."""
        self._index_by_number = {number: index for index, number in enumerate(numbers)}
        self.names = [each[0] for each in spellings]
        self._indices: dict[str, set[int]] = {}
        for index, each in enumerate(spellings):
            for spelling in each:
                self._indices.setdefault(_key(spelling), set()).add(index)
        self.longest = max(map(len, self._indices), default=0)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and _key(name) in self._indices

    def index_of(self, name: str) -> int:
        indices = self._indices.get(_key(name), set())
        if len(indices) > 1:
            raise FileError(
                f"'{name}' is the name of several classes: {sorted(indices)}",
                "Use a synset file's identifiers, or give each class a name of its own.",
            )
        if not indices:
            import difflib

            close = difflib.get_close_matches(name[:100], self._indices, 1)
            hint = f"Did you mean '{close[0]}'?" if close else "Check --classes."
            raise FileError(
                f"'{name}' is not among the classes", SAVE_AS_UTF8 if UNREADABLE in name else hint
            )
        return min(indices)

    def check_one_reading(self, labels: Collection[int]) -> None:
        """Refuse labels that could count from 0, or be the list's own numbers, such as COCO's."""
        listed = self._index_by_number
        if not all(label in listed and label < len(listed) for label in labels):
            return
        if differing := [label for label in labels if listed[label] != label]:
            label = min(differing)
            raise FileError(
                f"its label {label} could be '{self.names[label]}', counting from 0, or "
                f"'{self.names[listed[label]]}', which has that number in --classes",
                "Give the labels as names, or number both files from 0.",
            )


def name_of(index: int | None, names: Classes | None) -> str | None:
    """Returns a class's name, if it has one."""
    if names and index is not None and 0 <= index < len(names.names):
        return names.names[index]
    return None


def _key(name: str) -> str:
    """Equal for names that look the same: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFD", name).replace("\u00a0", " ")


def read_classes(path: str, counts: Collection[int]) -> Classes:
    """It must name as many as one of the outputs has, if any `counts` are known."""
    data = read_bytes(path, _MAX_FILE_BYTES)
    with about(path, _FORMS):
        if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN):
            raise FileError(f"it is {kind.description}", kind.hint)
        text = decode_text(data)
        listed = parse_classes(text, counts)
        if counts and len(listed) not in counts:
            hint = "If the network has a class for the background, add a first line for it."
            raise FileError(
                f"it names {len(listed):,} classes, and the output has {min(counts):,}",
                hint if len(listed) + 1 in counts else None,
            )
    if UNREADABLE in text:
        messages.warn(f"{path} has a byte that is not UTF-8. {SAVE_AS_UTF8}")
    return Classes(list(listed.values()), listed)
