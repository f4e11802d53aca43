"""Finds a class map that agrees with its reference only on the background."""

from collections import Counter

import numpy as np

from dlatool.tensors.placement import Array

_MIN_FOREGROUND_AGREEMENT = 0.5


class ForegroundCheck:
    """Counts each class of the reference, and how often the output has it in the same place."""

    def __init__(self) -> None:
        self._in_reference: Counter[float] = Counter()
        self._in_both: Counter[float] = Counter()

    def add(self, classes: Array, reference: Array) -> None:
        self._in_reference.update(count_classes(reference))
        self._in_both.update(count_classes(reference[classes == reference]))

    def problems(self) -> list[str]:
        """Reports poor agreement outside the reference's commonest class."""
        [(background, background_pixels)] = self._in_reference.most_common(1)
        foreground = self._in_reference.total() - background_pixels
        agreed = self._in_both.total() - self._in_both[background]
        if agreed >= _MIN_FOREGROUND_AGREEMENT * foreground:
            return []
        return [
            f"outside the reference's commonest class, {background:g}, only "
            f"{agreed / foreground:.1%} of the pixels agree"
        ]


def count_classes(classes: Array) -> dict[float, int]:
    values, counts = np.unique(classes, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))
