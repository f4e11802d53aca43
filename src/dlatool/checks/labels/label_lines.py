"""Parses the lines of a file of labels, as people and pandas write them."""

import re
from typing import NamedTuple

from dlatool.checks.labels.classes import Classes
from dlatool.checks.labels.csv_columns import (
    INDEX_HEADINGS,
    UNNAMED_SERIES,
    Column,
    columns_of,
    whole_number,
    without_sep_line,
)
from dlatool.checks.labels.label_columns import (
    LABEL_HEADING,
    file_column,
    label_column,
    other_columns,
)
from dlatool.errors import FileError, about

_SEPARATORS = " \t,;"
_PADDING = f"{_SEPARATORS}\u00a0"
_INDEX = r"(\d+)[,;\t]\s*(.+)"

_NumberedLine = tuple[int, str]


class Line(NamedTuple):
    """Holds one sample's label."""

    file: str  # or an id; empty if the line names neither
    label: int


class LabelFile(NamedTuple):
    """Holds all the labels of a file, in the file's order."""

    lines: list[Line]
    has_row_numbers: bool = False  # if in place of files it has pandas' index
    is_shuffled: bool = False  # if its index or its ids are out of order


class _Row(NamedTuple):
    number: int  # of the line
    file: str
    label: str


def parse_lines(text: str, classes: Classes | None, numbers_are_files: bool) -> LabelFile:
    """Parses a file of labels. `numbers_are_files` if samples have names like 000123.jpg."""
    lines = []
    for number, line in enumerate(without_sep_line(text).split("\n"), 1):
        line = line.strip(" \u00a0")
        if line.strip(_PADDING) and not _is_comment(line, classes):
            lines.append((number, line))
    heading = ""
    if lines and _is_heading(lines[0][1], classes):
        _, heading = lines.pop(0)
    columns = columns_of(heading, [line for _, line in lines])
    if len(columns) > 1:
        return _from_table(columns, [number for number, _ in lines], classes)
    lines = _without_index(lines, numbers_are_files)
    rows = [_as_row(number, line.strip(_PADDING), classes) for number, line in lines]
    are_names = _are_names(rows, classes)
    for row in rows:
        _check_one_label(row, numbers_are_files, are_names)
    return LabelFile(_resolve_labels(rows, classes))


def _is_comment(line: str, classes: Classes | None) -> bool:
    return line.lstrip(_PADDING).startswith("#") and not (classes and line in classes)


def _is_heading(line: str, classes: Classes | None) -> bool:
    file, last = _split(line.strip(_PADDING))
    if re.fullmatch(UNNAMED_SERIES, line) or line.startswith("Unnamed: 0"):  # pandas' own
        return True
    if whole_number(last) is not None:
        return False
    if classes and _split_at_name(line.strip(_PADDING), classes):
        return False
    if classes or not file:
        words = re.findall(r"\w+", line.lower())
        return line[0] in ",;\t" or any(re.fullmatch(LABEL_HEADING, word) for word in words)
    return not re.search(r"\d", line)


def _from_table(columns: list[Column], numbers: list[int], classes: Classes | None) -> LabelFile:
    index = [column for column in columns if column.heading in INDEX_HEADINGS]
    named = [column for column in columns if column not in index]
    if not named:
        named = [index.pop()]
    labels = label_column(named, has_names=classes is not None)
    others = other_columns(named, labels)
    files = file_column(others)
    blank = Column("", [""] * len(numbers))
    keys = files or [*reversed(index), *others, blank][0]
    rows = list(map(_Row, numbers, keys.cells, labels.cells))
    ids = [column for column in others if column.heading == "id"]
    return LabelFile(
        _resolve_labels(rows, classes),
        has_row_numbers=keys in index,
        is_shuffled=any(map(_is_shuffled, (keys, *index, *ids))),
    )


