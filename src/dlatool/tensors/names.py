"""Matching what users type to tensors, whose names may hold colons, slashes and equals signs."""

import os
from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.messages import quoted
from dlatool.tensors.layouts import plain_name


def find_name(given: str, names: Sequence[str]) -> str | None:
    return next((name for name in (given, plain_name(given)) if name in names), None)


def split_named_file(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Read [NAME=]FILE. A NAME that is not among `names` is returned as it was typed."""
    if os.path.lexists(argument):
        return None, argument
    splits = _splits(argument)
    for given, path in reversed(splits):
        if name := find_name(given, names):
            return name, path
    return next(
        ((given, path) for given, path in splits if os.path.lexists(path)), (None, argument)
    )


def readings_of(argument: str) -> list[str]:
    """Each path that [NAME=]FILE could mean."""
    return [argument, *(path for _, path in _splits(argument))]


def _splits(argument: str) -> list[tuple[str, str]]:
    # The shell does not expand a ~ that comes after NAME=.
    return [
        (argument[:at], os.path.expanduser(argument[at + 1 :]))
        for at, char in enumerate(argument)
        if char == "="
    ]


def unknown_name(given: str, role: str, names: Sequence[str]) -> UsageError:
    return UsageError(f"the model has no {role} named '{given}'", f"Use one of: {quoted(names)}.")
