"""What a Q/DQ model loses when it is given the DLA's own weight scales and zero points."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dlatool.checks.comparing.limits import NO_FINDING
from dlatool.networks.compared_tensors import ComparedTensors, FloatEvaluator
from dlatool.networks.graph import Graph
from dlatool.networks.names import users_name
from dlatool.networks.node_executor import Values, as_inputs_of
from dlatool.networks.operators import RESHAPES, WEIGHTED
from dlatool.networks.output_kinds import is_probability
from dlatool.networks.pairs import pairs_of
from dlatool.networks.quantisation.rounding import RoundingSession
from dlatool.networks.quantisation.simulation import Simulation, fake_quantise, weight_scales
from dlatool.service.build.report import Requantising
from dlatool.service.build.validation import Validation
from dlatool.service.folder.record import DLA
from dlatool.tensors.placement import Array

ON_SAMPLES, ON_NOISE = "samples", "random inputs"
_RANDOM_RUNS = 4
# Noise shows no lost signal, so its floor is stricter. Sound builds had 0.98, a spoilt one 0.96.
_FLOOR_ON_NOISE = 0.97
# Weights that change by less than this are the same but for float rounding.
_UNCHANGED = 1e-4
# An input's range spans this many standard deviations of the noise, about as it does of photos.
_DEVIATIONS_IN_RANGE = 6


@dataclass(frozen=True, slots=True)
class RequantisingMeter:
    path: str
    original: Graph
    simulation: Simulation  # of the DLA's part, as the folder would run it
    ending: ComparedTensors

    def measure(self, on_samples: Validation | None) -> tuple[Requantising, Validation | None]:
        """The figures, and the build's measurement. Noise can fail a build, but not pass one."""
        errors = dict(self._weight_errors())
        worst = max(errors, key=errors.__getitem__, default=None)
        offset = {pair.source for pair in pairs_of(self.original) if not pair.grid.is_symmetric}
        cosine = on_samples.cosine if on_samples else self._cosine_on_noise()
        figures = Requantising(
            layers=len(errors),
            max_weight_error=max(errors.values(), default=0.0),
            worst_node=worst,
            asymmetric_activations=len(offset),
            cosine=cosine,
            measured_on=ON_SAMPLES if on_samples else ON_NOISE,
        )
        if on_samples or cosine is None or cosine >= _FLOOR_ON_NOISE:
            return figures, on_samples
        problem = (
            f"on {ON_NOISE}, its cosine with {self.path} is {cosine:.4f}, below {_FLOOR_ON_NOISE}"
        )
        return figures, Validation(None, None, 0, [problem])

    def _weight_errors(self) -> Iterator[tuple[str, float]]:
        """For each int8 layer whose weights change, the norm of the change over their own."""
        graph = self.simulation.graph
        for node in graph.working_nodes:
            if node.op not in WEIGHTED or not self.simulation.is_int8(node):
                continue
            weights = graph.constants[node.inputs[1]].astype(np.float32)
            change = fake_quantise(weights, weight_scales(node, weights)) - weights
            error = float(np.linalg.norm(change) / (np.linalg.norm(weights) or 1))
            if error > _UNCHANGED:
                yield users_name(node), error

    def _cosine_on_noise(self) -> float | None:
        """Of the worst output. None if the model finds nothing in noise."""
        dla, names = self.simulation.graph, self.ending.names
        original = FloatEvaluator(self.path, self.original, names)
        session = RoundingSession(DLA, self.simulation, dla.outputs)
        expected, found = [], []
        for inputs in _noise_for(self.original):
            with np.errstate(over="ignore"):
                outputs, _ = session.run(as_inputs_of(dla, inputs))
            found.append(self.ending({**inputs, **dict(zip(dla.outputs, outputs, strict=True))}))
            expected.append(original(inputs))
        cosines = []
        for name in names:
            theirs, ours = _joined(expected, name), _joined(found, name)
            least = NO_FINDING if is_probability(self.original, name) else 0
            if np.isfinite(theirs).all() and np.abs(theirs).max() > least:
                cosines.append(_cosine(theirs, ours))
        return min(cosines, default=None)


def _joined(inferences: list[Values], name: str) -> Array:
    return np.concatenate([np.ravel(run[name]) for run in inferences]).astype(np.float64)


def _cosine(expected: Array, found: Array) -> float:
    if not np.isfinite(found).all() or not found.any():
        return 0.0
    return float(expected @ found / (np.linalg.norm(expected) * np.linalg.norm(found)))


def _noise_for(graph: Graph) -> Iterator[Values]:
    random = np.random.default_rng(0)
    ranges = {name: _range_of_input(graph, name) for name in graph.inputs}
    for _ in range(_RANDOM_RUNS):
        inputs = {}
        for name, (low, high) in ranges.items():
            spread = (high - low) / _DEVIATIONS_IN_RANGE
            values = random.normal((low + high) / 2, spread, graph.known_shape(name))
            inputs[name] = np.clip(values, low, high).astype(graph.dtype(name))
        yield inputs


def _range_of_input(graph: Graph, name: str) -> tuple[float, float]:
    """That of the first pair after it, which is the only sign of what the model expects."""
    readers = graph.consumers.get(name, [])
    if not graph.is_float(name):
        if readers and graph.dtype(name) in ("int8", "uint8"):
            limits = np.iinfo(str(graph.dtype(name)))
            return limits.min, limits.max
        return 0, 0
    for pair in pairs_of(graph):
        if name in _moved_from(graph, pair.source):
            step, lowest, highest = pair.grid
            return lowest * step, highest * step
    return -1, 1


def _moved_from(graph: Graph, name: str) -> set[str]:
    """The tensor, and those whose values only move on their way to it."""
    node = graph.producers.get(name)
    if node is None or node.op not in (*RESHAPES, "Transpose", "Slice", "Concat", "Cast"):
        return {name}
    return {name}.union(*(_moved_from(graph, read) for read in graph.computed(node.inputs)))
