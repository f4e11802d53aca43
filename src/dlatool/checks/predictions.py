"""Writes --predictions: a row of CSV for each sample, from the metrics' columns."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

# These come after the file in every such table, even if they are blank.
_FIXED_HEADINGS = ("label", "prediction", "score")
# A spreadsheet would take a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def predictions_csv(files: Sequence[str], columns: Mapping[str, Iterable[str]]) -> bytes:
    table: dict[str, Iterable[str]] = {"file": map(_file_cell, files)}
    for heading in _FIXED_HEADINGS:
        table[heading] = [""] * len(files)
    table.update(columns)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table)
    writer.writerows(zip(*table.values(), strict=True))
    return text.getvalue().encode(errors="surrogateescape")


def number_cells(values: Iterable[float]) -> Iterable[str]:
    """Formats a column of numbers with all the digits that float32 has."""
    return (f"{value:.9g}" for value in values)


def text_cells(texts: Iterable[str]) -> Iterable[str]:
    """Formats a column of text so that a spreadsheet takes none of it for a formula."""
    return map(_text_cell, texts)


def _text_cell(text: str) -> str:
    if text.startswith(_FORMULA_STARTS) and len(text) > 1:
        return f"'{text}"
    return text


def _file_cell(file: str) -> str:
    if file.startswith(_FORMULA_STARTS):
        return f"./{file}"
    return file
