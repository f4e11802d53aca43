"""Choosing each tensor's int8 scale from samples. Nothing that is kept grows with their number."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.errors import FileError, UnavailableError
from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import NodeExecutor, Values
from dlatool.networks.operators import GLOBAL_POOLS, POOLS, RESHAPES, does_nothing
from dlatool.networks.quantisation import histograms
from dlatool.networks.quantisation.simulation import activations_of
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.tensors.placement import Array
from dlatool.units import format_share

_KEEP_THEIR_SCALE = (*POOLS, *GLOBAL_POOLS, *RESHAPES, "Transpose")
# Anything smaller is taken for zero, since its scale would not be a normal float.
_MIN_RANGE = 1e-25
_NOTABLY_CLIPPED = 0.5


class InferenceInputs(NamedTuple):
    inputs: Values
    rows: int  # of its batch that are new samples; the rest repeat them
    batch: int


def calibrate_scales(
    executor: NodeExecutor,
    inferences: Callable[[], Iterable[InferenceInputs]],
    method: str,
    percentile: float,
    is_checked: bool,
) -> dict[str, float]:
    """`inferences` gives the samples anew for each pass. With two, their order makes no difference.

    `is_checked` is for scales whose effect the caller will measure, and which need no warning.
    """
    executor.learn_types()
    if not activations_of(executor.graph):
        raise UnavailableError(
            "the model has no float32 or float16 tensor to find a scale for",
            "Export it in float32.",
        )
    largest = _largest_magnitudes(executor, inferences())
    if method == "minmax":
        return _as_scales(executor.graph, largest)
    bins = histograms.ENTROPY_BINS if method == "entropy" else histograms.PERCENTILE_BINS
    counts = {name: np.zeros(bins, np.int64) for name in largest if largest[name] > _MIN_RANGE}
    adding = threading.Lock()

    def count(name: str, magnitudes: Array, run: InferenceInputs) -> None:
        if name in counts:
            own = magnitudes[: run.rows] if magnitudes.shape[:1] == (run.batch,) else magnitudes
            found = histograms.histogram_of(own, largest[name], bins)
            with adding:
                counts[name] += found

    _pass_over(executor, inferences(), count)
    cut: Callable[[Array], int] = histograms.entropy_cut
    if method == "percentile":
        cut = partial(histograms.percentile_cut, percentile=percentile)
    ranges = {name: largest[name] * cut(each) / bins for name, each in counts.items()}
    scales = _as_scales(executor.graph, largest | ranges)
    if not is_checked:
        _warn_of_clipped_outputs(executor.graph, largest, scales, method)
    return scales


def _warn_of_clipped_outputs(
    graph: Graph, largest: Mapping[str, float], scales: Mapping[str, float], method: str
) -> None:
    """A detector's few high scores look like outliers, and are all that matters."""
    in_fp16 = {node.output for node in graph.working_nodes if node.op == "Softmax"}
    rounded = [name for name in graph.outputs if largest.get(name) and name not in in_fp16]
    kept = {name: 127 * scales[name] / largest[name] for name in rounded}
    if clipped := [name for name in kept if kept[name] < _NOTABLY_CLIPPED]:
        messages.warn(
            f"{method} clips the output {messages.quoted(clipped, 6)} to as little as "
            f"{format_share(min(kept.values()))} of the largest value seen; if rare large values "
            "matter, as a detector's scores do, use --method minmax"
        )


def _largest_magnitudes(
    executor: NodeExecutor, inferences: Iterable[InferenceInputs]
) -> dict[str, float]:
    largest = dict.fromkeys(activations_of(executor.graph), 0.0)
    comparing = threading.Lock()

    def compare(name: str, magnitudes: Array, _: InferenceInputs) -> None:
        found = float(magnitudes.max(initial=0))
        if not np.isfinite(found):
            raise FileError(
                f"'{name}' holds NaN or infinity on these samples, and so has no range",
                "Check the samples, and their --mean and --std.",
            )
        with comparing:
            largest[name] = max(largest[name], found)

    _pass_over(executor, inferences, compare)
    return largest


def _pass_over(
    executor: NodeExecutor,
    inferences: Iterable[InferenceInputs],
    see: Callable[[str, Array, InferenceInputs], None],
) -> None:
    def look_at(run: InferenceInputs) -> None:
        for name, value in executor.tensors(run.inputs):
            if executor.graph.is_float(name):
                see(name, np.abs(value), run)

    with contextlib.closing(
        prefetch((partial(look_at, run) for run in inferences), READING_THREADS)
    ) as done:
        for _ in done:
            pass


def _as_scales(graph: Graph, ranges: Mapping[str, float]) -> dict[str, float]:
    evened = share_within_groups(graph, ranges)
    if dead := [name for name, each in evened.items() if each <= _MIN_RANGE]:
        messages.warn(
            f"these were zero on every sample, and get a range of 1: {messages.quoted(dead, 6)}"
        )
    return {name: (1 if name in dead else each) / 127 for name, each in evened.items()}


def share_within_groups(graph: Graph, values: Mapping[str, float]) -> dict[str, float]:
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
