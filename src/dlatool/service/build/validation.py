"""Measuring a simulated build against the original, just as `run --expect` would."""

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dlatool.checks.checker import Checker, Verdict
from dlatool.checks.comparing.limits import NO_FINDING, Expectation, expectation_for
from dlatool.checks.metrics.base import MetricContext
from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.checks.outputs import OutputFormat, OutputInfo, picture_sides_of
from dlatool.checks.references.reference import Reference
from dlatool.checks.references.sources import References
from dlatool.checks.signal.thresholds import MIN_CONFIDENT_SCORE
from dlatool.data.loader import Batch
from dlatool.errors import ValuesError
from dlatool.networks.node_executor import Values, as_inputs_of
from dlatool.networks.quantisation.rounding import RoundingSession, overflow_message
from dlatool.networks.quantisation.simulation import Simulation
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.service.build.limits import CLASS_SCORES_GOAL, MASK_GOAL, AccuracyLimit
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
# The loss meter runs dozens of times, so a large model gets the fewest inferences.
_INFERENCES_TO_MEASURE_ON = (4, 16)
_ELEMENTS_TO_MEASURE_ON = 10**8


@dataclass(frozen=True, slots=True)
class Validation:
    """How close a simulated build came to the original. It has passed if it has no problems."""

    samples: int
    problems: list[str]  # why it fails, in words
    cosines: Mapping[str, float] = field(default_factory=dict)  # by output
    signals_kept: Mapping[str, float] = field(default_factory=dict)  # in each one's worst group
    is_held_out: bool = False  # whether those samples set no scale
    # These two are the lower figure of those samples and of all the samples.
    lowest_cosine: float | None = None
    lowest_signal_kept: float = 1
    overflowed: str | None = None  # a tensor of the DLA's part
    task: Verdict | None = None  # of the labels and the agreement, on all the samples

    @property
    def cosine(self) -> float | None:
        """The cosine of the worst output."""
        return min(self.cosines.values(), default=None)

    @property
    def signal_kept(self) -> float | None:
        return min(self.signals_kept.values(), default=None)

    def reaches(self, signal_kept: float) -> bool:
        """Say whether the build has passed, and also keeps this share of its signal."""
        return not self.problems and self.lowest_signal_kept >= signal_kept


class _Simulated(NamedTuple):
    """One simulated inference."""

    inputs: Values
    compared: Values
    overflowed: str | None


