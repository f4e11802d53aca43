"""Which column of a table holds the labels, and which names the samples."""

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
    """`has_names` if --classes lets the labels be names."""
    headed = _headed_as_labels(columns)
    if not headed:
        return _by_elimination(columns)
    best = [column for column in headed if column.heading == "label"] or headed
    # A class can be given twice, by its number and by its name.
    twins = [column for column in headed if _are_number_and_name(best[0], column)]
    rivals = [column for column in best if column not in twins]
    if _differ(rivals) or (len(best) > 1 and _differ(twins)):
        raise _unclear(best)
    if twins and not _differ(twins) and not has_names and not best[0].is_numbers:
        return twins[0]
    return best[0]


def other_columns(columns: list[Column], labels: Column) -> list[Column]:
    """Those that could name the samples."""
    headed = _headed_as_labels(columns)
    return [column for column in columns if column is not labels and column not in headed]


def file_column(columns: list[Column]) -> Column | None:
    """One of paths, or one that is headed so, or else the first that tells the rows apart."""
    headed = [column for column in columns if column.heading in _FILE_HEADINGS]
    distinct = list(filter(_is_distinct, columns))
    if any(map(_is_id, distinct)):
        distinct = [column for column in distinct if _is_id(column) or not column.is_numbers]
    return next(iter([*filter(_holds_paths, distinct), *headed, *distinct]), None)


def _headed_as_labels(columns: list[Column]) -> list[Column]:
    """Beside x, y is a coordinate."""
    has_x = any(column.heading == "x" for column in columns)
    headed = (column for column in columns if re.fullmatch(LABEL_HEADING, column.heading))
    return [column for column in headed if not (has_x and column.heading == "y")]


def _by_elimination(columns: list[Column]) -> Column:
    """Of two columns, the one that does not name the samples."""
    left = [column for column in columns if not _is_id(column) and not _holds_paths(column)]
    unknown = [column for column in left if column.heading not in _FILE_HEADINGS]
    left = unknown or [column for column in left if column.heading == "name"]
    if len(columns) > 2 or not left or (len(left) == 2 and not _is_distinct(left[0])):
        raise _unclear(columns)
    return left[-1]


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


def _holds_paths(column: Column) -> bool:
    return all(re.search(r"\.[A-Za-z]\w*$", cell) for cell in column.cells)


def _unclear(columns: list[Column]) -> FileError:
    headings = quoted((column.heading for column in columns), 5)
    return FileError(
        f"the labels could be in any of the columns {headings}, or in none",
        "Name the label column 'label'. It needs a class number or name in each row.",
    )
