"""All the checks of one run. Files are opened before the run, so that a typo costs no wait."""

import contextlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from dlatool import messages
from dlatool.checks.accuracy import Accuracy
from dlatool.checks.comparing.comparer import Comparer
from dlatool.checks.comparing.comparison import Comparison
from dlatool.checks.comparing.limits import check_all_are_used, expectation_for
from dlatool.checks.labelling import open_labelling
from dlatool.checks.metrics.agreement import Agreement, output_to_agree_on
from dlatool.checks.options import CheckOptions
from dlatool.checks.outputs import OutputInfo
from dlatool.checks.predictions import predictions_csv
from dlatool.checks.references.recording import Recording, check_room_for
from dlatool.checks.references.reference import Reference, open_reference
from dlatool.data.datasets import Dataset
from dlatool.data.loader import Batch
from dlatool.data.matching import match_sources
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import ShapeError
from dlatool.errors import UsageError
from dlatool.runtime.session import Outputs

if TYPE_CHECKING:
    from dlatool.checks.metrics.segmentation import Segmentation


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool | None  # None if nothing was checked
    comparisons: list[Comparison] | None
    accuracy: Accuracy | None
    warnings: list[str]  # why a pass may mean less than it seems to


class LiveOutputs(NamedTuple):
    """How a model that is the reference joins ours."""

    names: list[str]  # of our outputs that it has too
    mismatches: list[Comparison]
    warnings: list[str]
    is_for_a_build: bool = False  # whether ours is a build folder
    probabilities: Container[str] = ()  # a build's outputs that are known to be such


