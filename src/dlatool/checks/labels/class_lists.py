"""Parses a file of --classes: lines, CSV, JSON, YAML, or what Python prints."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

from dlatool.checks.labels.csv_columns import (
    INDEX_HEADINGS,
    UNNAMED_SERIES,
    Column,
    as_heading,
    columns_of,
    is_number,
    without_sep_line,
)
from dlatool.errors import FileError

Spellings = list[str]  # of one class, with the one to show first
ClassList = dict[int, Spellings]  # in the classes' order, by the numbers that the file gives them

_SYNSET = r"(n\d{8})[\s,:]+(.+)"
_NUMBER_FIRST = r"(?P<number>\d{1,9})\s*[\s,;:.]\s*(?P<name>.+)"
_NUMBER_LAST = r"(?P<name>.*[^\s,;:])[\s,;:]+(?P<number>\d{1,9})"
_NAME_HEADING = r"(display|class|label|category)?_?names?|class(es)?|labels?|categor(y|ies)"
_NUMBER_HEADING = r"(class|label|category)?_?(id|idx|index|number)"
_GIVE_NAMES = "Give a list of names, or a mapping between names and numbers."
# The keys under which Hugging Face and Ultralytics keep the classes.
_KEYS = ("id2label", "label2id", "names")


def parse_classes(text: str, counts: Collection[int]) -> ClassList:
    """Finds the file's format and parses it. `counts` are how many classes there could be."""
    try:
        if re.match(r'\s*[\[{]\s*["\[{]', text):
            return _from_document(json.loads(text), counts)
        if re.match(r"\s*([\[{]\s*'|{\s*\d+\s*:)", text):
            return _from_document(ast.literal_eval(text.strip()), counts)
        if re.search(r"^names *:", text, re.MULTILINE):
            return _from_document(_load_yaml(text), counts)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise FileError(f"it is damaged: {error}") from error
    return _from_lines(without_sep_line(text), counts)


def _load_yaml(text: str) -> Any:
    import yaml  # slow to import

    try:
        # With every value as text, since a class may be called "no" or "007".
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise FileError(f"it is not YAML: {' '.join(str(error).split())}") from error


def _from_document(document: Any, counts: Collection[int]) -> ClassList:
    if isinstance(document, dict):
        for key in _KEYS:
            if isinstance(document.get(key), dict | list):
                document = document[key]
                break
    if isinstance(document, list):
        return dict(enumerate(map(_spellings_in, document)))
    if not isinstance(document, dict):
        raise FileError("it is neither a list nor a mapping")
    if all(isinstance(key, str) and isinstance(value, int) for key, value in document.items()):
        numbered = [(str(number), name) for name, number in document.items()]
    else:
        numbered = [(str(number), name) for number, name in document.items()]
    by_number = {}
    for number, name in numbered:
        if not is_number(number):
            raise FileError(f"'{number[:60]}' is not a class number", _GIVE_NAMES)
        if int(number) in by_number:
            raise FileError(
                f"it has two names for class {number}", "Keep one name for each number."
            )
        by_number[int(number)] = _spellings_in(name)
    return _in_order(by_number, counts)


def _spellings_in(item: Any) -> Spellings:
    """Reads one class of a document: a name, or [identifier, name] as Keras writes it."""
    parts = item[::-1] if isinstance(item, list | tuple) else [item]
    if not 0 < len(parts) < 10 or not all(isinstance(part, str | int | float) for part in parts):
        raise FileError("one of its classes is not a name", _GIVE_NAMES)
    return list(map(str, parts))


def _in_order(by_number: ClassList, counts: Collection[int]) -> ClassList:
    """Sorts the classes, and names any gaps by their numbers if the output has room for them.

    With a name for every class, the numbers give only the order: COCO's run from 1 to 90.
    """
    last = max(by_number, default=-1)
    has_gaps = len(by_number) <= last
    if has_gaps and len(by_number) not in counts and last < min(counts, default=0):
        return {number: by_number.get(number, [str(number)]) for number in range(min(counts))}
    return dict(sorted(by_number.items()))


