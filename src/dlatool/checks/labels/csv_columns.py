"""Reads CSV with a heading, as spreadsheets and pandas save labels and lists of classes."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import FileError

# What pandas calls the column of its row numbers.
INDEX_HEADINGS = ("", "unnamed_0", "index")
# The heading that pandas writes for a column without a name.
UNNAMED_SERIES = r'("")?[,;\t]"?0"?'

_DELIMITERS = "\t;,"


class Column(NamedTuple):
    """Holds one column of a table."""

    heading: str  # in lower case, with _ between its words
    cells: list[str]

    @property
    def is_numbers(self) -> bool:
        return all(map(is_number, self.cells))


def is_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", text) is not None


def whole_number(text: str) -> int | None:
    """Parses a whole number, also as the float that numpy, pandas or a spreadsheet may write."""
    if not re.fullmatch(r"\d{1,9}(\.\d{0,20})?([eE]\+0\d)?", text):
        return None
    number = float(text)
    if not number.is_integer():
        return None
    return int(number)


def without_sep_line(text: str) -> str:
    """Blanks Excel's first line, such as "sep=;", so that the other lines keep their numbers."""
    found = re.match(r'"?sep=(.)"?[ ,;\t]*(?=\n)', text, re.IGNORECASE)
    if not found:
        return text
    rest = text[found.end() :]
    delimiter = found[1]
    if delimiter in _DELIMITERS:
        return rest
    return rest.replace(delimiter, "\t")


def as_heading(text: str) -> str:
    """Puts a heading in lower case, with _ between its words."""
    return "_".join(re.findall(r"[^\W_]+", text.lower()))


def columns_of(heading: str, rows: Sequence[str]) -> list[Column]:
    """Returns the columns that are not blank, or none if any row has too few or too many cells."""
    delimiter = next((mark for mark in _DELIMITERS if mark in heading), None)
    if delimiter is None or not rows:
        return []
    try:
        table = list(csv.reader([heading, *rows], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise FileError(f"it is not CSV: {error}") from error
    if len(table) != 1 + len(rows) or len(set(map(len, table))) > 1:
        return []
    columns = []
    for title, *cells in zip(*table, strict=True):
        column = Column(as_heading(title), _tidy(cells))
        if column.heading or any(column.cells):
            columns.append(column)
    return columns


def _tidy(cells: list[str]) -> list[str]:
    """Strips the cells, and rewrites a column of whole numbers such as 3.0 as plain integers."""
    cells = [cell.strip() for cell in cells]
    if all(map(is_number, cells)) or any(whole_number(cell) is None for cell in cells):
        return cells
    return [str(whole_number(cell)) for cell in cells]
