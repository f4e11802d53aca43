"""An option, and how its value is read from a command line, a suite or Python."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dlatool.errors import UsageError
from dlatool.options.values import ValueType

# The parsed value of each option that the user gave, by the option's name.
Given = Mapping[str, Any]
# A value as a suite or Python writes it: a list where a flag would be repeated or have commas,
# and a mapping for NAME=VALUE.
Written = str | Sequence["Written"] | Mapping[str, str]

# In place of a value type, for an option that is only on or off.
SWITCH = None

_CHECK_PREFIXES = ("min_", "max_")
_OTHER_CHECKS = ("baseline", "expect", "labels", "require")


class Option(NamedTuple):
    """Makes a request's field a flag, a suite key and a Python keyword.

        limit: Annotated[int | None, Option(count(1), "Use only the first N samples.")] = None

    That field is `--limit` on the command line, `limit:` in a suite and `limit=` in Python.
    """

    value: ValueType | None
    help: str = ""
    # Every spelling, with spaces between. The default is the field's name, as a long flag.
    flags: str = ""
    many: bool = False  # it may be repeated, and its field is a tuple
    heading: str = ""  # in the help; the default is that of the enclosing `Nested`
    needs: tuple[str, ...] = ()  # the options without which it has nothing to act on
    required: bool = False  # on the command line
    is_keyword: bool = True  # whether Python takes it
    name: str = ""  # of its field; `options_of` fills it in

    @property
    def spellings(self) -> list[str]:
        if not self.flags:
            return [flag_for(self.name)]
        return self.flags.replace("/", " ").split()

    @property
    def flag(self) -> str:
        """The spelling for messages: the long one, if there is one."""
        for spelling in self.spellings:
            if spelling.startswith("--"):
                return spelling
        return self.spellings[0]

    @property
    def key(self) -> str:
        """The spelling in a suite."""
        return self.flag.lstrip("-")

    @property
    def has_opposite(self) -> bool:
        """Whether it is a switch such as --lto/--no-lto, for which off differs from not given."""
        return "/" in self.flags

    def is_turned_on_by(self, flag: str) -> bool:
        """Whether that flag of a switch turns it on, as all do but the --no- of a pair."""
        return not (self.has_opposite and flag.startswith("--no-"))

    @property
    def is_check(self) -> bool:
        """Whether results are checked against it, so that it must never be dropped quietly."""
        return self.name.startswith(_CHECK_PREFIXES) or self.name in _OTHER_CHECKS

    def parse(self, texts: Sequence[str]) -> Any:
        """The value for the field, from the text after each use of the flag."""
        assert self.value is not None
        try:
            values = [self.value.parse(text) for text in texts]
        except UsageError as error:
            raise UsageError(f"invalid value for {self.flag}: {error}", error.hint) from error
        except ValueError as error:
            raise UsageError(f"invalid value for {self.flag}: {error}") from error
        if self.value.is_list:
            values = [item for items in values for item in items]
        if self.many:
            return tuple(values)
        return values[-1]

    def texts_of(self, written: Written) -> list[str]:
        """Turn a value from a suite or Python into the text after each use of the flag."""
        assert self.value is not None
        if isinstance(written, str):
            return [written]
        if isinstance(written, Mapping):
            if len(written) > 1 and not self.many:
                raise UsageError(f"'{self.key}' takes one value", "Remove all but one entry.")
            return [f"{name}={self.value.escape(text)}" for name, text in written.items()]
        is_numbers = bool(written) and all(str(item).isdecimal() for item in written)
        is_one_value = is_numbers and self.value.joins_numbers
        if self.many and not is_one_value:
            return [text for item in written for text in self.texts_of(item)]
        if not all(isinstance(item, str) for item in written):
            raise UsageError(f"'{self.key}' takes plain values", "Give one list, with no nesting.")
        return [",".join(map(str, written))]


def flag_for(name: str) -> str:
    """The long flag that a field's name gives: --min-cosine for min_cosine."""
    return "--" + name.replace("_", "-")


def closest(name: str, known: Iterable[str], what: str) -> str:
    """Make the hint for an unknown name: the closest known name, or else all of them."""
    import difflib

    names = list(known)
    close = difflib.get_close_matches(name[:100].lower(), names, 1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"The {what} here are: {', '.join(names)}."