def _from_lines(text: str, counts: Collection[int]) -> ClassList:
    """Reads a class from each line, or from each row of a table."""
    lines = [line.strip(" \u00a0") for line in text.rstrip().split("\n")]
    filled = [line for line in lines if line.strip(",;\t")]
    uncommented = [line for line in filled if not line.lstrip().startswith("#")]
    if uncommented and _is_heading(uncommented[0], uncommented[1:]):
        heading, *lines = uncommented
        columns = columns_of(heading, lines)
        if columns:
            return _from_table(columns, counts)
    else:
        # A blank line or a "#" can be a class, as in a table of characters. The count tells.
        choices = (uncommented, filled, lines)
        lines = next((choice for choice in choices if len(choice) in counts), uncommented)
    lines = [line.strip().rstrip(",;\t") or line for line in lines]
    names = _by_number(lines, _NUMBER_FIRST)
    if not names:
        names = _by_number(lines, _NUMBER_LAST)
        # In "zone 1" and "zone 2", the number is part of the name.
        if len(set(names.values())) != len(lines):
            names = dict(enumerate(lines))
    return {number: _spellings_of(name) for number, name in names.items()}


def _is_heading(line: str, rows: list[str]) -> bool:
    known = f"{_NAME_HEADING}|{_NUMBER_HEADING}"
    if re.fullmatch(UNNAMED_SERIES, line):
        return True
    if re.fullmatch(rf"({known})(_({known}))?", as_heading(line)):
        return True
    columns = columns_of(line, rows)
    if len(columns) < 2 or any(is_number(column.heading) for column in columns):
        return False
    return any(column.is_numbers or re.fullmatch(known, column.heading) for column in columns)


def _from_table(columns: list[Column], counts: Collection[int]) -> ClassList:
    """Takes a spelling from every column of text, so that labels can be names or identifiers."""
    texts = [column for column in columns if not column.is_numbers] or columns[-1:]
    for column in texts:
        _check_not_damaged_numbers(column)
    texts.sort(key=lambda column: not re.fullmatch(_NAME_HEADING, column.heading))
    rows = zip(*(column.cells for column in texts), strict=True)
    classes = [[*_spellings_of(name), *others] for name, *others in rows]
    numbers = _number_column([column for column in columns if column not in texts])
    if numbers is None:
        return dict(enumerate(classes))
    by_number = dict(zip(map(int, numbers.cells), classes, strict=True))
    if len(by_number) < len(classes):
        raise FileError(
            f"its column '{numbers.heading}' repeats a number", "Keep one row for each class."
        )
    return _in_order(by_number, counts)


def _check_not_damaged_numbers(column: Column) -> None:
    words = [cell for cell in column.cells if not is_number(cell)]
    is_index = column.heading in INDEX_HEADINGS
    is_for_numbers = is_index or re.fullmatch(_NUMBER_HEADING, column.heading)
    if is_for_numbers and 0 < len(words) < len(column.cells):
        raise FileError(
            f"its column '{column.heading}' has '{words[0][:60]}' among the classes' numbers",
            "Give each class a whole number.",
        )


def _number_column(columns: list[Column]) -> Column | None:
    """Finds the column with the classes' numbers. Another column may count their samples."""
    named = []
    index = []
    for column in columns:
        has_class_heading = re.fullmatch(f"{_NUMBER_HEADING}|{_NAME_HEADING}", column.heading)
        if column.heading in INDEX_HEADINGS:
            index.append(column)
        elif has_class_heading or _counts_up(list(map(int, column.cells))):
            named.append(column)
    if len(set(map(_rows_in_order, named))) > 1:
        raise FileError(
            f"the classes' numbers could be in '{named[0].heading}' or in '{named[1].heading}'",
            "Keep one of those columns.",
        )
    return next(iter(named + index), None)


def _rows_in_order(column: Column) -> tuple[int, ...]:
    return tuple(sorted(range(len(column.cells)), key=lambda row: int(column.cells[row])))


def _counts_up(numbers: list[int]) -> bool:
    """Says whether the numbers count from 0 or from 1 with no gap, in any order."""
    return any(sorted(numbers) == list(range(first, first + len(numbers))) for first in (0, 1))


def _by_number(lines: list[str], pattern: str) -> dict[int, str]:
    """Returns the names by their numbers if every line is numbered so, and otherwise nothing."""
    found = filter(None, (re.fullmatch(pattern, line) for line in lines))
    names = {int(match["number"]): match["name"] for match in found}
    if len(names) == len(lines) and _counts_up(list(names)):
        return dict(sorted(names.items()))
    return {}


def _spellings_of(line: str) -> Spellings:
    name = line.strip("\"'") or line
    synset = re.fullmatch(_SYNSET, name)
    if synset:
        words = synset[2].strip("\"'")
        return [words.partition(",")[0].strip(), words, synset[1]]
    return [name]
