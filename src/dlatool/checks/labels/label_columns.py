"""Decides which column of a table holds the labels, and which names the samples."""

import re

from dlatool.checks.labels.csv_columns import Column
from dlatool.errors import FileError
from dlatool.messages import quoted

LABEL_HEADING = r"(labels?|class|category|target)(_?(id|idx|index|name))?|ground_truth|y"
_FILE_HEADINGS = (
    *("file", "filename", "file_name", "path", "filepath", "file_path"),
    *("image", "image_name", "image_path", "image_id", "name"),
)
_ID_HEADING = r"(\w+_|image|img|file|sample|row|uu?)?(id|idx|index)|row"


def label_column(columns: list[Column], has_names: bool) -> Column:
    """Finds the column of labels. With `has_names`, from --classes, the labels may be names."""
    headed = _headed_as_labels(columns)
    if not headed:
        return _by_elimination(columns)
    best = [column for column in headed if column.heading == "label"] or headed
    # A class can be given twice, by its number and by its name.
    other_forms = [column for column in headed if _are_number_and_name(best[0], column)]
    rivals = [column for column in best if column not in other_forms]
    forms_differ = _differ(other_forms)
    if _differ(rivals) or (len(best) > 1 and forms_differ):
        raise _unclear_labels_error(best)
    if other_forms and not forms_differ and not has_names and not best[0].is_numbers:
        return other_forms[0]
    return best[0]


def other_columns(columns: list[Column], labels: Column) -> list[Column]:
    """Lists the columns that could name the samples."""
    headed = _headed_as_labels(columns)
    return [column for column in columns if column is not labels and column not in headed]


def file_column(columns: list[Column]) -> Column | None:
    """Finds the samples' column: by its paths, by its heading, or because no cell repeats."""
    headed = [column for column in columns if column.heading in _FILE_HEADINGS]
    distinct = list(filter(_is_distinct, columns))
    if any(map(_is_id, distinct)):
        distinct = [column for column in distinct if _is_id(column) or not column.is_numbers]
    return next(iter([*filter(_has_paths, distinct), *headed, *distinct]), None)


def _headed_as_labels(columns: list[Column]) -> list[Column]:
    headed = [column for column in columns if re.fullmatch(LABEL_HEADING, column.heading)]
    if any(column.heading == "x" for column in columns):
        # Beside x, y is a coordinate.
        return [column for column in headed if column.heading != "y"]
    return headed


def _by_elimination(columns: list[Column]) -> Column:
    """Of two columns, returns the one that does not name the samples."""
    possible = [column for column in columns if not _is_id(column) and not _has_paths(column)]
    candidates = [column for column in possible if column.heading not in _FILE_HEADINGS]
    if not candidates:
        candidates = [column for column in possible if column.heading == "name"]
    neither_names_samples = len(candidates) == 2 and not _is_distinct(candidates[0])
    if len(columns) > 2 or not candidates or neither_names_samples:
        raise _unclear_labels_error(columns)
    return candidates[-1]


def _are_number_and_name(one: Column, other: Column) -> bool:
    pairs = set(zip(one.cells, other.cells, strict=True))
    is_one_to_one = len(pairs) == len(set(one.cells)) == len(set(other.cells))
    return is_one_to_one and one.is_numbers != other.is_numbers


def _differ(columns: list[Column]) -> bool:
    return any(column.cells != columns[0].cells for column in columns)


def _is_id(column: Column) -> bool:
    return re.fullmatch(_ID_HEADING, column.heading) is not None


def _is_distinct(column: Column) -> bool:
    return len(set(column.cells)) == len(column.cells)


def _has_paths(column: Column) -> bool:
    return all(re.search(r"\.[A-Za-z]\w*$", cell) for cell in column.cells)


def _unclear_labels_error(columns: list[Column]) -> FileError:
    headings = quoted((column.heading for column in columns), 5)
    return FileError(
        f"the labels could be in any of the columns {headings}, or in none",
        "Name the label column 'label'. It needs a class number or name in each row.",
    )