def _is_shuffled(column: Column) -> bool:
    if not column.is_numbers:
        return False
    numbers = list(map(int, column.cells))
    return numbers != sorted(numbers) and len(set(numbers)) == len(numbers)


def _without_index(rows: list[_NumberedLine], numbers_are_files: bool) -> list[_NumberedLine]:
    """Drops a first column that counts the rows, as pandas writes, unless it names the files."""
    if len(rows) < 2:
        return rows
    rests = []
    for position, (_, line) in enumerate(rows):
        found = re.fullmatch(_INDEX, line)
        if not found or found[1] != str(position):
            return rows
        rests.append(found[2].strip(_PADDING))
    if numbers_are_files and not any(re.search(r"[,;\t]", rest) for rest in rests):
        return rows
    return [(number, rest) for (number, _), rest in zip(rows, rests, strict=True)]


def _split(line: str) -> tuple[str, str]:
    """Splits a line at its last separator, into a file and a label."""
    last = max(line.rfind(separator) for separator in _SEPARATORS) + 1
    return _file_in(line[:last]), line[last:].strip("\"'")


def _file_in(text: str) -> str:
    return text.strip(f"{_SEPARATORS}\"'")


def _split_at_name(line: str, classes: Classes) -> tuple[str, str] | None:
    """Splits a line before the class name that ends it.

    A name can have spaces and commas, so the longest wins: "hot dog" over "dog".
    """
    for start in range(max(0, len(line) - classes.longest - 2), len(line)):
        if start and line[start - 1] not in _SEPARATORS:
            continue
        name = line[start:].strip("\"'")
        if name in classes:
            return _file_in(line[:start]), name
    return None


def _as_row(number: int, line: str, classes: Classes | None) -> _Row:
    named = _split_at_name(line, classes) if classes else None
    return _Row(number, *(named or _split(line)))


def _check_one_label(row: _Row, numbers_are_files: bool, are_names: bool) -> None:
    """Refuses two numbers on a line with no heading, since either could be the class."""
    is_file = row.file.isdecimal() and (numbers_are_files or are_names)
    if not is_file and re.fullmatch(r"(.*\.[A-Za-z]+[\s,;\"])?[-\d\s,;.\"]+", row.file):
        raise FileError(
            f"line {row.number} has more than one number that could be the class",
            "Add a first line of headings, as in id,label.",
        )


def _are_names(rows: list[_Row], classes: Classes | None) -> bool:
    """Says whether the labels are names, and not numbers. A class's name can be a number."""
    known = [row.label for row in rows if classes and row.label in classes]
    return len(known) == len(rows) or any(whole_number(label) is None for label in known)


def _resolve_labels(rows: list[_Row], classes: Classes | None) -> list[Line]:
    names = classes if _are_names(rows, classes) else None
    lines = []
    for row in rows:
        if not row.label:
            raise FileError(
                f"line {row.number} has no label", "Add the label, or remove the sample."
            )
        if bool(row.file) != bool(rows[0].file):
            named, bare = (row, rows[0]) if row.file else (rows[0], row)
            raise FileError(
                f"line {named.number} has '{named.file[:60]}' before its class, "
                f"and line {bare.number} has a class alone",
                "Name a file on every line or on none, and check the spelling of the class.",
            )
        lines.append(Line(row.file, _class_in(row, names, has_classes=classes is not None)))
    if classes and not names:
        classes.check_unambiguous({line.label for line in lines})
    return lines


def _class_in(row: _Row, names: Classes | None, has_classes: bool) -> int:
    if names:
        with about(f"line {row.number}"):
            return names.index_of(row.label)
    label = whole_number(row.label)
    if label is not None:
        return label
    problem = f"line {row.number} has '{row.label[:60]}', which is not a class number"
    if has_classes:
        raise FileError(f"{problem} or name")
    if row.label[0].isalpha():
        raise FileError(problem, "For labels that are names, list the classes with --classes.")
    raise FileError(problem)
