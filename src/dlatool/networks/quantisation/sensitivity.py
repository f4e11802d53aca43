"""What quantising each tensor, and nothing else, does to a model's outputs."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dlatool.checks.references.reference import Reference
from dlatool.checks.signal.loss import measure_signal_loss
from dlatool.checks.signal.profile import SignalProfile
from dlatool.checks.signal.sums import SignalSums
from dlatool.networks.graph import Graph, Node
from dlatool.networks.node_executor import NodeExecutor, Values, as_inputs_of
from dlatool.networks.quantisation.partial_inference import Checkpoint, PartialInference
from dlatool.networks.quantisation.simulation import fake_quantise
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.reports import Progress, no_progress
from dlatool.tensors.placement import Array

_MIN_RUNS, _MAX_RUNS = 4, 256
# In elements computed: a few seconds' worth, and what it costs just to start a node.
_BUDGET, _COST_OF_A_NODE = 10**9, 50_000

# From a graph's inputs and outputs to the tensors that are judged.
Ending = Callable[[Values], Values]


@dataclass(frozen=True, slots=True)
class TensorSensitivity:
    name: str
    node: str | None  # that writes it
    readers: list[str]  # the nodes that read it
    harm: float  # the share of the signal that is lost, in the worst part of any output
    snr_db: float | None  # of the tensor itself
    saturated_share: float


class _Tally:
    """What rounding one tensor has done, over the runs so far."""

    def __init__(self, profiles: Mapping[str, SignalProfile]) -> None:
        self._outputs = {
            name: SignalSums(profile, tracks_changes=False) for name, profile in profiles.items()
        }
        self._signal = self._noise = 0.0
        self._saturated = self._count = 0
        self._is_broken = False

    def add_tensor(self, values: Array, rounded: Array, scale: float) -> None:
        self._signal += _energy(values)
        self._noise += _energy(rounded - values)
        steps = values / np.float32(scale)
        self._saturated += int(np.count_nonzero((steps > 127.5) | (steps < -128.5)))
        self._count += values.size

    def add_outputs(self, outputs: Values, expected: Values) -> None:
        for name, sums in self._outputs.items():
            if outputs[name] is not expected[name]:
                self._is_broken |= not np.isfinite(outputs[name])[np.isfinite(expected[name])].all()
                sums.add(outputs[name], expected[name])

    def result(self, name: str, writer: str | None, readers: list[str]) -> TensorSensitivity:
        sensitivities = [
            measure_signal_loss(sums).harm for sums in self._outputs.values() if sums.samples
        ]
        snr_db = None
        if self._noise and self._signal:
            snr_db = 10 * math.log10(self._signal / self._noise)
        harm = math.inf if self._is_broken else max(sensitivities, default=0.0)
        return TensorSensitivity(
            name, writer, readers, harm, snr_db, self._saturated / max(1, self._count)
        )


def affordable_inferences(graph: Graph, tensors: int) -> int:
    """Each costs a pass over half the network for every tensor."""
    one_pass = sum(_COST_OF_A_NODE + graph.elements(node.output) for node in graph.working_nodes)
    return min(_MAX_RUNS, max(_MIN_RUNS, _BUDGET // max(1, tensors * one_pass)))


def rank_by_sensitivity(
    executor: NodeExecutor,
    scales: Mapping[str, float],
    inferences: Sequence[Values],
    ending: Ending,
    name_of: Callable[[Node], str],
    progress: Progress = no_progress,
) -> list[TensorSensitivity]:
    """The most harmful first, by the measure that comparisons use."""
    graph, resumer = executor.graph, PartialInference(executor)
    exact = [resumer.first_inference(as_inputs_of(graph, inputs)) for inputs in inferences]
    ends = [_ends_of(graph, run, inputs) for run, inputs in zip(exact, inferences, strict=True)]
    expected = list(map(ending, ends))
    batch = (*graph.known_shape(graph.inputs[0]), 1)[0]
    profiles = {name: _profile_of([run[name] for run in expected], batch) for name in expected[0]}
    tallies = {name: _Tally(profiles) for name in scales}

    def try_one(at: int, point: Checkpoint) -> None:
        tally, scale = tallies[point.name], scales[point.name]
        rounded = fake_quantise(point.value, scale)
        tally.add_tensor(point.value, rounded, scale)
        tally.add_outputs(ending({**ends[at], **point.outputs_with(rounded)}), expected[at])

    for at, run in enumerate(exact):
        tasks = (partial(try_one, at, each) for each in resumer.points(run) if each.name in scales)
        with contextlib.closing(prefetch(tasks, READING_THREADS)) as done:
            for count, _ in enumerate(done, 1 + at * len(scales)):
                progress(count, len(inferences) * len(scales))
    ranked = []
    for name, tally in tallies.items():
        writer = name_of(graph.producers[name]) if name in graph.producers else None
        readers = dict.fromkeys(map(name_of, graph.consumers.get(name, ())))
        ranked.append(tally.result(name, writer, list(readers)))
    return sorted(ranked, key=lambda tensor: -tensor.harm)


def _ends_of(graph: Graph, tensors: Values, inputs: Values) -> Values:
    return {**inputs, **{name: tensors[name] for name in graph.computed(graph.outputs)}}


def _profile_of(inferences: Sequence[Array], batch: int) -> SignalProfile:
    has_samples_axis = np.shape(inferences[0])[:1] == (batch,)
    samples = np.concatenate(inferences) if has_samples_axis else np.stack(inferences)
    peak = np.abs(samples, dtype=np.float64).max(initial=0, where=np.isfinite(samples))
    return SignalProfile(Reference.of(samples), len(samples), float(peak))


def _energy(values: Array) -> float:
    with np.errstate(all="ignore"):
        energy = float(np.square(values, dtype=np.float64).sum())
    return energy if math.isfinite(energy) else math.inf
