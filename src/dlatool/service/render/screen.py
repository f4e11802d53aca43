"""Fitting a view on one screen of 24 lines and 80 columns, unless --details asks for it all."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from dlatool import messages
from dlatool.service.render.tables import Part, text, to_text

_COLUMNS = 80
_MIN_ITEMS = 2  # a line that counts the others would save nothing
_LINES = 23  # the shell's prompt takes the last


@dataclass(eq=False)
class Excerpt:
    """A part of a view that can be cut short. Its most important items come first."""

    noun: str  # for one item
    items: Sequence[Any]
    view: Callable[[Sequence[Any]], Part]

    def first(self, count: int) -> Part:
        """Show the first items, and say how many are left out."""
        shown = self.view(self.items[:count])
        hidden = len(self.items) - count
        if shown is None or hidden <= 0:
            return shown
        more = messages.counted(hidden, f"more {self.noun}")
        return Group(shown, text(f"--details shows {more}.", "dim"))


def to_screen(
    parts: Sequence[Part | Excerpt], details: bool, asked_for: Iterable[Part] = ()
) -> str:
    """Lay out a view, with its excerpts cut short so that it fits below the notes and warnings.

    What a flag has `asked_for` follows in full.
    """
    counts = {part: len(part.items) for part in parts if isinstance(part, Excerpt)}
    if not details:
        counts = {excerpt: min(count, _LINES) for excerpt, count in counts.items()}
        room = _LINES - messages.lines_told(_COLUMNS)
        while _height(_cut_short(parts, counts)) > room:
            can_shrink = [excerpt for excerpt, count in counts.items() if count > _MIN_ITEMS]
            if not can_shrink:
                break
            tallest = max(can_shrink, key=lambda part: _height([part.first(counts[part])]))
            counts[tallest] -= 1
    return to_text([*_cut_short(parts, counts), *asked_for])


def _cut_short(parts: Sequence[Part | Excerpt], counts: dict[Excerpt, int]) -> list[Part]:
    shown = []
    for part in parts:
        if isinstance(part, Excerpt):
            shown.append(part.first(counts[part]))
        else:
            shown.append(part)
    return shown


def _height(parts: list[Part]) -> int:
    """Count lines, with those that the terminal itself has to wrap."""
    height = 0
    for line in Text.from_ansi(to_text(parts, _COLUMNS)).plain.splitlines():
        height += max(1, math.ceil(cell_len(line) / _COLUMNS))
    return height