class Checker:
    def __init__(
        self,
        options: CheckOptions,
        planned: Mapping[str, OutputInfo],
        samples: Dataset | None,
        preprocessing: Preprocessing,
        stack: contextlib.ExitStack,
        live: LiveOutputs | None,
        sample_counts: Mapping[str, int],
    ) -> None:
        """`samples` is the input whose files name them. `live` takes the place of `expect`.

        `sample_counts` is for the outputs that have several rows for each sample.
        """
        self._sample_counts, self._live = sample_counts, live or LiveOutputs([], [], [])
        self._options, self._samples, self._planned = options, samples, planned
        self._recordings: dict[str, tuple[Recording, Recording]] = {}
        self._agreement: Agreement | None = None
        self.comparers: dict[str, Comparer] = {}
        self.mismatches: list[Comparison] = []
        self.warnings: list[str] = []
        self.names, self._classification, self.segmentation = open_labelling(
            options, planned, samples, stack
        )
        if self.segmentation and self.segmentation.map_size:
            self._planned = planned = _with_class_count(planned, self.segmentation)
        if live:
            self._expect_live(live, stack)
        elif options.expect:
            self._open_references(planned, preprocessing, stack)
        if self._classification and self._classification.labels:
            self.warnings += self._classification.labels.warnings
        if self.segmentation and (missing := self.segmentation.masks.missing):
            self.warnings.append(
                f"{messages.counted(missing, 'mask')} without an image went unused"
            )

    @property
    def paths(self) -> list[str]:
        """The files that it reads from folders."""
        references = (path for each in self.comparers.values() for path in each.reference.paths)
        return [*references, *(self.segmentation.masks.paths if self.segmentation else ())]

    def update(self, batch: Batch, outputs: Outputs, expected: Outputs | None) -> None:
        """Take the next rows of each output, and of a model that is the reference."""
        for check in (*self.comparers.values(), self._classification, self.segmentation):
            if check:
                check.add(outputs[check.name])
        for name, (ours, theirs) in self._recordings.items():
            assert expected is not None
            ours.add(outputs[name])
            theirs.add(expected[name])

    def judge(self, files: Sequence[str], input_hints: list[str]) -> Verdict:
        for name, (ours, theirs) in self._recordings.items():
            self._compare(name, theirs.played())
            for part in ours.played().parts():
                self.comparers[name].add(part)
        options, warnings = self._options, list(self.warnings)
        comparisons = accuracy = None
        if options.expect:
            compared = (each.result(files, input_hints) for each in self.comparers.values())
            comparisons = [*compared, *self.mismatches]
        if self.segmentation:
            accuracy = self.segmentation.accuracy(options, files)
        elif self._classification and self._classification.labels:
            has_files = len(files) == len(self._classification.scores)
            accuracy = self._classification.accuracy(options, files if has_files else ())
            warnings += self._classification.warnings()
        if self._agreement and self._agreement.name in self.comparers:
            accuracy = self._agreement.added_to(accuracy)
        results = [comparison.passed for comparison in comparisons or ()]
        if accuracy is not None:
            results.append(accuracy.passed)
        return Verdict(all(results) if results else None, comparisons, accuracy, warnings)

    def predictions(self, files: Sequence[str], label: str, count: int) -> bytes:
        """Samples that are no files of their own are named after the input's `label`."""
        count = len(self._classification.scores) if self._classification else count
        files = files if len(files) == count else [f"{label}[{at}]" for at in range(count)]
        scores = self.segmentation.scores if self.segmentation else ()
        measures = [each.measures for each in self.comparers.values()]
        return predictions_csv(files, self._classification, scores, measures)

    def _expect_live(self, live: LiveOutputs, stack: contextlib.ExitStack) -> None:
        self.mismatches += live.mismatches
        self.warnings += live.warnings
        self._prepare_for(live.names)
        shapes = {name: self._planned[name].shape for name in live.names}
        check_room_for(shapes.values())
        self._recordings = {
            name: (Recording(shape, stack), Recording(shape, stack))
            for name, shape in shapes.items()
        }

    def _prepare_for(self, names: Sequence[str]) -> None:
        """The outputs that have a reference."""
        if not names:
            return
        options, compared = self._options, {name: self._planned[name] for name in names}
        check_all_are_used(
            options.tolerances, {name: each.stored for name, each in compared.items()}
        )
        scorer = (self.segmentation or self._classification) if options.labels else None
        if scorer and scorer.name in compared:
            self._agreement = Agreement(compared[scorer.name], scorer.twin(), options)
        elif scorer and options.gates_agreement:
            raise UsageError(
                f"the labels are for '{scorer.name}', which has no reference", "Give it one."
            )
        elif options.gates_agreement:
            self._agreement = Agreement(compared[output_to_agree_on(compared)], None, options)

    def _compare(self, name: str, reference: Reference) -> None:
        stored, options = self._planned[name].stored, self._options
        agreement = self._agreement if self._agreement and self._agreement.name == name else None
        has_gate = bool(agreement) and options.gates_agreement
        of_a_build = self._live.is_for_a_build, name in self._live.probabilities
        expected = expectation_for(
            name, stored, reference, options.tolerances, has_gate, *of_a_build
        )
        samples = self._sample_counts.get(name)
        self.comparers[name] = Comparer(name, stored, expected, agreement, samples)

    def _open_references(
        self,
        planned: Mapping[str, OutputInfo],
        preprocessing: Preprocessing,
        stack: contextlib.ExitStack,
    ) -> None:
        names = list(planned)
        matches = match_sources(self._options.expect, names, "--expect", stack)
        extra = (key for keys in matches.extra_arrays.values() for key in keys)
        for name in (*matches.unknown_names, *extra):
            hint = f"there is no such output; the outputs are {messages.quoted(names)}"
            self.mismatches.append(Comparison(name, False, [hint]))
        self._prepare_for(list(matches.sources))
        listing = self._samples.listing if self._samples else None
        for name in (name for name in names if name in matches.sources):
            try:
                reference = open_reference(
                    matches.sources[name], planned[name], preprocessing, listing
                )
                self._compare(name, reference)
            except ShapeError as error:
                self.mismatches.append(Comparison(name, False, [f"wrong shape: {error}"]))
        unchecked = [name for name in names if name not in matches.sources]
        if matches.whole_archives:
            archive = matches.whole_archives[0]
            hint = f"{archive} lacks it; to check some outputs alone, write NAME=FILE"
            self.mismatches += [Comparison(name, False, [hint]) for name in unchecked]
        elif unchecked:
            self.warnings.append(f"there is no reference for {messages.quoted(unchecked)}")


def _with_class_count(
    planned: Mapping[str, OutputInfo], segmentation: "Segmentation"
) -> dict[str, OutputInfo]:
    """Only --classes may have shown that the output is a class map."""
    output = planned[segmentation.name]
    stored = replace(output.stored, class_count=segmentation.class_count)
    return {**planned, segmentation.name: replace(output, stored=stored)}
