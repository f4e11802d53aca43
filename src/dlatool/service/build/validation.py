"""Measuring a simulated build against the original, just as `run --expect` would."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlatool.checks.checker import Checker
from dlatool.checks.comparing.limits import NO_FINDING, Expectation, expectation_for
from dlatool.checks.metrics.base import MetricContext
from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.checks.outputs import OutputFormat, OutputInfo
from dlatool.checks.references.reference import Reference
from dlatool.checks.references.sources import References
from dlatool.checks.signal.thresholds import MIN_CONFIDENT_SCORE
from dlatool.data.loader import Batch
from dlatool.errors import ValuesError
from dlatool.networks.node_executor import Values, as_inputs_of
from dlatool.networks.quantisation.rounding import RoundingSession, overflow_message
from dlatool.networks.quantisation.simulation import Simulation
from dlatool.service.build.limits import AccuracyLimit
from dlatool.service.build.original_results import OriginalResults
from dlatool.service.build.split_model import SplitModel
from dlatool.service.calibrate.samples import ModelSamples
from dlatool.service.folder.record import DLA
from dlatool.tensors.conversion import converter_for

# With fewer inferences than this, calibrating needs them all.
_MIN_INFERENCES_TO_HOLD_OUT = 20
_HOLD_OUT_EVERY = 5
_MAX_HELD_OUT = 100
_MAX_INFERENCES_FOR_SEARCH = 16


@dataclass(frozen=True, slots=True)
class Validation:
    """How close a simulated build came to the original. It has passed if it has no problems."""

    cosine: float | None  # of the worst output
    signal_kept: float | None  # in the worst group of channels
    samples: int
    problems: list[str]  # why it fails, in words
    is_held_out: bool = False  # whether those samples set no scale
    lowest_cosine: float | None = None  # of those samples and of all the samples
    overflowed: str | None = None  # a tensor of the DLA's part


def held_out_inferences(inferences: int) -> range:
    """Choose the inferences that calibrating skips, so that some checked data is new to it."""
    if inferences < _MIN_INFERENCES_TO_HOLD_OUT:
        return range(0)
    step = max(_HOLD_OUT_EVERY, math.ceil(inferences / _MAX_HELD_OUT))
    return range(step // 2, inferences, step)


class Validator:
    """Compares simulations of the DLA's part with the original, on the user's samples."""

    def __init__(
        self, model: SplitModel, samples: ModelSamples, held_out: range, files: contextlib.ExitStack
    ) -> None:
        """Run the original on all the samples. Its results last until `files` is closed."""
        self.samples = samples
        self.held_out = held_out
        self._model = model
        self._loader = samples.loader
        self._files = files
        self._all = range(self._loader.inferences)
        # A search simulates many plans, so it uses a few inferences that stay in memory.
        self._few = self._all[:: math.ceil(len(self._all) / _MAX_INFERENCES_FOR_SEARCH)]
        self.search_inputs = samples.spread(_MAX_INFERENCES_FOR_SEARCH)
        self._original = OriginalResults(
            model, self._loader, self.search_inputs[0], self._inputs(self._all), files
        )
        # The probabilities in which the original finds nothing.
        self.empty_outputs = [
            name
            for name in model.compared.names
            if self._finds_nothing(name, self._original.reference(name, self._all))
        ]

    def validate(self, simulation: Simulation, limit: AccuracyLimit) -> Validation:
        """Measure on all the samples, and on the held-out samples alone. Both must pass.

        The figures are those of the held-out samples, unless only the whole set fails or has any.
        """
        subsets = [self.held_out, self._all] if self.held_out else [self._all]
        validations = self._measure(simulation, limit, subsets)
        failed = [validation for validation in validations if validation.problems]
        measured = [validation for validation in validations if validation.cosine is not None]
        reported = (failed or measured or validations)[0]
        return replace(
            reported,
            is_held_out=bool(self.held_out) and reported is validations[0],
            lowest_cosine=min((validation.cosine or 0 for validation in measured), default=None),
        )

    def passes_on_a_few(self, simulation: Simulation, limit: AccuracyLimit) -> bool:
        """Say whether a simulation passes on the few samples that a search can afford."""
        (validation,) = self._measure(simulation, limit, [self._few])
        return not validation.problems

    def check_input_ranges(self, simulation: Simulation) -> None:
        """Refuse samples that `run` would refuse, for the scales of the simulation's inputs."""
        converters = {}
        for tensor in self.samples.spec.inputs:
            # Integers are quantised already.
            if tensor.name not in simulation.graph.inputs or tensor.is_integer:
                continue
            rounded = replace(tensor, dtype="float32", rounding=simulation.rounding_of(tensor.name))
            label = self._loader.inputs[tensor.name].dataset.label
            converters[tensor.name] = converter_for(rounded, None, label, allow_clipping=False)
        for inputs in self._inputs(self._all):
            dla_inputs = as_inputs_of(simulation.graph, inputs)
            for name, converter in converters.items():
                converter.convert(dla_inputs[name])
        try:
            for converter in converters.values():
                converter.report()
                converter.check_is_not_rounded_away()
        except ValuesError as error:
            error.hint = "The scales are for other data. Check the samples' preprocessing."
            raise

    def _measure(
        self, simulation: Simulation, limit: AccuracyLimit, subsets: Sequence[range]
    ) -> list[Validation]:
        """Validate on each subset of the inferences, in one pass over the last, which has them all.

        An overflow ends the pass, and is the only result.
        """
        graph = simulation.graph
        session = RoundingSession(DLA, simulation, graph.outputs)
        checkers = [self._checker(subset, limit) for subset in subsets]
        for index, inputs in zip(subsets[-1], self._inputs(subsets[-1]), strict=True):
            with np.errstate(over="ignore"):
                outputs, overflowed = session.run(as_inputs_of(graph, inputs))
            if overflowed:
                sample = self._loader.describe(range(index, index + 1))
                problem = f"{overflow_message(graph, overflowed)}, for {sample}"
                count = self._count_samples(subsets[0])
                return [Validation(None, None, count, [problem], overflowed=overflowed)]
            dla_outputs = dict(zip(graph.outputs, outputs, strict=True))
            results = self._model.compared({**inputs, **dla_outputs})
            shapes = self._original.shapes
            arrays = {name: results[name].reshape(shape) for name, shape in shapes.items()}
            for subset, checker in zip(subsets, checkers, strict=True):
                if index in subset:
                    checker.update(self._batch(index, subset, inputs), arrays, None)
        return [
            self._summarise(checker, subset, limit)
            for subset, checker in zip(subsets, checkers, strict=True)
        ]

    def _summarise(self, checker: Checker, inferences: range, limit: AccuracyLimit) -> Validation:
        verdict = checker.verdict()
        problems = []
        for result in verdict.results:
            problems += result.failures()
        cosines = []
        signal_kept = {}
        for comparison in verdict.comparisons or []:
            if comparison.min_cosine is not None:
                cosines.append(comparison.cosine or 0)
            if comparison.signal_kept is not None:
                signal_kept[comparison.name] = comparison.signal_kept
        if not problems and limit.signal_kept is not None:
            problems = _lost_signal_problems(signal_kept, limit.signal_kept)
        return Validation(
            cosine=min(cosines, default=None),
            signal_kept=min(signal_kept.values(), default=None),
            samples=self._count_samples(inferences),
            problems=problems,
        )

    def _checker(self, inferences: range, limit: AccuracyLimit) -> Checker:
        """Open the metrics that `run` uses, for these inferences alone."""
        references = {}
        expectations = {}
        outputs = {}
        for name in self._model.compared.names:
            reference = self._original.reference(name, inferences)
            expectations[name] = self._expectation(name, reference, limit)
            references[name] = expectations[name].reference
            samples = self._count_samples(inferences)
            outputs[name] = OutputInfo.of_floats(name, reference.shape, samples)
        files = []
        all_files = self._loader.files
        if all_files and self._loader.batch_size == 1:
            files = [all_files[index] for index in inferences]
        context = MetricContext(
            options=CheckOptions(Tolerances()),
            outputs=outputs,
            references=References(outputs, references),
            files=files,
            expectations=expectations,
            stack=self._files,
        )
        return Checker(context)

    def _expectation(self, name: str, reference: Reference, limit: AccuracyLimit) -> Expectation:
        is_empty = self._finds_nothing(name, reference)
        if is_empty:
            # All that can go wrong is a finding that the original does not make.
            tolerances = Tolerances(atol=((None, MIN_CONFIDENT_SCORE),))
        else:
            tolerances = Tolerances(min_cosine=limit.cosine)
        expectation = expectation_for(name, OutputFormat("float32"), reference, tolerances)
        return replace(expectation, needs_signal_check=not is_empty)

    def _finds_nothing(self, name: str, reference: Reference) -> bool:
        """Say whether a tensor is a probability so low that its cosine would be that of noise."""
        if not self.samples.spec.is_probability(name):
            return False
        return all(part.max() < NO_FINDING for part in reference.parts())

    def _inputs(self, inferences: range) -> Iterator[Values]:
        """Yield the inputs of the search's few inferences, or else of all."""
        if inferences == self._few:
            yield from self.search_inputs
        else:
            for inference in self.samples.inferences():
                yield inference.inputs

    def _batch(self, index: int, inferences: range, inputs: Values) -> Batch:
        """Describe one inference, with its samples counted among those of `inferences`."""
        start = inferences.index(index) * self._loader.batch_size
        size = self._count_samples(range(index, index + 1))
        return Batch(start, size, index == inferences[-1], inputs)

    def _count_samples(self, inferences: range) -> int:
        batch_size = self._loader.batch_size
        total = self._loader.samples
        return sum(min(batch_size, total - index * batch_size) for index in inferences)


def _lost_signal_problems(signal_kept: dict[str, float], least: float) -> list[str]:
    problems = []
    for name, share in signal_kept.items():
        if share < least:
            problems.append(f"'{name}': only {share:.0%} of its signal is left, below {least:.0%}")
    return problems
