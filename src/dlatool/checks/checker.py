"""All the checks of one run. Files are opened before the run, so that a typo costs no wait."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dlatool import messages
from dlatool.checks.accuracy import Accuracy, measure_accuracy
from dlatool.checks.compare import Comparison, Output, compare
from dlatool.checks.labels import read_labels
from dlatool.data.array_files import StoredArray
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.samples import RawBuffer, open_samples
from dlatool.data.shapes import ShapeError
from dlatool.data.sources import OtherFile, Source, match_sources
from dlatool.errors import FileError, UsageError
from dlatool.formats import detect
from dlatool.service.requests import CheckOptions
from dlatool.tensors.layouts import Tensor, unpack
from dlatool.tensors.names import split_named_file, unknown_name
from dlatool.tensors.placement import Array
from dlatool.units import format_shape


@dataclass(frozen=True, slots=True)
class Planned:
    """An output that is yet to be computed. A kernel's has no tensor."""

    shape: tuple[int, ...]
    dtype: str
    tensor: Tensor | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool | None  # None if nothing was checked
    comparisons: list[Comparison] | None
    accuracy: Accuracy | None


def check_options(options: CheckOptions) -> None:
    """A tolerance that nothing uses would look like a check that passed."""
    has_tolerance = options.atol is not None or options.rtol is not None
    if (has_tolerance or options.exact or options.min_cosine is not None) and not options.expect:
        raise UsageError("there is a tolerance, but nothing to compare with", "Add --expect FILE.")
    if has_tolerance and options.exact:
        raise UsageError("--exact contradicts --atol and --rtol", "Keep one or the other.")
    if options.min_accuracy is not None and options.labels is None:
        raise UsageError("--min-accuracy has no labels to count with", "Add --labels FILE.")


class Checker:
    def __init__(
        self,
        options: CheckOptions,
        planned: Mapping[str, Planned],
        image_paths: Sequence[str],
        stack: contextlib.ExitStack,
    ) -> None:
        self._options = options
        self.outputs = list(planned)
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
        if self._options.expect:
            comparisons = [
                compare(output, self._references[output.name], self._options, input_hints)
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
                self._references[name] = _read_reference(source, name, planned[name])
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


def _read_reference(source: Source, name: str, planned: Planned) -> Array:
    if planned.tensor is None or planned.tensor.placement is None:
        reference = _plain_array(source, planned)
    else:
        samples = open_samples(source, planned.tensor, None, Preprocessing())
        if isinstance(samples, RawBuffer):
            reference = unpack(planned.tensor, samples.data)[: planned.shape[0]]
        else:
            reference = samples.read(0, samples.count)
    if [n for n in reference.shape if n != 1] != [n for n in planned.shape if n != 1]:
        raise ShapeError(
            f"{source.label} is {format_shape(reference.shape)}, but '{name}' is "
            f"{format_shape(planned.shape)}"
        )
    return reference.reshape(planned.shape)


def _plain_array(source: Source, planned: Planned) -> Array:
    if isinstance(source, StoredArray):
        return source.read_all()
    size = math.prod(planned.shape) * np.dtype(planned.dtype).itemsize
    if isinstance(source, OtherFile) and source.size == size and source.kind != detect.LFS_POINTER:
        return np.frombuffer(source.read(size), planned.dtype).reshape(planned.shape)
    hint = source.kind.hint if isinstance(source, OtherFile) else None
    raise FileError(
        f"{source.label} is neither an array nor {size:,} raw bytes",
        hint or "Give a .npy or .npz file.",
    )


def _labelled_output(argument: str, names: list[str]) -> tuple[str, str]:
    name, path = split_named_file(argument, names)
    if name is None and len(names) != 1:
        raise UsageError(
            f"the labels could be for any of {messages.quoted(names)}", "Write --labels NAME=FILE."
        )
    if name is not None and name not in names:
        raise unknown_name(name, "output", names)
    return name or names[0], path
