"""A classifier's output against labels."""

from dataclasses import dataclass

import numpy as np

from dlatool.checks.labels import Labels
from dlatool.tensors.placement import Array


@dataclass(frozen=True, slots=True)
class Accuracy:
    output: str
    samples: int
    missing: int  # labelled samples that were not among them
    top1: float
    top5: float
    min_accuracy: float | None
    passed: bool


def measure_accuracy(name: str, output: Array, labels: Labels, least: float | None) -> Accuracy:
    ranks = np.array(
        [
            _rank(scores.ravel(), label)
            for scores, label in zip(output, labels.classes.tolist(), strict=True)
        ]
    )
    top1, top5 = (float((ranks < best).mean()) for best in (1, 5))
    missing = len(labels.missing) + len(labels.skipped)
    return Accuracy(name, len(ranks), missing, top1, top5, least, least is None or top1 >= least)


def _rank(scores: Array, label: int) -> float:
    """How many classes come before the right one. Of equal scores the lower class does."""
    if np.isnan(scores).any():
        return np.inf
    return int(
        np.count_nonzero(scores > scores[label]) + np.count_nonzero(scores[:label] == scores[label])
    )
