"""What quantising each tensor, and nothing else, does to a model's outputs."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from dlatool.networks.graph import Graph
from dlatool.networks.simulation import fake_quantised
from dlatool.networks.stepping import Stepper, Values
from dlatool.process.threads import READING_THREADS, ahead
from dlatool.reports import Progress, no_progress
from dlatool.tensors.placement import Array

_FEWEST_RUNS, _MOST_RUNS = 4, 256
# In elements computed: a few seconds' worth, and what it costs just to start a node.
_BUDGET, _COST_OF_A_NODE = 10**9, 50_000


@dataclass(frozen=True, slots=True)
class TensorHarm:
    name: str
    node: str | None  # that writes it
    harm: float  # the energy of the error over that of the signal, in the worst output
    snr_db: float | None  # of the tensor itself
    saturated_share: float


class _Tally:
    def __init__(self) -> None:
        self.errors: dict[str, float] = {}  # by output
        self.signal = self.noise = 0.0
        self.saturated = self.count = 0


def affordable_runs(graph: Graph, tensors: int) -> int:
    """Each costs a pass over half the network for every tensor."""
    one_pass = sum(_COST_OF_A_NODE + graph.elements(node.output) for node in graph.working_nodes)
    return min(_MOST_RUNS, max(_FEWEST_RUNS, _BUDGET // max(1, tensors * one_pass)))


def ranked_by_harm(
    stepper: Stepper,
    scales: Mapping[str, float],
    runs: Iterable[Values],
    progress: Progress = no_progress,
) -> list[TensorHarm]:
    """The most harmful first."""
    graph, samples = stepper.graph, list(runs)
    tallies = {name: _Tally() for name in scales}
    energies: dict[str, float] = {}

    def try_one(name: str, exact: Values) -> None:
        tally, value = tallies[name], exact[name]
        rounded = fake_quantised(value, scales[name])
        tally.signal += _energy(value)
        tally.noise += _energy(rounded - value)
        steps = value / np.float32(scales[name])
        tally.saturated += int(np.count_nonzero((steps > 127.5) | (steps < -128.5)))
        tally.count += value.size
        for output, result in stepper.outputs_after({name: rounded}, exact).items():
            is_alike = np.shape(result) == np.shape(exact[output])
            error = (
                _energy(np.subtract(result, exact[output], dtype=np.float64))
                if is_alike
                else math.inf
            )
            tally.errors[output] = tally.errors.get(output, 0) + error

    for at, inputs in enumerate(samples):
        exact = dict(stepper.tensors(inputs))
        for output in graph.computed(graph.outputs):
            energies[output] = energies.get(output, 0) + _energy(exact[output])
        tasks = (partial(try_one, name, exact) for name in scales)
        with contextlib.closing(ahead(tasks, READING_THREADS)) as done:
            for count, _ in enumerate(done, 1 + at * len(scales)):
                progress(count, len(samples) * len(scales))
    ranked = [
        TensorHarm(
            name,
            graph.producers[name].name if name in graph.producers else None,
            max((error / (energies[each] or 1) for each, error in tally.errors.items()), default=0),
            10 * math.log10(tally.signal / tally.noise) if tally.noise and tally.signal else None,
            tally.saturated / max(1, tally.count),
        )
        for name, tally in tallies.items()
    ]
    return sorted(ranked, key=lambda each: -each.harm)


def _energy(values: Array) -> float:
    with np.errstate(all="ignore"):
        energy = float(np.square(values, dtype=np.float64).sum())
    return energy if math.isfinite(energy) else math.inf
