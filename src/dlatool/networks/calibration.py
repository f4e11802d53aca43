"""Choosing each tensor's int8 scale from samples. Nothing that is kept grows with their number."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.errors import FileError
from dlatool.networks import histograms
from dlatool.networks.graph import Graph
from dlatool.networks.operators import GLOBAL_POOLS, POOLS, RESHAPES, does_nothing
from dlatool.networks.simulation import activations_of
from dlatool.networks.stepping import Stepper, Values
from dlatool.process.threads import READING_THREADS, ahead
from dlatool.tensors.placement import Array

DEFAULT_PERCENTILE = 99.99
_KEEP_THEIR_SCALE = (*POOLS, *GLOBAL_POOLS, *RESHAPES, "Transpose")
# Anything smaller is taken for zero, since its scale would not be a normal float.
_LEAST_RANGE = 1e-25


class Run(NamedTuple):
    inputs: Values
    rows: int  # of its batch that are samples, and not padding
    batch: int


def calibrated(
    stepper: Stepper, runs: Callable[[], Iterable[Run]], method: str, percentile: float
) -> dict[str, float]:
    """`runs` gives the samples anew for each pass. With two, their order makes no difference."""
    largest = _largest_magnitudes(stepper, runs())
    if method == "minmax":
        return _as_scales(stepper.graph, largest)
    bins = histograms.ENTROPY_BINS if method == "entropy" else histograms.PERCENTILE_BINS
    counts = {name: np.zeros(bins, np.int64) for name in largest if largest[name] > _LEAST_RANGE}
    adding = threading.Lock()

    def count(name: str, magnitudes: Array) -> None:
        if name in counts:
            found = histograms.histogram_of(magnitudes, largest[name], bins)
            with adding:
                counts[name] += found

    _pass_over(stepper, runs(), count)
    cut: Callable[[Array], int] = histograms.entropy_cut
    if method == "percentile":
        cut = partial(histograms.percentile_cut, percentile=percentile)
    ranges = {name: largest[name] * cut(each) / bins for name, each in counts.items()}
    return _as_scales(stepper.graph, largest | ranges)


def _largest_magnitudes(stepper: Stepper, runs: Iterable[Run]) -> dict[str, float]:
    largest = dict.fromkeys(activations_of(stepper.graph), 0.0)
    comparing = threading.Lock()

    def compare(name: str, magnitudes: Array) -> None:
        found = float(magnitudes.max(initial=0))
        if not np.isfinite(found):
            raise FileError(
                f"'{name}' holds NaN or infinity on these samples, and so has no range",
                "Check the samples, and their --mean and --std.",
            )
        with comparing:
            largest[name] = max(largest.get(name, 0), found)

    _pass_over(stepper, runs, compare)
    return largest


def _pass_over(stepper: Stepper, runs: Iterable[Run], see: Callable[[str, Array], None]) -> None:
    def look_at(run: Run) -> None:
        for name, value in stepper.tensors(run.inputs):
            if isinstance(value, np.ndarray) and value.dtype.name in ("float32", "float16"):
                see(name, np.abs(value[: run.rows] if value.shape[:1] == (run.batch,) else value))

    with contextlib.closing(
        ahead((partial(look_at, run) for run in runs), READING_THREADS)
    ) as done:
        for _ in done:
            pass


def _as_scales(graph: Graph, ranges: Mapping[str, float]) -> dict[str, float]:
    evened = evened_out(graph, ranges)
    if dead := [name for name, each in evened.items() if each <= _LEAST_RANGE]:
        messages.warn(
            f"these were zero on every sample, and get a range of 1: {messages.quoted(dead, 6)}"
        )
    return {name: (1 if name in dead else each) / 127 for name, each in evened.items()}


def evened_out(graph: Graph, values: Mapping[str, float]) -> dict[str, float]:
    """A pool or a reshape keeps its input's scale, and a Concat's tensors share the largest."""
    groups = {name: [name] for name in activations_of(graph)}
    copies = set()
    for node in graph.working_nodes:
        is_copy = node.op in _KEEP_THEIR_SCALE or does_nothing(graph, node)
        joined = node.inputs if node.op == "Concat" else node.inputs[:1] if is_copy else ()
        for name in (each for each in joined if each in groups and node.output in groups):
            copies |= {node.output} if is_copy and name in values else set()
            larger, smaller = sorted((groups[name], groups[node.output]), key=len, reverse=True)
            if larger is not smaller:
                larger += smaller
                groups |= dict.fromkeys(smaller, larger)
    evened = dict(values)
    for group in {id(each): each for each in groups.values()}.values():
        if own := [values[name] for name in group if name in values and name not in copies]:
            evened |= dict.fromkeys(group, max(own))
    return evened
