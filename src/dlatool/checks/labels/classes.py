"""Holds the names of a network's classes, and finds a class by any of its names."""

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
    """Maps between class indices and names. A class may have several spellings."""

    def __init__(self, spellings: Sequence[Sequence[str]], numbers: Iterable[int] = ()) -> None:
        """Each class is shown by its first spelling. `numbers` are those that its file gave."""
        self._index_by_number = {number: index for index, number in enumerate(numbers)}
        self.names = [of_class[0] for of_class in spellings]
        self._indices: dict[str, set[int]] = {}
        for index, of_class in enumerate(spellings):
            for spelling in of_class:
                self._indices.setdefault(_normalise(spelling), set()).add(index)
        self.longest = max(map(len, self._indices), default=0)  # of the spellings

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and _normalise(name) in self._indices

    def index_of(self, name: str) -> int:
        indices = self._indices.get(_normalise(name), set())
        if len(indices) > 1:
            raise FileError(
                f"'{name}' is the name of several classes: {sorted(indices)}",
                "Use a synset file's identifiers, or give each class a name of its own.",
            )
        if not indices:
            raise FileError(f"'{name}' is not among the classes", self._hint_for_unknown(name))
        return min(indices)

    def check_unambiguous(self, labels: Collection[int]) -> None:
        """Refuses labels that could count from 0, or be the list's own numbers, such as COCO's."""
        listed = self._index_by_number
        if not all(label in listed and label < len(listed) for label in labels):
            return
        ambiguous = [label for label in labels if listed[label] != label]
        if ambiguous:
            label = min(ambiguous)
            raise FileError(
                f"its label {label} could be '{self.names[label]}', counting from 0, or "
                f"'{self.names[listed[label]]}', which has that number in --classes",
                "Give the labels as names, or number both files from 0.",
            )

    def _hint_for_unknown(self, name: str) -> str:
        import difflib

        if UNREADABLE in name:
            return SAVE_AS_UTF8
        close = difflib.get_close_matches(name[:100], self._indices, 1)
        if close:
            return f"Did you mean '{close[0]}'?"
        return "Check --classes."


def name_of(index: int | None, names: Classes | None) -> str | None:
    """Returns a class's name, if it has one."""
    if names and index is not None and 0 <= index < len(names.names):
        return names.names[index]
    return None


def _normalise(name: str) -> str:
    """Makes names that look the same equal. macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFD", name).replace("\u00a0", " ")


def read_classes(path: str, counts: Collection[int]) -> Classes:
    """Reads --classes. The file must name one of `counts` classes, unless that is empty."""
    data = read_bytes(path, _MAX_FILE_BYTES)
    with about(path, _FORMS):
        kind = detect.identify(data)
        if kind not in (detect.TEXT, detect.UNKNOWN):
            raise FileError(f"it is {kind.description}", kind.hint)
        text = decode_text(data)
        listed = parse_classes(text, counts)
        if counts and len(listed) not in counts:
            hint = None
            if len(listed) + 1 in counts:
                hint = "If the network has a class for the background, add a first line for it."
            raise FileError(
                f"it names {len(listed):,} classes, but the output has {min(counts):,}", hint
            )
    if UNREADABLE in text:
        messages.warn(f"{path} has a byte that is not UTF-8. {SAVE_AS_UTF8}")
    return Classes(list(listed.values()), listed)
