"""The lines of a file of labels, as people and pandas write them."""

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
_AROUND = f"{_SEPARATORS}\u00a0"
_INDEX = r"(\d+)[,;\t]\s*(.+)"

_Numbered = tuple[int, str]


class Line(NamedTuple):
    """One sample's label."""

    file: str  # or an id; empty if it names none
    label: int


class LabelFile(NamedTuple):
    """All the labels of a file, in its own order."""

    lines: list[Line]
    has_row_numbers: bool = False  # if in place of files it has pandas' index
    is_shuffled: bool = False  # if its index or its ids are out of order


class _Row(NamedTuple):
    number: int  # of the line
    file: str
    label: str


def parse_lines(text: str, classes: Classes | None, numbers_are_files: bool) -> LabelFile:
    """With `numbers_are_files`, the samples are named as 000123.jpg is."""
    numbered = enumerate((line.strip(" \u00a0") for line in without_sep_line(text).split("\n")), 1)
    lines = [
        (number, line)
        for number, line in numbered
        if line.strip(_AROUND) and not _is_comment(line, classes)
    ]
    heading = lines.pop(0)[1] if lines and _is_heading(lines[0][1], classes) else ""
    columns = columns_of(heading, [line for _, line in lines])
    if len(columns) > 1:
        return _from_table(columns, [number for number, _ in lines], classes)
    lines = _without_index(lines, numbers_are_files)
    rows = [_as_row(number, line.strip(_AROUND), classes) for number, line in lines]
    are_names = _are_names(rows, classes)
    for row in rows:
        _check_one_label(row, numbers_are_files, are_names)
    return LabelFile(_resolved(rows, classes))


def _is_comment(line: str, classes: Classes | None) -> bool:
    return line.lstrip(_AROUND).startswith("#") and not (classes and line in classes)


def _is_heading(line: str, classes: Classes | None) -> bool:
    file, last = _split(line.strip(_AROUND))
    if re.fullmatch(UNNAMED_SERIES, line) or line.startswith("Unnamed: 0"):  # pandas' own
        return True
    if whole_number(last) is not None or (
        classes and _ending_in_a_name(line.strip(_AROUND), classes)
    ):
        return False
    if classes or not file:
        return (
            any(re.fullmatch(LABEL_HEADING, word) for word in re.findall(r"\w+", line.lower()))
            or line[0] in ",;\t"
        )
    return not re.search(r"\d", line)


def _from_table(columns: list[Column], numbers: list[int], classes: Classes | None) -> LabelFile:
    index = [column for column in columns if column.heading in INDEX_HEADINGS]
    named = [column for column in columns if column not in index] or [index.pop()]
    labels = label_column(named, has_names=classes is not None)
    others = other_columns(named, labels)
    files = file_column(others)
    keys = files or next(iter(index[::-1] + others), Column("", [""] * len(numbers)))
    rows = list(map(_Row, numbers, keys.cells, labels.cells))
    ids = [column for column in others if column.heading == "id"]
    return LabelFile(
        _resolved(rows, classes),
        has_row_numbers=keys in index,
        is_shuffled=any(map(_is_shuffled, (keys, *index, *ids))),
    )


def _is_shuffled(column: Column) -> bool:
    numbers = list(map(int, column.cells)) if column.is_numbers else []
    return numbers != sorted(numbers) and len(set(numbers)) == len(numbers)


def _without_index(rows: list[_Numbered], numbers_are_files: bool) -> list[_Numbered]:
    """A first column that counts the rows is pandas' index, unless the files are named so."""
    found = [re.fullmatch(_INDEX, line) for _, line in rows]
    if len(rows) < 2 or [each and each[1] for each in found] != list(map(str, range(len(rows)))):
        return rows
    rests = [each[2].strip(_AROUND) for each in found if each]
    if numbers_are_files and not any(re.search(r"[,;\t]", rest) for rest in rests):
        return rows
    return [(number, rest) for (number, _), rest in zip(rows, rests, strict=True)]


def _split(line: str) -> tuple[str, str]:
    last = max(line.rfind(separator) for separator in _SEPARATORS) + 1
    return _file_in(line[:last]), line[last:].strip("\"'")


def _file_in(text: str) -> str:
    return text.strip(f"{_SEPARATORS}\"'")


def _ending_in_a_name(line: str, classes: Classes) -> tuple[str, str] | None:
    """A name can have spaces and commas, so the longest wins: "hot dog" over "dog"."""
    for start in range(max(0, len(line) - classes.longest - 2), len(line)):
        if (not start or line[start - 1] in _SEPARATORS) and (
            name := line[start:].strip("\"'")
        ) in classes:
            return _file_in(line[:start]), name
    return None


def _as_row(number: int, line: str, classes: Classes | None) -> _Row:
    named = _ending_in_a_name(line, classes) if classes else None
    return _Row(number, *(named or _split(line)))


def _check_one_label(row: _Row, numbers_are_files: bool, are_names: bool) -> None:
    """Without a heading, either of two numbers on a line could be the class."""
    is_file = row.file.isdecimal() and (numbers_are_files or are_names)
    if not is_file and re.fullmatch(r"(.*\.[A-Za-z]+[\s,;\"])?[-\d\s,;.\"]+", row.file):
        raise FileError(
            f"line {row.number} has more than one number that could be the class",
            "Add a first line of headings, as in id,label.",
        )


def _are_names(rows: list[_Row], classes: Classes | None) -> bool:
    """Rather than numbers. A class can have a number as its name."""
    known = [row.label for row in rows if classes and row.label in classes]
    return len(known) == len(rows) or any(whole_number(label) is None for label in known)


def _resolved(rows: list[_Row], classes: Classes | None) -> list[Line]:
    names = classes if _are_names(rows, classes) else None
    lines = []
    for row in rows:
        if not row.label:
            raise FileError(f"line {row.number} has no label", "Fill it in, or remove the sample.")
        if bool(row.file) != bool(rows[0].file):
            named, bare = (row, rows[0]) if row.file else (rows[0], row)
            raise FileError(
                f"line {named.number} has '{named.file[:60]}' before its class, "
                f"and line {bare.number} has a class alone",
                "Name a file on every line or on none, and check the spelling of the class.",
            )
        lines.append(Line(row.file, _class_in(row, names, has_classes=classes is not None)))
    if classes and not names:
        classes.check_one_reading({line.label for line in lines})
    return lines


def _class_in(row: _Row, names: Classes | None, has_classes: bool) -> int:
    if names:
        with about(f"line {row.number}"):
            return names.index_of(row.label)
    label = whole_number(row.label)
    if label is None:
        hint = "For labels that are names, list the classes with --classes."
        raise FileError(
            f"line {row.number} has '{row.label[:60]}', "
            f"which is not a class number{' or name' * has_classes}",
            hint if not has_classes and row.label[0].isalpha() else None,
        )
    return label
