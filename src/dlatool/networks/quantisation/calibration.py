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
from dlatool.networks.quantisation import histograms
from dlatool.networks.quantisation.scale_groups import share_within_groups
from dlatool.networks.quantisation.simulation import Scales, activations_of, always_in_fp16
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.tensors.placement import Array
from dlatool.units import format_share

# Anything smaller is taken for zero, since its scale would not be a normal float.
_MIN_RANGE = 1e-25
# An output whose range keeps less than this share of its peak gets a warning.
_NOTABLY_CLIPPED = 0.5

# The largest magnitude of each tensor, or the largest that its scale is to hold.
Ranges = Mapping[str, float]


class InferenceInputs(NamedTuple):
    """The inputs of one inference."""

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
    """Choose a scale for each of a graph's activations, by one of the methods of --method.

    `inferences` gives the samples anew for each pass. The first pass fixes the histograms' bins,
    so the samples' order makes no difference. With `is_checked`, the caller will measure what the
    scales do, and so needs no warning of clipped outputs.
    """
    graph = executor.graph
    executor.learn_types()
    if not activations_of(graph):
        raise UnavailableError(
            "the model has no float32 or float16 tensor to find a scale for",
            "Export the model in float32.",
        )
    peaks = _measure_peaks(executor, inferences())
    if method == "minmax":
        return _scales_for_ranges(graph, peaks)

    choose_cut: Callable[[Array], int]
    if method == "entropy":
        bins = histograms.ENTROPY_BINS
        choose_cut = histograms.entropy_cut
    else:
        bins = histograms.PERCENTILE_BINS
        choose_cut = partial(histograms.percentile_cut, percentile=percentile)
    ranges = dict(peaks)
    for name, counts in _measure_histograms(executor, inferences(), peaks, bins).items():
        ranges[name] = peaks[name] * choose_cut(counts) / bins
    scales = _scales_for_ranges(graph, ranges)
    if not is_checked:
        _warn_of_clipped_outputs(graph, peaks, scales, method)
    return scales


def _measure_peaks(executor: NodeExecutor, inferences: Iterable[InferenceInputs]) -> Ranges:
    peaks = dict.fromkeys(activations_of(executor.graph), 0.0)
    lock = threading.Lock()

    def observe(name: str, magnitudes: Array, _: InferenceInputs) -> None:
        peak = float(magnitudes.max(initial=0))
        if not np.isfinite(peak):
            raise FileError(
                f"'{name}' holds NaN or infinity on these samples, and so has no range",
                "Check the samples, and their --mean and --std.",
            )
        with lock:
            peaks[name] = max(peaks[name], peak)

    _observe_activations(executor, inferences, observe)
    return peaks


def _measure_histograms(
    executor: NodeExecutor, inferences: Iterable[InferenceInputs], peaks: Ranges, bins: int
) -> dict[str, Array]:
    """Count the magnitudes of each tensor that is not all zeros."""
    counts = {name: np.zeros(bins, np.int64) for name in peaks if peaks[name] > _MIN_RANGE}
    lock = threading.Lock()

    def observe(name: str, magnitudes: Array, inference: InferenceInputs) -> None:
        if name not in counts:
            return
        # The repeats that fill a short batch must not count twice.
        if magnitudes.shape[:1] == (inference.batch,):
            magnitudes = magnitudes[: inference.rows]
        histogram = histograms.histogram_of(magnitudes, peaks[name], bins)
        with lock:
            counts[name] += histogram

    _observe_activations(executor, inferences, observe)
    return counts


def _observe_activations(
    executor: NodeExecutor,
    inferences: Iterable[InferenceInputs],
    observe: Callable[[str, Array, InferenceInputs], None],
) -> None:
    """Call `observe` with the magnitudes of every activation, from several threads."""

    def run(inference: InferenceInputs) -> None:
        for name, value in executor.tensors(inference.inputs):
            if executor.graph.is_float(name):
                observe(name, np.abs(value), inference)

    tasks = (partial(run, inference) for inference in inferences)
    with contextlib.closing(prefetch(tasks, READING_THREADS)) as results:
        for _ in results:
            pass


def _scales_for_ranges(graph: Graph, ranges: Ranges) -> dict[str, float]:
    shared = share_within_groups(graph, ranges)
    all_zero = [name for name in shared if shared[name] <= _MIN_RANGE]
    if all_zero:
        messages.warn(
            "these tensors were zero on every sample, and get a range of 1: "
            f"{messages.quoted(all_zero, 6)}"
        )
        shared |= dict.fromkeys(all_zero, 1)
    return {name: largest / 127 for name, largest in shared.items()}


def _warn_of_clipped_outputs(graph: Graph, peaks: Ranges, scales: Scales, method: str) -> None:
    """A detector's few high scores look like outliers, and are all that matters."""
    never_quantised = {node.output for node in always_in_fp16(graph)}
    kept_shares = {}
    for name in graph.outputs:
        if peaks.get(name) and name not in never_quantised:
            kept_shares[name] = 127 * scales[name] / peaks[name]
    clipped = [name for name, share in kept_shares.items() if share < _NOTABLY_CLIPPED]
    if clipped:
        messages.warn(
            f"{method} clips the output {messages.quoted(clipped, 6)} to as little as "
            f"{format_share(min(kept_shares.values()))} of the largest value seen; if rare large "
            "values matter, as a detector's scores do, use --method minmax"
        )
