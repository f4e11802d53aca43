"""All the checks of one run. Files are opened before the run, so that a typo costs no wait."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlatool import messages
from dlatool.checks.accuracy import Accuracy
from dlatool.checks.comparer import Comparer
from dlatool.checks.comparison import Comparison
from dlatool.checks.labelling import open_labelling
from dlatool.checks.limits import check_all_are_used, expectation_for
from dlatool.checks.options import CheckOptions
from dlatool.checks.predictions import predictions_csv
from dlatool.checks.references import Planned, open_reference
from dlatool.data.datasets import Dataset
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import ShapeError
from dlatool.data.sources import match_sources
from dlatool.tensors.placement import Array

# A sample this unlike its reference is wrong, and not just imprecise.
_UNRELATED_COSINE = 0.8


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool | None  # None if nothing was checked
    comparisons: list[Comparison] | None
    accuracy: Accuracy | None
    doubts: list[str]  # why a pass may mean less than it seems to


class Checker:
    def __init__(
        self,
        options: CheckOptions,
        planned: Mapping[str, Planned],
        samples: Dataset | None,
        preprocessing: Preprocessing,
        stack: contextlib.ExitStack,
    ) -> None:
        """`samples` is the input whose files name them."""
        self._options, self._samples = options, samples
        self.comparers: dict[str, Comparer] = {}
        self.misfits: list[Comparison] = []
        self.doubts: list[str] = []
        if options.expect:
            self._open_references(planned, preprocessing, stack)
        self.names, self._classification, self.segmentation = open_labelling(
            options, planned, samples, stack
        )
        if self._classification and self._classification.labels:
            self.doubts += self._classification.labels.doubts
        if self.segmentation and (missing := self.segmentation.masks.missing):
            self.doubts.append(f"{messages.counted(missing, 'mask')} without an image went unused")

    @property
    def paths(self) -> list[str]:
        """The files that it reads from folders."""
        references = (path for each in self.comparers.values() for path in each.reference.paths)
        return [*references, *(self.segmentation.masks.paths if self.segmentation else ())]

    def add(self, outputs: Mapping[str, Array]) -> None:
        """The next rows of each."""
        for check in (*self.comparers.values(), self._classification, self.segmentation):
            if check:
                check.add(outputs[check.name])

    def judge(self, files: Sequence[str], input_hints: list[str]) -> Verdict:
        options, doubts = self._options, list(self.doubts)
        comparisons = accuracy = None
        if options.expect:
            compared = (each.result(files, input_hints) for each in self.comparers.values())
            comparisons = [*compared, *self.misfits]
        if self.segmentation:
            accuracy = self.segmentation.accuracy(options.min_accuracy, options.min_miou, files)
        elif self._classification and self._classification.labels:
            has_files = len(files) == len(self._classification.scores)
            accuracy = self._classification.accuracy(
                options.min_accuracy, files if has_files else ()
            )
            doubts += self._classification.doubts()
        results = [each.passed for each in (*(comparisons or ()), *filter(None, [accuracy]))]
        doubts += [
            f"'{each.name}': {each.least_similar} has a cosine of {each.least_similar.cosine:.3g}; "
            "--min-sample-cosine would hold each sample to a limit"
            for each in comparisons or ()
            if each.passed and _may_hide_a_sample(each)
        ]
        return Verdict(all(results) if results else None, comparisons, accuracy, doubts)

    def predictions(self, files: Sequence[str], label: str, count: int) -> bytes:
        """Samples that are no files of their own are named after the input's `label`."""
        count = len(self._classification.scores) if self._classification else count
        files = files if len(files) == count else [f"{label}[{at}]" for at in range(count)]
        scores = self.segmentation.scores if self.segmentation else ()
        measures = [each.measures for each in self.comparers.values()]
        return predictions_csv(files, self._classification, scores, measures)

    def _open_references(
        self,
        planned: Mapping[str, Planned],
        preprocessing: Preprocessing,
        stack: contextlib.ExitStack,
    ) -> None:
        names, tolerances = list(planned), self._options.tolerances
        matches = match_sources(self._options.expect, names, "--expect", stack)
        extra = (key for keys in matches.extra_arrays.values() for key in keys)
        for name in (*matches.unknown_names, *extra):
            hint = f"there is no such output; the outputs are {messages.quoted(names)}"
            self.misfits.append(Comparison(name, False, [hint]))
        if matches.sources:
            check_all_are_used(tolerances, {name: planned[name].stored for name in matches.sources})
        listing = self._samples.listing if self._samples else None
        for name in (name for name in names if name in matches.sources):
            stored = planned[name].stored
            try:
                reference = open_reference(
                    matches.sources[name], planned[name], preprocessing, listing
                )
                expected = expectation_for(name, stored, reference, tolerances)
            except ShapeError as error:
                self.misfits.append(Comparison(name, False, [f"wrong shape: {error}"]))
                continue
            self.comparers[name] = Comparer(name, stored, expected)
            self.doubts += expected.doubts
        unchecked = [name for name in names if name not in matches.sources]
        if matches.whole_archives:
            archive = matches.whole_archives[0]
            hint = f"{archive} lacks it; to check some outputs alone, write NAME=FILE"
            self.misfits += [Comparison(name, False, [hint]) for name in unchecked]
        elif unchecked:
            self.doubts.append(f"there is no reference for {messages.quoted(unchecked)}")


def _may_hide_a_sample(comparison: Comparison) -> bool:
    is_pooled = comparison.atol is None or bool(comparison.max_outside)
    least = min(_UNRELATED_COSINE, comparison.min_cosine or 1)
    return (
        is_pooled
        and comparison.min_sample_cosine is None
        and comparison.least_similar.cosine < least
    )
