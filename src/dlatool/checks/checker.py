"""All the checks of one run. Files are opened before the run, so that a typo costs no wait."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlatool import messages
from dlatool.checks.accuracy import Accuracy, measure_accuracy
from dlatool.checks.compare import Comparison, Output, compare
from dlatool.checks.labels import Labels, read_labels
from dlatool.checks.limits import Expectation, check_all_are_used, expectation_for
from dlatool.checks.options import CheckOptions
from dlatool.checks.references import Planned, read_reference
from dlatool.data.shapes import ShapeError
from dlatool.data.sources import match_sources
from dlatool.errors import UsageError
from dlatool.tensors.names import NamedFile, unknown_name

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
        image_paths: Sequence[str],
        stack: contextlib.ExitStack,
    ) -> None:
        self._options, self._image_paths = options, image_paths
        self._expected: dict[str, Expectation] = {}
        self.misfits: list[Comparison] = []
        self.doubts: list[str] = []
        if options.expect:
            self._load_references(planned, stack)
        self._labels: tuple[str, Labels] | None = None
        if options.labels is not None:
            name, path = _labelled_output(options.labels, list(planned))
            self._labels = name, read_labels(path, planned[name].shape, image_paths)
            self.doubts += self._labels[1].doubts()

    def judge(self, outputs: Sequence[Output], input_hints: list[str]) -> Verdict:
        comparisons = accuracy = None
        if self._options.expect:
            comparisons = [
                compare(output, self._expected[output.name], self._image_paths, input_hints)
                for output in outputs
                if output.name in self._expected
            ] + self.misfits
        if self._labels:
            name, labels = self._labels
            values = next(output.values for output in outputs if output.name == name)
            accuracy = measure_accuracy(name, values, labels, self._options.min_accuracy)
        results = [each.passed for each in (*(comparisons or ()), *filter(None, [accuracy]))]
        doubts = self.doubts + [
            f"'{each.name}': {each.least_similar} has a cosine of {each.least_similar.cosine:.3g}; "
            "--min-sample-cosine would hold each sample to a limit"
            for each in comparisons or ()
            if each.passed and _may_hide_a_sample(each)
        ]
        return Verdict(all(results) if results else None, comparisons, accuracy, doubts)

    def _load_references(self, planned: Mapping[str, Planned], stack: contextlib.ExitStack) -> None:
        names, tolerances = list(planned), self._options.tolerances
        matches = match_sources(self._options.expect, names, "--expect", stack)
        extra = (key for keys in matches.extra_arrays.values() for key in keys)
        for name in (*matches.unknown_names, *extra):
            hint = f"there is no such output; the outputs are {messages.quoted(names)}"
            self.misfits.append(Comparison(name, False, [hint]))
        if matches.sources:
            check_all_are_used(tolerances, {name: planned[name].stored for name in matches.sources})
        for name, source in matches.sources.items():
            try:
                reference = read_reference(source, planned[name])
            except ShapeError as error:
                self.misfits.append(Comparison(name, False, [f"wrong shape: {error}"]))
                continue
            self._expected[name] = expectation_for(
                name, planned[name].stored, reference, tolerances
            )
            self.doubts += self._expected[name].doubts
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


def _labelled_output(argument: NamedFile, names: list[str]) -> tuple[str, str]:
    name, path = argument.resolve(names)
    if name is None and len(names) != 1:
        raise UsageError(
            f"the labels could be for any of {messages.quoted(names)}", "Write --labels NAME=FILE."
        )
    if name is not None and name not in names:
        raise unknown_name(name, "output", names)
    return name or names[0], path
