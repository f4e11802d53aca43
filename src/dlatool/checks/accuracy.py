"""A classifier's output against labels, and the record that a segmenter's shares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dlatool.checks.labels.classes import Classes
from dlatool.checks.labels.label_files import Labels
from dlatool.checks.options import CheckOptions
from dlatool.errors import FileError
from dlatool.reports import Checked
from dlatool.tensors.placement import Array

MISTAKES_SHOWN = 10
NO_CLASS = -1

# Labels are out of step if, moved by one, this share is right, and twice as many as were.
_MIN_SHIFTED_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class ClassResult:
    index: int
    name: str | None
    samples: int  # or pixels, that have this label
    top1: float | None
    iou: float | None
    confused_with: int | None  # what it was most often taken for
    confused_with_name: str | None
    confusions: int


@dataclass(frozen=True, slots=True)
class Mistake:
    """A sample that was misclassified, or one with many pixels that were."""

    index: int
    file: str | None
    label: str | None
    prediction: str | None
    score: float  # of the prediction, or the share of pixels that are right


@dataclass(frozen=True, slots=True)
class Accuracy(Checked):
    output: str
    samples: int
    missing: int  # labelled samples that were not among them
    top1: float | None  # with masks, of pixels; None without labels
    top5: float | None
    min_accuracy: float | None
    passed: bool
    miou: float | None = None
    min_miou: float | None = None
    reference_top1: float | None = None
    reference_miou: float | None = None
    agreement: float | None = None  # how often the best class is the reference's
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    classes: list[ClassResult] = field(default_factory=list)
    worst_samples: list[Mistake] = field(default_factory=list)

    def gates(self) -> list[tuple[str, float, float]]:
        """Each figure that has a limit: its name, its value and the least allowed."""
        what = "top-1" if self.miou is None else "pixel"
        figures = (
            (f"{what} accuracy", self.top1, self.min_accuracy),
            ("mIoU", self.miou, self.min_miou),
            ("agreement", self.agreement, self.min_agreement),
            self._drop_gate(),
        )
        return [
            (name, value, least)
            for name, value, least in figures
            if value is not None and least is not None
        ]

    def _drop_gate(self) -> tuple[str, float | None, float | None]:
        name, ours, theirs = "top-1 accuracy", self.top1, self.reference_top1
        if self.miou is not None:
            name, ours, theirs = "mIoU", self.miou, self.reference_miou
        if theirs is None or self.max_accuracy_drop is None:
            return name, None, None
        # A drop of just the limit must pass, whatever the subtraction rounds to.
        return (
            f"{name} (the reference's is {theirs:.2%})",
            ours,
            theirs - self.max_accuracy_drop - 1e-12,
        )

    def failures(self) -> list[str]:
        return [
            f"{name} is {value:.2%}, below {least:.2%}"
            for name, value, least in self.gates()
            if value < least
        ]


def name_of(index: int, names: Classes | None) -> str | None:
    return names.names[index] if names and 0 <= index < len(names.names) else None


def spelled(index: int, names: Classes | None) -> str | None:
    """Its name, or else its number."""
    return None if index == NO_CLASS else name_of(index, names) or str(index)


class Classification:
    """Each sample's best class, and how its label ranks."""

    def __init__(
        self, name: str, shape: Sequence[int], labels: Labels | None, names: Classes | None
    ) -> None:
        self.name, self.labels, self.names = name, labels, names
        self._class_count = math.prod(shape[1:])
        self.predictions, self.scores = np.empty(shape[0], np.int64), np.empty(shape[0])
        self._ranks, self._done = np.empty(shape[0], np.int64), 0

    def twin(self) -> "Classification":
        """For another output, with the same labels."""
        return Classification(
            self.name, (len(self.scores), self._class_count), self.labels, self.names
        )

    def add(self, values: Array) -> None:
        """Of equal scores the lower class comes first. A sample with NaN has no best class."""
        scores, rows = values.reshape(len(values), -1), slice(self._done, self._done + len(values))
        self._done, is_void = rows.stop, np.isnan(scores).any(axis=1)
        self.predictions[rows] = np.where(is_void, NO_CLASS, scores.argmax(axis=1))
        self.scores[rows] = scores.max(axis=1)
        if self.labels:
            labels = self.labels.classes[rows, np.newaxis]
            own = np.take_along_axis(scores, labels, axis=1)
            is_ahead = (scores > own) | ((scores == own) & (np.arange(self._class_count) < labels))
            self._ranks[rows] = np.where(is_void, np.iinfo(np.int64).max, is_ahead.sum(axis=1))

    def accuracy(self, options: CheckOptions, files: Sequence[str]) -> Accuracy:
        assert self.labels is not None
        least = options.min_accuracy
        top1, top5 = (float((self._ranks < best).mean()) for best in (1, 5))
        passed = least is None or top1 >= least
        if passed and (problems := self.warnings()):
            raise labels_out_of_step(problems[0])
        return Accuracy(
            output=self.name,
            samples=len(self._ranks),
            missing=len(self.labels.missing),
            top1=top1,
            top5=top5,
            min_accuracy=least,
            passed=passed,
            classes=self._by_class(self.labels.classes),
            worst_samples=self._mistakes(self.labels.classes, files),
        )

    def warnings(self) -> list[str]:
        """Whether the labels are out of step with the classes, which may explain a failure."""
        assert self.labels is not None
        labels = self.labels.classes
        offsets = np.where(self.predictions == NO_CLASS, np.nan, self.predictions - labels)
        hits = {
            step: np.bincount(labels[offsets == step], minlength=self._class_count)
            for step in (-1, 0, 1)
        }
        return describe_shift(np.bincount(labels, minlength=self._class_count), hits, "top-1")

    def _by_class(self, labels: Array) -> list[ClassResult]:
        is_wrong = (self.predictions != labels) & (self.predictions != NO_CLASS)
        pairs, times = np.unique(
            np.stack([labels, self.predictions])[:, is_wrong], axis=1, return_counts=True
        )
        # The commonest comes last, and so stays.
        commonest = {
            int(pairs[0, at]): (int(pairs[1, at]), int(times[at]))
            for at in np.argsort(-times, kind="stable")[::-1]
        }
        counts, right = np.bincount(labels), np.bincount(labels, self._ranks == 0)
        return [
            class_result(
                index,
                int(counts[index]),
                float(right[index]),
                None,
                commonest.get(index),
                self.names,
            )
            for index in np.flatnonzero(counts).tolist()
        ]

    def _mistakes(self, labels: Array, files: Sequence[str]) -> list[Mistake]:
        """Those whose label ranks lowest, and among them the surest."""
        order = np.lexsort((-self.scores, -self._ranks))[:MISTAKES_SHOWN]
        return [
            Mistake(
                at,
                files[at] if files else None,
                spelled(labels[at], self.names),
                spelled(self.predictions[at], self.names),
                float(self.scores[at]),
            )
            for at in order.tolist()
            if self._ranks[at]
        ]