def held_out_inferences(inferences: int) -> range:
    """Choose the inferences that calibrating skips, so that some checked data is new to it."""
    if inferences < _MIN_INFERENCES_TO_HOLD_OUT:
        return range(0)
    step = max(_HOLD_OUT_EVERY, math.ceil(inferences / _MAX_HELD_OUT))
    return range(step // 2, inferences, step)


class Validator:
    """Compares simulations of the DLA's part with the original, on the user's samples."""

    def __init__(
        self,
        model: SplitModel,
        samples: ModelSamples,
        held_out: range,
        task_options: CheckOptions,
        files: contextlib.ExitStack,
    ) -> None:
        """Run the original on all the samples. Its results last until `files` is closed."""
        self.samples = samples
        self.held_out = held_out
        self._model = model
        self._loader = samples.loader
        self._task_options = task_options
        self._files = files
        self._all = range(self._loader.inferences)
        # A search simulates many plans, so it uses a few inferences that stay in memory.
        self._few = self._all[:: math.ceil(len(self._all) / _MAX_INFERENCES_FOR_SEARCH)]
        self.search_inputs = samples.spread(_MAX_INFERENCES_FOR_SEARCH)
        self.has_more_than_a_few = self._few != self._all
        self.inputs_to_measure_on = self._choose_inputs_to_measure_on()
        self._original = OriginalResults(
            model, self._loader, self.search_inputs[0], self._inputs(self._all), files
        )
        # The probabilities in which the original finds nothing.
        self.empty_outputs = [
            name
            for name in model.compared.names
            if self._finds_nothing(name, self._original.reference(name, self._all))
        ]
        # The metrics are opened now, so that bad labels cost no wait.
        task_limit = AccuracyLimit(has_task_limit=task_options.gates_agreement)
        outputs = self._checker(self._all, task_limit).context.outputs.values()
        self.outputs_goal = min(map(self._signal_needed_by, outputs))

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
            task=validations[-1].task,
            lowest_signal_kept=min(validation.lowest_signal_kept for validation in validations),
            is_held_out=bool(self.held_out) and reported is validations[0],
            lowest_cosine=min((validation.cosine or 0 for validation in measured), default=None),
        )

    def validate_on_a_few(self, simulation: Simulation, limit: AccuracyLimit) -> Validation:
        """Measure on the few samples that a search can afford."""
        (validation,) = self._measure(simulation, limit, [self._few])
        return validation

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

    def _choose_inputs_to_measure_on(self) -> list[Values]:
        dla = self._model.dla
        elements = sum(dla.elements(node.output) for node in dla.working_nodes)
        count = int(np.clip(_ELEMENTS_TO_MEASURE_ON // elements, *_INFERENCES_TO_MEASURE_ON))
        few = zip(self._few, self.search_inputs, strict=True)
        usable = [inputs for index, inputs in few if index not in self.held_out]
        count = min(count, len(usable))
        return [usable[index * len(usable) // count] for index in range(count)]

    def _measure(
        self, simulation: Simulation, limit: AccuracyLimit, subsets: Sequence[range]
    ) -> list[Validation]:
        """Validate on each subset of the inferences, in one pass over the last, which has them all.

        An overflow ends the pass, and is the only result.
        """
        graph = simulation.graph
        checkers = [self._checker(subset, limit) for subset in subsets]
        shapes = self._original.shapes
        with contextlib.closing(self._simulate(simulation, subsets[-1])) as simulated:
            for index, (inputs, results, overflowed) in zip(subsets[-1], simulated, strict=True):
                if overflowed:
                    sample = self._loader.describe(range(index, index + 1))
                    problem = f"{overflow_message(graph, overflowed)}, for {sample}"
                    count = self._count_samples(subsets[0])
                    return [Validation(count, [problem], overflowed=overflowed)]
                arrays = {name: results[name].reshape(shape) for name, shape in shapes.items()}
                for subset, checker in zip(subsets, checkers, strict=True):
                    if index in subset:
                        checker.update(self._batch(index, subset, inputs), arrays, None)
        return [
            self._summarise(checker, subset, limit)
            for subset, checker in zip(subsets, checkers, strict=True)
        ]

    def _simulate(
        self, simulation: Simulation, inferences: range
    ) -> Generator[_Simulated, None, None]:
        """Run the inferences on several threads, and yield them in order."""
        graph = simulation.graph
        session = RoundingSession(DLA, simulation, graph.outputs, threads=1)

        def run(inputs: Values) -> _Simulated:
            with np.errstate(over="ignore"):
                outputs, overflowed = session.run(as_inputs_of(graph, inputs))
            if overflowed:
                return _Simulated(inputs, {}, overflowed)
            dla_outputs = dict(zip(graph.outputs, outputs, strict=True))
            return _Simulated(inputs, self._model.compared({**inputs, **dla_outputs}), None)

        tasks = (partial(run, inputs) for inputs in self._inputs(inferences))
        return prefetch(tasks, READING_THREADS)

    def _summarise(self, checker: Checker, inferences: range, limit: AccuracyLimit) -> Validation:
        verdict = checker.verdict()
        problems = []
        for result in verdict.results:
            problems += result.failures()
        cosines = {}
        signal_kept = {}
        for comparison in verdict.comparisons or []:
            if comparison.min_cosine is not None:
                cosines[comparison.name] = comparison.cosine or 0
            if comparison.signal_kept is not None:
                signal_kept[comparison.name] = comparison.signal_kept
        if not problems and limit.signal_kept is not None:
            problems = _lost_signal_problems(signal_kept, limit.signal_kept)
        return Validation(
            samples=self._count_samples(inferences),
            problems=problems,
            cosines=cosines,
            signals_kept=signal_kept,
            lowest_signal_kept=min(signal_kept.values(), default=1),
            task=verdict if verdict.accuracy else None,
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
            outputs[name] = self._describe_output(name, reference.shape, samples)
        files = []
        all_files = self._loader.files
        if all_files and self._loader.batch_size == 1:
            files = [all_files[index] for index in inferences]
        # Labels go with the whole data set, and a few samples would measure a share too coarsely.
        is_whole = inferences == self._all
        options = self._task_options if is_whole else CheckOptions(Tolerances())
        if not limit.has_task_limit:
            options = replace(options, min_agreement=None, max_accuracy_drop=None)
        context = MetricContext(
            options=options,
            dataset=self._loader.naming_dataset if is_whole else None,
            outputs=outputs,
            references=References(outputs, references),
            files=files,
            expectations=expectations,
            stack=self._files,
        )
        return Checker(context)

    def _describe_output(self, name: str, shape: tuple[int, ...], samples: int) -> OutputInfo:
        output = OutputInfo.of_floats(name, shape, samples)
        if shape[0] == self._loader.samples:
            output = replace(output, available=self._loader.available)
        return replace(output, picture_sides=picture_sides_of(self.samples.spec.inputs))

    def _expectation(self, name: str, reference: Reference, limit: AccuracyLimit) -> Expectation:
        is_empty = self._finds_nothing(name, reference)
        if is_empty:
            # All that can go wrong is a finding that the original does not make.
            tolerances = Tolerances(atol=((None, MIN_CONFIDENT_SCORE),))
        else:
            tolerances = Tolerances(min_cosine=limit.cosine)
        expectation = expectation_for(name, OutputFormat("float32"), reference, tolerances)
        return replace(expectation, needs_signal_check=not is_empty)

    def _signal_needed_by(self, output: OutputInfo) -> float:
        """Class scores and masks are read as they are. Much of a detector's signal never is."""
        if output.is_classifier:
            return CLASS_SCORES_GOAL
        # A detector's table of boxes is a plane too.
        is_map = len(output.shape) == 4 or self.samples.spec.is_probability(output.name)
        return MASK_GOAL if is_map and output.plane else 0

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
