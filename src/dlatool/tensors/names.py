"""Matches what users type to tensors, whose names may hold colons, slashes and equals signs."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import UsageError
from dlatool.messages import quoted


class NamedFile(NamedTuple):
    """Holds a [NAME=]FILE argument.

    Which equals sign ends the name, if any, depends on the model and on which files exist.
    """

    whole: str
    splits: tuple[tuple[str, str], ...]  # a name and a path for each equals sign

    @classmethod
    def parse(cls, text: str) -> "NamedFile":
        splits = []
        for index, character in enumerate(text):
            if character == "=":
                # The shell does not expand a ~ that comes after NAME=.
                splits.append((text[:index], os.path.expanduser(text[index + 1 :])))
        return cls(text, tuple(splits))

    @property
    def paths(self) -> list[str]:
        """Every path that the argument could mean."""
        return [self.whole, *(path for _, path in self.splits)]

    def resolve(self, names: Sequence[str]) -> tuple[str | None, str]:
        """Return the tensor's name, if any, and the path. An unknown name comes back as typed."""
        if os.path.lexists(self.whole):
            return None, self.whole
        for typed_name, path in reversed(self.splits):
            name = find_name(typed_name, names)
            if name:
                return name, path
        for typed_name, path in self.splits:
            if os.path.lexists(path):
                return typed_name, path
        return None, self.whole


def plain_name(name: str) -> str:
    """Drop the apostrophe that cuDLA appends to a tensor's name."""
    return name.removesuffix("'")


def find_name(typed_name: str, names: Sequence[str]) -> str | None:
    """Find a name among `names`, with or without cuDLA's apostrophe."""
    for name in (typed_name, plain_name(typed_name)):
        if name in names:
            return name
    return None


def unknown_name_error(typed_name: str, role: str, names: Sequence[str]) -> UsageError:
    """Make the error for a name that no input, output or tensor (the `role`) has."""
    return UsageError(
        f"the model has no {role} named '{typed_name}'", f"Use one of: {quoted(names)}."
    )
