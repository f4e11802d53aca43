"""--predictions: a row of CSV for each sample."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from dlatool.checks.accuracy import Classification, spelled
from dlatool.checks.comparing.measures import Measures

# A spreadsheet would take what starts with one for a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def predictions_csv(
    files: Sequence[str],
    classified: Classification | None,
    scores: Sequence[float],
    compared: Sequence[Measures],
) -> bytes:
    """`scores` serve where nothing is classified. With several references, the worst counts."""
    blank = [None] * len(files)
    columns: dict[str, Iterable[object]] = {
        "file": (f"./{file}" if file.startswith(_FORMULA) else file for file in files),
        "label": blank,
        "prediction": blank,
        "score": _figures(scores) if scores else blank,
    }
    if classified:
        columns["prediction"] = _names(classified.predictions.tolist(), classified)
        columns["score"] = _figures(classified.scores.tolist())
        if classified.labels:
            columns["label"] = _names(classified.labels.classes.tolist(), classified)
    if by_sample := [each for each in compared if len(each.max_errors) == len(files)]:
        columns["max_abs_error"] = _figures(np.max([each.sample_errors for each in by_sample], 0))
        columns["cosine"] = _figures(np.min([each.sample_cosines for each in by_sample], 0))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode(errors="surrogateescape")


def _names(indices: Iterable[int], classified: Classification) -> Iterable[str]:
    names = (spelled(index, classified.names) or "" for index in indices)
    return (f"'{name}" if name.startswith(_FORMULA) and len(name) > 1 else name for name in names)


def _figures(values: Iterable[float]) -> Iterable[str]:
    return (f"{value:.9g}" for value in values)
