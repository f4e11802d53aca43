"""A segmenter's output against masks, by the confusion matrix of all its pixels."""

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from dlatool.checks.accuracy import (
    MISTAKES_SHOWN,
    Accuracy,
    Mistake,
    class_result,
    describe_shift,
    labels_out_of_step,
)
from dlatool.checks.labels.classes import Classes
from dlatool.checks.labels.masks import IGNORED, Masks
from dlatool.checks.options import CheckOptions
from dlatool.errors import FileError
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.tensors.placement import Array


class Segmentation:
    def __init__(
        self,
        name: str,
        class_count: int,
        masks: Masks,
        names: Classes | None,
        stack: contextlib.ExitStack,
        map_size: tuple[int, ...] | None = None,
        has_classes_last: bool = False,
    ) -> None:
        """`map_size` is the height and width of an output that holds classes, and not scores."""
        self.name, self.masks, self._names = name, masks, names
        self.class_count, self.map_size, self._stack = class_count, map_size, stack
        self._has_classes_last = has_classes_last
        # Rows are labels, and columns predictions. The last is for pixels that have NaN.
        self._matrix = np.zeros((class_count, class_count + 1), np.int64)
        self.scores: list[float] = []  # each sample's share of pixels that are right
        tasks = (partial(masks.read, index) for index in range(len(masks.paths)))
        self._upcoming = stack.enter_context(contextlib.closing(prefetch(tasks, READING_THREADS)))

    def twin(self) -> "Segmentation":
        """For another output, with the same masks."""
        return Segmentation(
            self.name,
            self.class_count,
            self.masks,
            self._names,
            self._stack,
            self.map_size,
            self._has_classes_last,
        )

    def add(self, values: Array) -> None:
        classes, columns = self._matrix.shape
        if self.map_size:
            values = values.reshape(-1, *self.map_size)
        elif self._has_classes_last:
            values = values.transpose(0, 3, 1, 2)
        for sample in values:
            mask, best = next(self._upcoming), self._classes_in(sample)
            labels, predictions = mask[mask != IGNORED].astype(np.int64), best[mask != IGNORED]
            self._matrix += np.bincount(
                labels * columns + predictions, minlength=self._matrix.size
            ).reshape(classes, -1)
            self.scores.append(float((labels == predictions).mean()) if labels.size else np.nan)

    def _classes_in(self, sample: Array) -> Array:
        """Each pixel's column of the matrix."""
        classes = self.class_count
        if not self.map_size:
            return np.where(np.isnan(sample).any(axis=0), classes, sample.argmax(axis=0))
        is_void = np.isnan(sample)
        strays = sample[~is_void & ~np.isin(sample, np.arange(classes))]
        if strays.size:
            raise FileError(
                f"'{self.name}' or its reference has the value {strays[0]:g}, which is no class "
                f"from 0 to {classes - 1}",
                "Check any --classes. If the values are scores, end the model with an ArgMax or "
                "a threshold.",
            )
        return np.where(is_void, np.int64(classes), sample).astype(np.int64)

    def accuracy(self, options: CheckOptions, files: Sequence[str]) -> Accuracy:
        """A class that neither the masks nor the output has is left out of the mean."""
        least, least_miou = options.min_accuracy, options.min_miou
        square, labelled = self._matrix[:, :-1], self._matrix.sum(axis=1)
        if not labelled.any():
            raise FileError(f"every pixel of the masks is {IGNORED}, and so ignored", "Check them.")
        if self.masks.has_ignored and not labelled[1:].any():
            raise FileError(
                f"the masks have only 0 and {IGNORED}, which is ignored, so an output that finds "
                "nothing would be perfect",
                f"If {IGNORED} marks the objects, save it as 1.",
            )
        right = square.diagonal()
        union, wrong = labelled + square.sum(axis=0) - right, square - np.diag(right)
        present = np.flatnonzero(union).tolist()
        top1, miou = (
            float(right.sum() / labelled.sum()),
            float(np.mean(right[present] / union[present])),
        )
        classes = [
            class_result(
                at,
                int(labelled[at]),
                float(right[at]),
                float(right[at] / union[at]),
                (int(wrong[at].argmax()), int(wrong[at].max())) if wrong[at].any() else None,
                self._names,
            )
            for at in present
        ]
        passed = top1 >= (least or 0) and miou >= (least_miou or 0)
        hits = {step: square.diagonal(step) for step in (-1, 0, 1)}
        if passed and (problems := describe_shift(labelled, hits, "pixel accuracy")):
            raise labels_out_of_step(problems[0])
        worst = np.argsort(self.scores, kind="stable")[:MISTAKES_SHOWN].tolist()
        return Accuracy(
            output=self.name,
            samples=len(self.scores),
            missing=self.masks.missing,
            top1=top1,
            top5=None,
            min_accuracy=least,
            passed=passed,
            miou=miou,
            min_miou=least_miou,
            classes=classes,
            worst_samples=[
                Mistake(at, files[at] if files else None, None, None, self.scores[at])
                for at in worst
                if self.scores[at] < 1
            ],
        )
