"""All the checks of one run. Files are opened before the run, so that a typo costs no wait."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlatool import messages
from dlatool.checks.accuracy import Accuracy, measure_accuracy
from dlatool.checks.compare import Comparison, Output, compare
from dlatool.checks.labels import read_labels
from dlatool.checks.options import CheckOptions
from dlatool.checks.references import Planned, read_reference
from dlatool.data.shapes import ShapeError
from dlatool.data.sources import match_sources
from dlatool.errors import UsageError
from dlatool.tensors.names import NamedFile, unknown_name
from dlatool.tensors.placement import Array


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool | None  # None if nothing was checked
    comparisons: list[Comparison] | None
    accuracy: Accuracy | None


class Checker:
    def __init__(
        self,
        options: CheckOptions,
        planned: Mapping[str, Planned],
        image_paths: Sequence[str],
        stack: contextlib.ExitStack,
    ) -> None:
        self._options = options
        self._references: dict[str, Array] = {}
        self.misfits: list[Comparison] = []
        if options.expect:
            self._load_references(planned, stack)
        self._labels = None
        if options.labels is not None:
            name, path = _labelled_output(options.labels, list(planned))
            self._labels = name, read_labels(path, planned[name].shape, image_paths)

    def judge(self, outputs: Sequence[Output], input_hints: list[str]) -> Verdict:
        comparisons = accuracy = None
        tolerances = self._options.tolerances
        if self._options.expect:
            comparisons = [
                compare(output, self._references[output.name], tolerances, input_hints)
                for output in outputs
                if output.name in self._references
            ] + self.misfits
        if self._labels:
            name, labels = self._labels
            values = next(output.values for output in outputs if output.name == name)
            accuracy = measure_accuracy(name, values, labels, self._options.min_accuracy)
        results = [each.passed for each in comparisons or ()] + (
            [accuracy.passed] if accuracy else []
        )
        return Verdict(all(results) if results else None, comparisons, accuracy)

    def _load_references(self, planned: Mapping[str, Planned], stack: contextlib.ExitStack) -> None:
        names = list(planned)
        matches = match_sources(self._options.expect, names, "--expect", stack)
        for name in [
            *matches.unknown_names,
            *(key for keys in matches.extra_arrays.values() for key in keys),
        ]:
            hint = f"there is no such output; the outputs are {messages.quoted(names)}"
            self.misfits.append(Comparison(name, False, [hint]))
        for name, source in matches.sources.items():
            try:
                self._references[name] = read_reference(source, planned[name])
            except ShapeError as error:
                self.misfits.append(Comparison(name, False, [f"wrong shape: {error}"]))
        unchecked = [name for name in names if name not in matches.sources]
        if matches.whole_archives:
            hint = (
                f"{matches.whole_archives[0]} lacks it; to check some outputs alone, "
                "write NAME=FILE"
            )
            self.misfits += [Comparison(name, False, [hint]) for name in unchecked]
        elif unchecked:
            messages.warn(f"there is no reference for {messages.quoted(unchecked)}")


def _labelled_output(argument: NamedFile, names: list[str]) -> tuple[str, str]:
    name, path = argument.resolve(names)
    if name is None and len(names) != 1:
        raise UsageError(
            f"the labels could be for any of {messages.quoted(names)}", "Write --labels NAME=FILE."
        )
    if name is not None and name not in names:
        raise unknown_name(name, "output", names)
    return name or names[0], path
