"""Choosing a tensor's range from a histogram of its magnitudes.

A range is given as a cut: the number of bins that it keeps. Larger values are clipped.
"""

import numpy as np

from dlatool.tensors.placement import Array

ENTROPY_BINS = 2048
# Finer, since one outlier would otherwise leave all else in the first few bins.
PERCENTILE_BINS = 16_384
_LEVELS = 128
# The published method has no such limit. It finds no divergence at all in a cut just above the
# least value, and so would turn a tensor that stays far from zero into a constant.
_MAX_CLIPPED_SHARE = 0.1


def histogram_of(magnitudes: Array, largest: float, bins: int) -> Array:
    """Count the magnitudes in equal bins from 0 to `largest`."""
    indices = np.multiply(magnitudes.ravel(), bins / largest, dtype=np.float64).astype(np.intp)
    counts = np.bincount(indices, minlength=bins + 1)
    # The largest lies on the last bin's far edge.
    counts[bins - 1] += counts[bins:].sum()
    return counts[:bins]


def percentile_cut(counts: Array, percentile: float) -> int:
    """Find the smallest cut that keeps `percentile` percent of the values."""
    return 1 + int(np.searchsorted(np.cumsum(counts), counts.sum() * percentile / 100))


def entropy_cut(counts: Array) -> int:
    """Find the cut with the least Kullback-Leibler divergence, as TensorRT's calibrator does.

    Each cut's 128 levels are compared with the bins that it keeps, the last of which also takes
    the clipped values. Within a level every non-empty bin gets the same value, so prefix sums give
    each cut's divergence without a pass over its bins.
    """
    bins = counts.astype(np.float64)
    # After a Relu, zeros would outweigh all else.
    bins[0] = bins[1]
    mass_before = _prefix_sums(bins)
    filled_before = _prefix_sums(bins > 0)
    entropy_before = _prefix_sums(_times_log(bins, bins))

    # From here on, each array has a row for each cut.
    cuts = np.arange(_LEVELS, len(bins) + 1)
    level_edges = -(-np.outer(cuts, np.arange(_LEVELS + 1)) // _LEVELS)
    level_mass = np.diff(mass_before[level_edges])
    mass_per_bin = level_mass / np.maximum(np.diff(filled_before[level_edges]), 1)
    total = mass_before[-1]
    kept = mass_before[cuts]
    clipped = total - kept
    last_bin = bins[cuts - 1]

    entropy = entropy_before[cuts - 1] + _times_log(last_bin + clipped, last_bin + clipped)
    cross_entropy = _times_log(level_mass, mass_per_bin).sum(axis=1)
    cross_entropy += _times_log(clipped, mass_per_bin[:, -1])
    with np.errstate(all="ignore"):
        divergences = (entropy - cross_entropy) / total + np.log(kept / total)
    # Clipped values that land in an empty bin have no level to stand for them.
    divergences[(last_bin == 0) & (clipped > 0)] = np.inf
    divergences[clipped > _MAX_CLIPPED_SHARE * total] = np.inf
    best = np.flatnonzero(divergences <= divergences.min() + 1e-12)
    return int(cuts[best[-1]])


def _prefix_sums(values: Array) -> Array:
    return np.concatenate([[0], np.cumsum(values)])


def _times_log(weights: Array, values: Array) -> Array:
    products: Array = weights * np.log(np.where(values > 0, values, 1))
    return products
