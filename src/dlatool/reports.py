"""What all reports share."""

import dataclasses
from collections.abc import Callable
from typing import Any

# Called with the work done so far and its total, in the phase that `messages.phase` last named.
Progress = Callable[[int, int], None]

OMITTED_WHEN_NONE = "omitted when None"
OMITTED = "omitted"
_MAX_REPR_CHARACTERS = 120
INLINED = "inlined"


class ShortRepr:
    """Gives a report a `repr` of one line, in place of every table and list that it holds."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        # `dataclass` writes its own `__repr__` unless the class itself has one.
        setattr(cls, "__repr__", _short_repr)  # noqa: B010


def _short_repr(report: Any) -> str:
    """Show `passed`, and then as many of the plain fields as fit."""
    names = [field.name for field in dataclasses.fields(report) if field.repr]
    names.sort(key=lambda name: name != "passed")
    text = f"{type(report).__name__}("
    for name in names:
        value = getattr(report, name)
        if isinstance(value, bool | int | float | str):
            shown = f"{name}={value!r}, "
            if len(text + shown) <= _MAX_REPR_CHARACTERS:
                text += shown
    return f"{text}...)"


class Checked:
    """A report with `passed`, which is falsy if a check failed, so that `assert report` works."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return getattr(self, "passed") is not False  # noqa: B009


def optional() -> Any:
    """A field that JSON and YAML leave out when it was not asked for. Elsewhere None is null."""
    return dataclasses.field(default=None, metadata={OMITTED_WHEN_NONE: True})


def unreported() -> Any:
    """A field that Python callers see, and JSON and YAML leave out."""
    return dataclasses.field(repr=False, metadata={OMITTED: True})


def inlined() -> Any:
    """A dictionary whose items JSON and YAML show as if they were fields."""
    return dataclasses.field(default_factory=dict, metadata={INLINED: True})


def no_progress(done: int, total: int) -> None:
    """Ignore progress, for callers that show none."""
