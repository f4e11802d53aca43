"""The lines of a file of labels, as people and pandas write them."""

import csv
import re
from typing import NamedTuple

from dlatool.checks.classes import Classes
from dlatool.errors import FileError, about
from dlatool.messages import quoted

_SEPARATORS = " \t,;"
_AROUND = f"{_SEPARATORS}\u00a0"
_LABEL_HEADINGS = (
    *("label", "labels", "label_id", "class", "class_id", "class_name"),
    *("category", "category_id", "target", "ground_truth", "y"),
)
_FILE_HEADINGS = ("file", "filename", "file_name", "path", "filepath", "image", "image_id", "name")
_INDEX = r"(\d+)[,;\t]\s*(.+)"

_Numbered = tuple[int, str]


class Line(NamedTuple):
    file: str  # empty if it names none
    label: int


def parse_lines(text: str, classes: Classes | None, numbers_are_files: bool) -> list[Line]:
    """With `numbers_are_files`, the samples are named as 000123.jpg is."""
    numbered = enumerate((line.strip(" \u00a0") for line in text.split("\n")), 1)
    rows = [
        (number, line)
        for number, line in numbered
        if line.strip(_AROUND) and not _is_comment(line, classes)
    ]
    heading = rows.pop(0)[1] if rows and _is_heading(rows[0][1], classes) else ""
    rows = _by_heading(heading, rows, numbers_are_files) or _without_index(rows, numbers_are_files)
    rows = [(number, line.strip(_AROUND)) for number, line in rows]
    named = [_ending_in_a_name(line, classes) for _, line in rows] if classes else []
    has_words = any(each and _whole_number(each[1]) is None for each in named)
    if classes is None or not (has_words or all(named)):
        return [
            _ending_in_a_number(number, line, numbers_are_files, classes) for number, line in rows
        ]
    lines = []
    for (number, line), found in zip(rows, named, strict=True):
        file, name = found or _split(line)
        with about(f"line {number}"):
            lines.append(Line(file, classes.index_of(name)))
    return lines


def _is_comment(line: str, classes: Classes | None) -> bool:
    return line.lstrip(_AROUND).startswith("#") and not (classes and line in classes)


def _is_heading(line: str, classes: Classes | None) -> bool:
    file, last = _split(line.strip(_AROUND))
    if re.fullmatch(r'("")?[,;\t]"?0"?', line) or line.startswith("Unnamed: 0"):  # pandas' own
        return True
    if _whole_number(last) is not None or (
        classes and _ending_in_a_name(line.strip(_AROUND), classes)
    ):
        return False
    if classes or not file:
        return (
            any(word in _LABEL_HEADINGS for word in re.findall(r"\w+", line.lower()))
            or line[0] in ",;\t"
        )
    return not re.search(r"\d", line)


def _by_heading(
    heading: str, rows: list[_Numbered], numbers_are_files: bool
) -> list[_Numbered] | None:
    """Each row as its file and its label alone, if the heading tells their columns."""
    delimiter = next((each for each in "\t;," if each in heading), ",")
    try:
        names, *table = csv.reader(
            [heading.lower(), *(line for _, line in rows)],
            delimiter=delimiter,
            skipinitialspace=True,
        )
    except csv.Error:
        return None
    if (
        len(names) < 2
        or len(table) != len(rows)
        or any(len(cells) != len(names) for cells in table)
    ):
        return None
    columns = [
        at for at, name in enumerate(names) if name.strip() not in ("", "unnamed: 0", "index")
    ]
    if not columns:
        return None
    labels = [at for at in columns if names[at].strip() in _LABEL_HEADINGS]
    if not labels and len(columns) > 2:
        raise FileError(
            f"the labels could be in any of the columns {quoted([names[at] for at in columns], 5)}",
            "Head theirs 'label'. It needs a class number or name in each row.",
        )
    label = labels[0] if labels else columns[-1]
    others = [at for at in columns if at != label]
    files = [at for at in others if names[at].strip() in _FILE_HEADINGS] or others
    counts_rows = [cells[0] for cells in table] == list(map(str, range(len(table))))
    if not files and label != 0 and numbers_are_files and not counts_rows:
        files = [0]
    for (number, _), cells in zip(rows, table, strict=True):
        if not cells[label].strip():
            raise FileError(f"line {number} has no label", "Fill it in, or remove the sample.")
    return [
        (number, "\t".join(cells[at] for at in (*files[:1], label)))
        for (number, _), cells in zip(rows, table, strict=True)
    ]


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


def _ending_in_a_number(
    number: int, line: str, numbers_are_files: bool, classes: Classes | None
) -> Line:
    file, last = _split(line)
    label = _whole_number(last)
    # With a number in both columns, either could be the class.
    is_ambiguous = re.fullmatch(r"[\d\s,;.]+", file) and not (
        file.isdecimal() and numbers_are_files
    )
    if label is None or is_ambiguous:
        hint = (
            "For labels that are names, list the classes with --classes."
            if not classes and last[:1].isalpha()
            else None
        )
        raise FileError(
            f"line {number} is not a class number{' or name' * bool(classes)}: {line[:60]}", hint
        )
    return Line(file, label)


def _whole_number(text: str) -> int | None:
    """Also as numpy.savetxt writes it by default, in floating point."""
    if not re.fullmatch(r"\d{1,9}(\.\d{0,20}(e\+0\d)?)?", text):
        return None
    return int(float(text)) if float(text).is_integer() else None
