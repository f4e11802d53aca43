"""The building blocks of every view. Text from files is never read as markup, or cut short."""

import io
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from dlatool.messages import printable

Cell = str | Text | None

# In a pipe, a row stays on one line for grep's sake.
_PIPE_WIDTH = 10_000
# Rich takes half a millisecond to lay out a row.
_MAX_ROWS_FOR_RICH = 300
_WIDEST_PADDING = 48
_GAP = 2
_SHORT_NAME = 10


class _Page(io.StringIO):
    """Stands in for stdout, so that rich chooses its colours and lines but writes nothing."""

    encoding = getattr(sys.stdout, "encoding", "utf-8")

    def isatty(self) -> bool:
        return sys.stdout is not None and sys.stdout.isatty()


def to_text(parts: Iterable[RenderableType | None]) -> str:
    """The parts as they should appear on stdout, with a blank line between them."""
    page = _Page()
    width = _terminal_width() if page.isatty() else _PIPE_WIDTH
    console = Console(file=page, width=width, markup=False, highlight=False, emoji=False)
    for part in parts:
        if part is not None:
            console.print(part, crop=False)
            console.print()
    return "".join(f"{line.rstrip()}\n" for line in page.getvalue().rstrip().split("\n"))


def _terminal_width() -> int | None:
    """rich would ask descriptor 1, which is no longer stdout. It reads COLUMNS by itself."""
    if "COLUMNS" in os.environ:
        return None
    return os.get_terminal_size(sys.stdout.fileno()).columns or None


def text(words: Cell, style: str = "") -> Text:
    if isinstance(words, Text):
        return words
    return Text("-" if words is None else printable(words), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> RenderableType | None:
    """A header that starts with ">" aligns its column right. Empty columns are left out."""
    listed = list(rows)
    if not listed:
        return None
    shown = [at for at in range(len(headers)) if any(row[at] is not None for row in listed)]
    kept = [headers[at] for at in shown], [[text(row[at]) for at in shown] for row in listed]
    return _long_table(*kept) if len(listed) > _MAX_ROWS_FOR_RICH else _Table(*kept)


class _Table:
    """No name is broken across lines to keep a row on one. It gets a line of its own instead."""

    def __init__(self, headers: Sequence[str], rows: Sequence[Sequence[Text]]) -> None:
        self._headers, self._rows = headers, rows

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        least = {
            at: self._width(at, by_words=not header.startswith(">"))
            for at, header in enumerate(self._headers)
        }
        lifted = []
        while sum(least.values()) + _GAP * (len(least) - 1) > options.max_width:
            widest = max(least, key=least.__getitem__)
            if (
                self._headers[widest].startswith(">")
                or len(least) == 1
                or least[widest] <= _SHORT_NAME
            ):
                break
            lifted.append(widest)
            del least[widest]
        if lifted:
            yield from self._stacked(sorted(lifted), list(least))
        else:
            yield self._side_by_side(least, options.max_width)

    def _width(self, column: int, by_words: bool = False) -> int:
        cells = [
            self._headers[column].removeprefix(">"),
            *(row[column].plain for row in self._rows),
        ]
        return max(
            cell_len(part)
            for cell in cells
            for part in (cell.split() or [""] if by_words else [cell])
        )

    def _side_by_side(self, least: dict[int, int], room: int) -> Table:
        """What is left over goes to the narrowest columns first, and the rest wrap at spaces."""
        widths, spare = dict(least), room - sum(least.values()) - _GAP * (len(least) - 1)
        for at in sorted(least, key=self._width):
            widths[at] += (extra := max(0, min(spare, self._width(at) - least[at])))
            spare -= extra
        result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for at, header in enumerate(self._headers):
            is_figure = header.startswith(">")
            result.add_column(
                text(header.removeprefix(">")),
                justify="right" if is_figure else "left",
                overflow="fold",
                no_wrap=is_figure,
                width=widths[at] if spare >= 0 else None,
            )
        for row in self._rows:
            result.add_row(*row)
        return result

    def _stacked(self, lifted: list[int], kept: list[int]) -> Iterator[Text]:
        widths = {at: self._width(at) for at in kept}

        def line(cells: Sequence[Text]) -> Text:
            padded = [cells[at].copy() for at in kept]
            for at, cell in zip(kept, padded, strict=True):
                cell.align("right" if self._headers[at].startswith(">") else "left", widths[at])
            return (
                Text(" " * _GAP) + Text(" " * _GAP).join(padded)
                if 0 in lifted
                else Text(" " * _GAP).join(padded)
            )

        if 0 in lifted:
            yield text(self._headers[0], "bold")
        yield line([text(header.removeprefix(">"), "bold") for header in self._headers])
        for row in self._rows:
            yield from row[:1] if 0 in lifted else ()
            yield line(row)
            yield from (Text(f"  {self._headers[at]}: ") + row[at] for at in lifted if at)


def _long_table(headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Segments:
    """Padded columns that are left for the terminal to wrap."""
    lines = [[header.removeprefix(">") for header in headers]]
    lines += [[text(cell).plain.replace("\n", ", ") for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*lines, strict=True)]
    aligners = [str.rjust if header.startswith(">") else str.ljust for header in headers]
    return Segments(
        Segment(
            "  ".join(
                align(cell, width)
                for align, cell, width in zip(aligners, line, widths, strict=True)
            )
            + "\n"
        )
        for line in lines
    )


def facts(pairs: Iterable[tuple[str, Cell]]) -> Table:
    """Labelled values, without those that are None."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in pairs:
        if value is not None:
            grid.add_row(text(label), text(value))
    return grid


def command_line(command: str) -> Text:
    """Left for the terminal to wrap, so that it can be copied whole."""
    return Text(printable(command), no_wrap=True, overflow="ignore")


def captioned(caption: str, command: str) -> Group:
    return Group(text(caption), command_line(f"  {command}"))


def number(value: float | None, digits: int = 4) -> str | None:
    if value is None:
        return None
    if isinstance(value, int) or (math.isfinite(value) and 10**digits <= abs(value) < 1e9):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"
