"""CSV with a heading, as spreadsheets and pandas save labels and lists of classes."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import FileError

# What pandas calls the column of its row numbers.
INDEX_HEADINGS = ("", "unnamed_0", "index")
# The heading that it writes for a column without a name.
UNNAMED_SERIES = r'("")?[,;\t]"?0"?'

_DELIMITERS = "\t;,"


class Column(NamedTuple):
    """One column of a table."""

    heading: str  # in lower case, with _ between its words
    cells: list[str]

    @property
    def is_numbers(self) -> bool:
        return all(map(is_number, self.cells))


def is_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", text) is not None


def whole_number(text: str) -> int | None:
    """Also in floating point, as numpy.savetxt, pandas and spreadsheets can write one."""
    if not re.fullmatch(r"\d{1,9}(\.\d{0,20})?([eE]\+0\d)?", text):
        return None
    return int(float(text)) if float(text).is_integer() else None


def without_sep_line(text: str) -> str:
    """Excel's first line, as in sep=; is left blank, so that the others keep their numbers."""
    found = re.match(r'"?sep=(.)"?[ ,;\t]*(?=\n)', text, re.IGNORECASE)
    if not found:
        return text
    rest = text[found.end() :]
    return rest if found[1] in _DELIMITERS else rest.replace(found[1], "\t")


def as_heading(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text.lower()))


def columns_of(heading: str, rows: Sequence[str]) -> list[Column]:
    """Those that are not blank. There are none unless each row has a cell for each heading."""
    delimiter = next((mark for mark in _DELIMITERS if mark in heading), None)
    if delimiter is None or not rows:
        return []
    try:
        table = list(csv.reader([heading, *rows], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise FileError(f"it is not CSV: {error}") from error
    if len(table) != 1 + len(rows) or len(set(map(len, table))) > 1:
        return []
    columns = (
        Column(as_heading(title), _tidied(cells)) for title, *cells in zip(*table, strict=True)
    )
    return [column for column in columns if column.heading or any(column.cells)]


def _tidied(cells: list[str]) -> list[str]:
    """Whole numbers that were written in floating point become plain."""
    cells = [cell.strip() for cell in cells]
    if all(map(is_number, cells)) or any(whole_number(cell) is None for cell in cells):
        return cells
    return [str(whole_number(cell)) for cell in cells]
