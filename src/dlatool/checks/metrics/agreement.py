"""Whether an output and its reference choose the same classes, and how the reference scores."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dlatool import messages
from dlatool.checks.accuracy import Accuracy, Classification
from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.checks.outputs import OutputInfo
from dlatool.errors import UsageError
from dlatool.tensors.placement import Array
from dlatool.units import format_shape

if TYPE_CHECKING:
    from dlatool.checks.metrics.segmentation import Segmentation

_NO_GATES = CheckOptions(Tolerances())
_MIN_FOREGROUND_AGREEMENT = 0.5


class Agreement:
    """`scorer` holds the reference to the labels, if there are any."""

    def __init__(
        self,
        output: OutputInfo,
        scorer: "Classification | Segmentation | None",
        options: CheckOptions,
    ) -> None:
        self.name, self._output, self._scorer = output.tensor.name, output, scorer
        self._options = options
        self._same = self._count = 0
        self._chosen: Counter[float] = Counter()  # by the reference
        self._agreed: Counter[float] = Counter()  # by both, in a class map

    def add(self, values: Array, reference: Array) -> None:
        if self._scorer:
            self._scorer.add(reference)
        ours, theirs = self._best(values), self._best(reference)
        self._same += int(np.count_nonzero(ours == theirs))
        self._count += ours.size
        if self._options.gates_agreement:
            self._chosen.update(_counts_of(theirs))
            if self.is_for_a_class_map:
                self._agreed.update(_counts_of(theirs[ours == theirs]))

    @property
    def is_for_a_class_map(self) -> bool:
        return bool(self._output.stored.class_count) and not self._output.is_one_value

    def lost_foreground(self) -> list[str]:
        """A sentence if a class map agrees on little but the reference's commonest class."""
        [(background, pixels)] = self._chosen.most_common(1)
        others, agreed = self._count - pixels, self._same - self._agreed[background]
        if agreed >= _MIN_FOREGROUND_AGREEMENT * others:
            return []
        return [
            f"outside the reference's commonest class, {background:g}, only "
            f"{agreed / others:.1%} of the pixels agree"
        ]

    def added_to(self, accuracy: Accuracy | None) -> Accuracy:
        options, scorer = self._options, self._scorer
        if accuracy is None:
            accuracy = Accuracy(self.name, self._output.shape[0], 0, None, None, None, True)
        theirs = None
        if scorer:
            theirs = scorer.accuracy(_NO_GATES, ())
        accuracy = replace(
            accuracy,
            reference_top1=None if theirs is None else theirs.top1,
            reference_miou=None if theirs is None else theirs.miou,
            agreement=self._same / self._count,
            min_agreement=options.min_agreement,
            max_accuracy_drop=options.max_accuracy_drop,
        )
        return replace(accuracy, passed=not accuracy.failures())

    @property
    def is_met_by_a_constant(self) -> bool:
        """Whether an output that is always one class would meet the gates, so they show nothing."""
        least, drop = self._options.min_agreement, self._options.max_accuracy_drop
        if least is None and drop is None:
            return False
        if least is not None and max(self._chosen.values(), default=0) < least * self._count:
            return False
        if drop is None or self._scorer is None:
            return True
        theirs = self._scorer.accuracy(_NO_GATES, ())
        counts = [of_class.samples for of_class in theirs.classes]
        by_chance = max(counts) / sum(counts)
        if theirs.miou is not None:
            return by_chance / len(counts) >= theirs.miou - drop
        return by_chance >= (theirs.top1 or 0) - drop

    def _best(self, scores: Array) -> Array:
        """NaN where the scores have one, so that it agrees with nothing."""
        if self._output.is_one_value or self._output.stored.class_count:
            return scores
        if self._output.is_classifier:
            scores = scores.reshape(len(scores), -1)
        elif self._output.has_classes_last:
            scores = scores.transpose(0, 3, 1, 2)
        return np.where(np.isnan(scores).any(axis=1), np.nan, scores.argmax(axis=1))


def _counts_of(choices: Array) -> dict[float, int]:
    classes, times = np.unique(choices, return_counts=True)
    return dict(zip(classes.tolist(), times.tolist(), strict=True))


def output_to_agree_on(compared: Mapping[str, OutputInfo]) -> str:
    """For --min-agreement without labels."""
    classifiers = [
        name
        for name, each in compared.items()
        if each.is_classifier and each.shape[1:] and max(each.shape[1:]) > 1
    ]
    segmenters = [
        name for name, each in compared.items() if len(each.shape) == 4 and each.shape[1] > 1
    ]
    chosen = [
        name for name, each in compared.items() if each.is_one_value and each.tensor.is_integer
    ]
    class_maps = [name for name, output in compared.items() if output.stored.class_count]
    candidates = classifiers or chosen or class_maps or segmenters
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise UsageError(
            f"--min-agreement could be for any of {messages.quoted(candidates)}",
            "Choose one with --expect NAME=FILE, or with --labels NAME=FILE.",
        )
    shapes = ", ".join(format_shape(each.shape) for each in compared.values())
    raise UsageError(
        f"--min-agreement needs an output with classes, and these are {shapes}", "Use --min-cosine."
    )
