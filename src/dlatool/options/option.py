"""One option, and how its value is read from any of the three places that give it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dlatool.errors import UsageError
from dlatool.options.values import ValueType

_Record = TypeVar("_Record")

# The parsed value of each option that was given, by its name.
Given = Mapping[str, Any]
# A value as a suite or Python writes it: a list where a flag would be repeated or have commas,
# and a mapping for NAME=VALUE.
Written = str | Sequence["Written"] | Mapping[str, str]


class Option(NamedTuple):
    flags: str  # every spelling, with spaces between
    value: ValueType | None  # None for a switch
    help: str
    many: bool = False
    alias: str = ""  # its name, where its flags make a poor one

    @property
    def flag(self) -> str:
        spellings = self.flags.replace("/", " ").split()
        return next((each for each in spellings if each.startswith("--")), spellings[0])

    @property
    def key(self) -> str:
        """As a suite writes it."""
        return self.flag.lstrip("-")

    @property
    def name(self) -> str:
        """As a keyword, and as the field of a request."""
        return self.alias or self.key.replace("-", "_")

    @property
    def has_opposite(self) -> bool:
        """Whether it is a switch for which off differs from not given."""
        return "/" in self.flags

    def parse(self, texts: Sequence[str]) -> Any:
        assert self.value is not None
        try:
            values = [self.value.parse(text) for text in texts]
        except (UsageError, ValueError) as error:
            hint = error.hint if isinstance(error, UsageError) else None
            raise UsageError(f"Invalid value for '{self.flag}': {error}", hint) from error
        if self.value.is_list:
            values = [each for several in values for each in several]
        return tuple(values) if self.many else values[-1]

    def texts_of(self, written: Written) -> list[str]:
        """What would follow each use of the flag."""
        if isinstance(written, str):
            return [written]
        if isinstance(written, Mapping):
            if len(written) > 1 and not self.many:
                raise UsageError(f"'{self.key}' takes one value", "Keep one.")
            assert self.value is not None
            return [f"{name}={self.value.escape(text)}" for name, text in written.items()]
        is_numbers = written and all(str(item).isdecimal() for item in written)
        if self.many and not (is_numbers and self.value and self.value.joins_numbers):
            return [text for item in written for text in self.texts_of(item)]
        if not all(isinstance(item, str) for item in written):
            raise UsageError(f"'{self.key}' takes plain values", "Give one list.")
        return [",".join(map(str, written))]


def record(kind: Callable[..., _Record], given: Given, /, **parts: Any) -> _Record:
    """Build a request from the options that have its fields' names, and from `parts`."""
    return kind(**{name: given[name] for name in kind.__annotations__ if name in given} | parts)


def closest(name: str, known: Iterable[str], what: str) -> str:
    """The hint for a name that is not among those known."""
    import difflib

    names = list(known)
    close = difflib.get_close_matches(name[:100].lower(), names, 1)
    return f"Did you mean '{close[0]}'?" if close else f"The {what} here are: {', '.join(names)}."
