"""Matching what users type to tensors, whose names may hold colons, slashes and equals signs."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import UsageError
from dlatool.messages import quoted


class NamedFile(NamedTuple):
    """[NAME=]FILE. Which equals sign ends the name, if any, depends on the model and the disk."""

    whole: str
    splits: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "NamedFile":
        places = (at for at, char in enumerate(text) if char == "=")
        # The shell does not expand a ~ that comes after NAME=.
        return cls(text, tuple((text[:at], os.path.expanduser(text[at + 1 :])) for at in places))

    @property
    def paths(self) -> list[str]:
        """Each that it could mean."""
        return [self.whole, *(path for _, path in self.splits)]

    def resolve(self, names: Sequence[str]) -> tuple[str | None, str]:
        """A NAME that is not among `names` is returned as it was typed."""
        if os.path.lexists(self.whole):
            return None, self.whole
        for given, path in reversed(self.splits):
            if name := find_name(given, names):
                return name, path
        existing = (split for split in self.splits if os.path.lexists(split[1]))
        return next(existing, (None, self.whole))


def plain_name(name: str) -> str:
    """Drop the apostrophe that cuDLA appends to a tensor's name."""
    return name.removesuffix("'")


def find_name(given: str, names: Sequence[str]) -> str | None:
    return next((name for name in (given, plain_name(given)) if name in names), None)


def unknown_name(given: str, role: str, names: Sequence[str]) -> UsageError:
    return UsageError(f"the model has no {role} named '{given}'", f"Use one of: {quoted(names)}.")
