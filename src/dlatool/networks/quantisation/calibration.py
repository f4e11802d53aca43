"""Choosing each tensor's int8 scale from samples. Nothing that is kept grows with their number."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.networks.graph import Graph
from dlatool.networks.names import quote_tensor, unequalised_name
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.quantisation import histograms
from dlatool.networks.quantisation.least_squares import least_squares_ranges
from dlatool.networks.quantisation.observing import (
    InferenceInputs,
    Inferences,
    check_finite,
    summarise_activations,
)
from dlatool.networks.quantisation.scale_groups import share_within_groups
from dlatool.networks.quantisation.simulation import Scales, activations_of, always_in_fp16
from dlatool.tensors.placement import Array
from dlatool.units import format_share

# Anything smaller is taken for zero, since its scale would not be a normal float.
_MIN_RANGE = 1e-25
# An output whose range keeps less than this share of its peak gets a warning.
_NOTABLY_CLIPPED = 0.5

# The largest magnitude of each tensor, or the largest that its scale is to hold.
Ranges = Mapping[str, float]


def calibrate_scales(
    executor: NodeExecutor,
    inferences: Inferences,
    method: str,
    percentile: float,
    is_checked: bool,
) -> dict[str, float]:
    """Choose a scale for each of a graph's activations, by one of the methods of --method.

    With `is_checked`, the caller will measure what the scales do, and so needs no warning of
    clipped outputs.
    """
    graph = executor.graph
    executor.learn_types()
    if not activations_of(graph):
        raise UnavailableError(
            "the model has no float32 or float16 tensor to find a scale for",
            "Export the model in float32.",
        )
    if method in ("auto", "mse"):
        ranges, peaks = least_squares_ranges(executor, inferences(), leaves_room=method == "auto")
    else:
        peaks = _measure_peaks(executor, inferences())
        ranges = dict(peaks)
        if method != "minmax":
            ranges |= _cut_ranges(executor, inferences(), peaks, method, percentile)
    scales = _scales_for_ranges(graph, ranges)
    if not is_checked:
        _warn_of_clipped_outputs(graph, peaks, scales, method)
    return scales


def _measure_peaks(
    executor: NodeExecutor, inferences: Iterable[InferenceInputs]
) -> dict[str, float]:
    def peak_of(name: str, values: Array) -> float:
        peak = np.abs(values).max(initial=0)
        check_finite(quote_tensor(name), peak)
        return float(peak)

    peaks = dict.fromkeys(activations_of(executor.graph), 0.0)
    for name, peak in summarise_activations(executor, inferences, peak_of):
        peaks[name] = max(peaks[name], peak)
    return peaks


def _cut_ranges(
    executor: NodeExecutor,
    inferences: Iterable[InferenceInputs],
    peaks: Ranges,
    method: str,
    percentile: float,
) -> dict[str, float]:
    """Cut the histogram of each tensor that is not all zeros. Its peak fixes its bins."""
    choose_cut: Callable[[Array], int]
    if method == "entropy":
        bins = histograms.ENTROPY_BINS
        choose_cut = histograms.entropy_cut
    else:
        bins = histograms.PERCENTILE_BINS
        choose_cut = partial(histograms.percentile_cut, percentile=percentile)
    counts = {name: np.zeros(bins, np.int64) for name in peaks if peaks[name] > _MIN_RANGE}
    lock = threading.Lock()

    def count(name: str, values: Array) -> None:
        # Integers add up alike in any order, so no histogram need wait for its turn.
        if name in counts:
            histogram = histograms.histogram_of(np.abs(values), peaks[name], bins)
            with lock:
                counts[name] += histogram

    for _ in summarise_activations(executor, inferences, count):
        pass
    return {name: peaks[name] * choose_cut(counts[name]) / bins for name in counts}


def _scales_for_ranges(graph: Graph, ranges: Ranges) -> dict[str, float]:
    shared = share_within_groups(graph, ranges)
    all_zero = [name for name in shared if shared[name] <= _MIN_RANGE]
    if all_zero:
        messages.warn(
            "these tensors were zero on every sample, and get a range of 1: "
            f"{messages.quoted(map(unequalised_name, all_zero), 6)}"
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
