"""What all reports share."""

import dataclasses
from collections.abc import Callable
from typing import Any

# Called with the work done so far and its total.
Progress = Callable[[int, int], None]

OMITTED_WHEN_NONE = "omitted when None"
OMITTED = "omitted"


def optional() -> Any:
    """A field that JSON and YAML leave out when it was not asked for. Elsewhere None is null."""
    return dataclasses.field(default=None, metadata={OMITTED_WHEN_NONE: True})


def unreported() -> Any:
    """A field for Python alone."""
    return dataclasses.field(repr=False, metadata={OMITTED: True})


def no_progress(done: int, total: int) -> None:
    """For callers that show none."""