def describe_shift(labelled: Array, hits: Mapping[int, Array], figure: str) -> list[str]:
    """A sentence if the labels seem to be off by one.

    For each class, `labelled` counts its labels, and `hits[step]` those of them whose prediction
    is the label plus `step`.
    """
    least = max(2 * hits[0].sum(), _MIN_SHIFTED_SHARE * labelled.sum())
    for step, unused, problem in (
        (-1, 0, "the labels look 1-based: less one"),
        (1, -1, "class 0 may be the background: with each label plus one"),
    ):
        # One class that is taken for its neighbour is just a mistake of the model.
        if hits[step].sum() > least and np.count_nonzero(hits[step]) > 1 and not labelled[unused]:
            return [f"{problem}, {figure} would be {hits[step].sum() / labelled.sum():.2%}"]
    return []


def labels_out_of_step(problem: str) -> FileError:
    return FileError(
        problem,
        "Number the labels as the model numbers its classes, from 0. If they are so already, "
        "the model's output is shifted by one class.",
    )


def class_result(
    index: int,
    count: int,
    right: float,
    iou: float | None,
    confusion: tuple[int, int] | None,
    names: Classes | None,
) -> ClassResult:
    """`confusion` is the class that it was most often taken for, and how often."""
    other, times = confusion or (None, 0)
    other_name = None if other is None else name_of(other, names)
    return ClassResult(
        index,
        name_of(index, names),
        count,
        right / count if count else None,
        iou,
        other,
        other_name,
        times,
    )
