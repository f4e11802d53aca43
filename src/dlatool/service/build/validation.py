"""Measuring a simulated build against the original, just as `run --expect` would."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlatool.checks.checker import Checker
from dlatool.checks.comparing.limits import NO_FINDING, Expectation, expectation_for
from dlatool.checks.metrics.base import MetricContext
from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.checks.outputs import OutputFormat, OutputInfo
from dlatool.checks.references.recording import Recording, check_room_for
from dlatool.checks.references.reference import Reference
from dlatool.checks.references.sources import References
from dlatool.checks.signal.thresholds import MIN_CONFIDENT_SCORE
from dlatool.data.loader import Batch
from dlatool.errors import ValuesError
from dlatool.networks.compared_tensors import ComparedTensors, FloatEvaluator
from dlatool.networks.node_executor import Values, as_inputs_of
from dlatool.networks.onnx_stage import OnnxSpec
from dlatool.networks.quantisation.rounding import RoundingSession, overflow_message
from dlatool.networks.quantisation.simulation import Simulation
from dlatool.service.calibrate.samples import ModelSamples
from dlatool.service.folder.record import DLA
from dlatool.tensors.conversion import converter_for
from dlatool.tensors.placement import Array

# With no limit from the user. The weakest sound build that was measured had 0.94 and 0.87.
FLOOR_COSINE, FLOOR_SIGNAL_KEPT = 0.9, 0.8
# With fewer runs than this, calibrating needs them all.
_MIN_RUNS_TO_HOLD_OUT = 20
_HELD_OUT_EVERY, _MAX_HELD_OUT = 5, 100
_MAX_RUNS_FOR_SEARCH = 16


@dataclass(frozen=True, slots=True)
class Validation:
    cosine: float | None  # of the worst output
    signal_kept: float | None  # in the worst group of channels
    samples: int
    problems: list[str]  # why it fails, in words
    is_held_out: bool = False  # whether those samples set no scale
    lowest_cosine: float | None = None  # of those and of all the samples
    overflowed: str | None = None  # a tensor of the DLA's part


def held_out_inferences(inferences: int) -> range:
    """Those that calibrating leaves alone, so that it is not judged only on what it has seen."""
    if inferences < _MIN_RUNS_TO_HOLD_OUT:
        return range(0)
    step = max(_HELD_OUT_EVERY, -(-inferences // _MAX_HELD_OUT))
    return range(step // 2, inferences, step)


class Validator:
    """Holds simulations to the original's results. Those are kept on disk, so memory stays flat."""

    def __init__(
        self,
        spec: OnnxSpec,
        samples: ModelSamples,
        ending: ComparedTensors,
        held_out: range,
        files: contextlib.ExitStack,
    ) -> None:
        self.spec = spec
        self.samples = samples
        self.loader = loader = samples.loader
        self.ending = ending
        self.held_out = held_out
        self._files = files
        self._search_runs = range(
            0, loader.inferences, -(-loader.inferences // _MAX_RUNS_FOR_SEARCH)
        )
        self.search_inputs = samples.spread(_MAX_RUNS_FOR_SEARCH)
        graph = spec.network.graph
        original = FloatEvaluator(spec.path, graph, ending.names)
        first = original(self.search_inputs[0])
        self._shapes = {name: self._as_rows(first[name]).shape for name in ending.names}
        shapes = {
            name: (loader.inferences * rows, *rest) for name, (rows, *rest) in self._shapes.items()
        }
        check_room_for(shapes.values())
        recordings = {name: Recording(shape, files) for name, shape in shapes.items()}
        for _, inputs in self._inputs(range(loader.inferences)):
            for name, values in original(inputs).items():
                recordings[name].add(self._as_rows(values))
        self._expected = {name: recording.play() for name, recording in recordings.items()}
        self.empty_outputs = [
            name for name, expected in self._expected.items() if self._is_empty(name, expected)
        ]

    def measure(self, simulation: Simulation, min_cosine: float | None) -> Validation:
        """On all the samples, and on those held out alone. The figures are of the latter.

        With no `min_cosine` it holds the floor.
        """
        everything = range(self.loader.inferences)
        sets = [self.held_out, everything] if self.held_out else [everything]
        measurements = self._measure(simulation, min_cosine, sets)
        failed = [found for found in measurements if found.problems]
        measured = [found for found in measurements if found.cosine is not None]
        chosen = next(iter(failed or measured), measurements[0])
        return replace(
            chosen,
            is_held_out=len(sets) > 1 and chosen is measurements[0],
            lowest_cosine=min((found.cosine or 0 for found in measured), default=None),
        )

    def check_inputs_suit(self, simulation: Simulation) -> None:
        """Refuse samples that `run` would refuse for the simulation's input ranges."""
        converters = {
            tensor.name: converter_for(
                replace(tensor, dtype="float32", rounding=simulation.rounding_of(tensor.name)),
                None,
                self.loader.inputs[tensor.name].dataset.label,
                allow_clipping=False,
            )
            for tensor in self.spec.inputs
            # Integers are quantised already.
            if tensor.name in simulation.graph.inputs and not tensor.is_integer
        }
        for _, inputs in self._inputs(range(self.loader.inferences)):
            taken = as_inputs_of(simulation.graph, inputs)
            for name, converter in converters.items():
                converter.convert(taken[name])
        try:
            for converter in converters.values():
                converter.report()
                converter.check_is_not_rounded_away()
        except ValuesError as error:
            error.hint = "The scales are for other data. Check the samples' preprocessing."
            raise

    def is_promising(self, simulation: Simulation, min_cosine: float | None) -> bool:
        """Whether it passes on the few samples that a search can afford."""
        return not self._measure(simulation, min_cosine, [self._search_runs])[0].problems

    def _measure(
        self, simulation: Simulation, min_cosine: float | None, sets: Sequence[range]
    ) -> list[Validation]:
        """The last of the sets holds all the others."""
        graph = simulation.graph
        session = RoundingSession(DLA, simulation, graph.outputs)
        tolerances = Tolerances(min_cosine=FLOOR_COSINE if min_cosine is None else min_cosine)
        checkers = [self._checker(inferences, tolerances) for inferences in sets]
        for run, inputs in self._inputs(sets[-1]):
            with np.errstate(over="ignore"):
                outputs, overflowed = session.run(as_inputs_of(graph, inputs))
            if overflowed:
                samples = self.loader.describe(range(run, run + 1))
                problem = f"at {samples}, {overflow_message(graph, overflowed)}"
                return [
                    Validation(None, None, self._count(sets[0]), [problem], overflowed=overflowed)
                ]
            results = self.ending({**inputs, **dict(zip(graph.outputs, outputs, strict=True))})
            arrays = {name: results[name].reshape(shape) for name, shape in self._shapes.items()}
            for inferences, checker in zip(sets, checkers, strict=True):
                if run in inferences:
                    checker.update(self._batch(run, inferences, inputs), arrays, None)
        # A stricter limit than the floor must not admit a worse build.
        holds_floor = min_cosine is None or min_cosine > FLOOR_COSINE
        return [
            self._verdict(checker, inferences, holds_floor=holds_floor)
            for inferences, checker in zip(sets, checkers, strict=True)
        ]

    def _verdict(self, checker: Checker, inferences: range, holds_floor: bool) -> Validation:
        verdict = checker.verdict()
        results = verdict.comparisons or []
        problems = [line for result in verdict.results for line in result.failures()]
        kept = {
            result.name: result.signal_kept for result in results if result.signal_kept is not None
        }
        if holds_floor and not problems:
            problems = [
                f"'{name}': only {share:.0%} of its signal is left, below {FLOOR_SIGNAL_KEPT:.0%}"
                for name, share in kept.items()
                if share < FLOOR_SIGNAL_KEPT
            ]
        cosines = [result.cosine or 0 for result in results if result.min_cosine is not None]
        cosine = min(cosines, default=None)
        return Validation(
            cosine, min(kept.values(), default=None), self._count(inferences), problems
        )

    def _checker(self, inferences: range, tolerances: Tolerances) -> Checker:
        """Open the metrics that `run` uses, for these inferences alone."""
        expectations = {
            name: self._expectation(name, inferences, tolerances) for name in self._shapes
        }
        references = {name: expected.reference for name, expected in expectations.items()}
        outputs = {
            name: OutputInfo.of_floats(name, reference.shape, self._count(inferences))
            for name, reference in references.items()
        }
        files = []
        if self.loader.files and self.loader.batch_size == 1:
            all_files = self.loader.files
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

    def _batch(self, inference: int, inferences: range, inputs: Values) -> Batch:
        """Describe one inference, with its samples counted among those of `inferences`."""
        start = inferences.index(inference) * self.loader.batch_size
        size = self._count(range(inference, inference + 1))
        return Batch(start, size, inference == inferences[-1], inputs)

    def _expectation(self, name: str, inferences: range, tolerances: Tolerances) -> Expectation:
        (rows, *rest), recorded = self._shapes[name], self._expected[name]

        def read(start: int, stop: int) -> Array:
            chosen = inferences[start // rows : -(-stop // rows)]
            whole = np.concatenate([recorded.read(run * rows, (run + 1) * rows) for run in chosen])
            return whole[start % rows :][: stop - start]

        reference = Reference((len(inferences) * rows, *rest), read)
        stored = OutputFormat("float32")
        is_empty = self._is_empty(name, reference)
        if is_empty:
            # All that can go wrong is a finding that the original does not make.
            tolerances = Tolerances(atol=((None, MIN_CONFIDENT_SCORE),))
        expected = expectation_for(name, stored, reference, tolerances)
        return replace(expected, needs_signal_check=not is_empty)

    def _is_empty(self, name: str, expected: Reference) -> bool:
        """Whether it is a probability that finds nothing, whose cosine would be that of noise."""
        if not self.spec.is_probability(name):
            return False
        return all(part.max() < NO_FINDING for part in expected.parts())

    def _inputs(self, inferences: range) -> Iterator[tuple[int, Values]]:
        if inferences == self._search_runs:
            return zip(inferences, self.search_inputs, strict=True)
        return enumerate(run.inputs for run in self.samples.inferences())

    def _as_rows(self, values: Array) -> Array:
        """One run's result, with a row for each sample if it has that, and else as one row."""
        if np.shape(values)[:1] != (self.loader.batch_size,):
            values = np.expand_dims(values, 0)
        return values if values.ndim > 1 else values[:, np.newaxis]

    def _count(self, inferences: range) -> int:
        batch, samples = self.loader.batch_size, self.loader.samples
        return sum(min(batch, samples - run * batch) for run in inferences)
