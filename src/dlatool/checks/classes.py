"""The names of a network's classes."""

import json
import re
from collections.abc import Collection, Sequence

from dlatool import messages
from dlatool.errors import FileError, about
from dlatool.files.reading import read_bytes
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text
from dlatool.formats import detect

_MAX_FILE_BYTES = 64 << 20
_FORMS = "Give a name on each line, in the order of the classes, or a synset file."
_SYNSET = r"(n\d{8})[\s,:]+(.+)"
_NUMBER_FIRST = r"(?P<number>\d{1,9})\s*[\s,;:.]\s*(?P<name>.+)"
_NUMBER_LAST = r"(?P<name>.*[^\s,;:])[\s,;:]+(?P<number>\d{1,9})"


class Classes:
    def __init__(self, spellings: Sequence[Sequence[str]]) -> None:
        """Each class's own come with the one to show first."""
        self.names = [each[0] for each in spellings]
        self._indices: dict[str, set[int]] = {}
        for index, each in enumerate(spellings):
            for spelling in each:
                self._indices.setdefault(spelling, set()).add(index)
        self.longest = max(map(len, self._indices), default=0)

    def __contains__(self, name: str) -> bool:
        return name in self._indices

    def index_of(self, name: str) -> int:
        indices = self._indices.get(name, set())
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


def read_classes(path: str, counts: Collection[int]) -> Classes:
    """It must name as many as one of the outputs has."""
    data = read_bytes(path, _MAX_FILE_BYTES)
    with about(path, _FORMS):
        if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN):
            raise FileError(f"it is {kind.description}", kind.hint)
        text = decode_text(data)
        spellings = (
            _from_json(text) if re.match(r'\s*[\[{]\s*["\[]', text) else _from_lines(text, counts)
        )
        if len(spellings) not in counts:
            hint = "If the network has a class for the background, add a first line for it."
            raise FileError(
                f"it names {len(spellings):,} classes, and the output has {min(counts):,}",
                hint if len(spellings) + 1 in counts else None,
            )
    if UNREADABLE in text:
        messages.warn(f"{path} has a byte that is not UTF-8. {SAVE_AS_UTF8}")
    return Classes(spellings)


def _from_lines(text: str, counts: Collection[int]) -> list[list[str]]:
    """A blank line or a "#" can be a class, as in a table of characters. The count tells."""
    if re.match(r"\s*{\s*\d+\s*:", text):  # as Python prints a dict
        text = text.strip().removeprefix("{").removesuffix("}")
    lines = [line.strip() for line in text.rstrip().split("\n")]
    filled = [line for line in lines if line.strip(",;")]
    uncommented = [line for line in filled if not line.startswith("#")]
    lines = next(
        (each for each in (uncommented, filled, lines) if len(each) in counts), uncommented
    )
    names = _by_number(lines, _NUMBER_FIRST) or lines
    # In "zone 1" and "zone 2", the number is part of the name.
    if names is lines and len(set(bare := _by_number(lines, _NUMBER_LAST))) == len(lines):
        names = bare
    return [_spellings_of(name) for name in names]


def _by_number(lines: list[str], pattern: str) -> list[str]:
    """Their names, if the lines are numbered from 0 or from 1, in any order."""
    found = filter(None, (re.fullmatch(pattern, line) for line in lines))
    names = {int(each["number"]): each["name"] for each in found}
    if any(sorted(names) == list(range(first, first + len(lines))) for first in (0, 1)):
        return [names[number] for number in sorted(names)]
    return []


def _spellings_of(line: str) -> list[str]:
    name = line.rstrip(",;\t").strip("\"'") or line
    if synset := re.fullmatch(_SYNSET, name):
        words = synset[2].strip("\"'")
        return [words.partition(",")[0].strip(), words, synset[1]]
    return [name]


def _from_json(text: str) -> list[list[str]]:
    """A list, or a mapping by number, as Keras's and Hugging Face's are."""
    try:
        document = json.loads(text)
        if isinstance(document, dict):
            document = document.get("id2label", document)
            document = [document[str(at)] for at in range(len(document))]
        return [
            list(map(str, each[::-1])) if isinstance(each, list) and each else [str(each)]
            for each in document
        ]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FileError(
            f"it is not a JSON list of names, or a mapping by number: {error!r}"
        ) from error
