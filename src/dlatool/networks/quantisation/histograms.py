"""Choosing a tensor's range from a histogram of its magnitudes. Each answer is in bins."""

import numpy as np

from dlatool.tensors.placement import Array

ENTROPY_BINS = 2048
# Finer, since one outlier would otherwise leave all else in the first few bins.
PERCENTILE_BINS = 16_384
_LEVELS = 128
# The published method has no such limit. It finds no divergence at all in a cut just above the
# least value, and so would turn a tensor that stays far from zero into a constant.
_MAX_CLIPPED = 0.1


def histogram_of(magnitudes: Array, largest: float, bins: int) -> Array:
    places = np.multiply(magnitudes.ravel(), bins / largest, dtype=np.float64).astype(np.intp)
    counts = np.bincount(places, minlength=bins + 1)
    # The largest lies on the last bin's far edge.
    counts[bins - 1] += counts[bins:].sum()
    return counts[:bins]


def percentile_cut(counts: Array, percentile: float) -> int:
    return 1 + int(np.searchsorted(np.cumsum(counts), counts.sum() * percentile / 100))


def entropy_cut(counts: Array) -> int:
    """The cut whose 128 levels diverge least from the bins that it keeps, with the tail folded in.

    Within a level every non-empty bin gets the same value, so sums over prefixes give each cut's
    divergence without a pass over its bins.
    """
    bins = counts.astype(np.float64)
    # After a Relu, zeros would outweigh all else.
    bins[0] = bins[1]
    mass, filled, own_terms = (
        np.concatenate([[0], np.cumsum(each)]) for each in (bins, bins > 0, _times_log(bins, bins))
    )
    cuts = np.arange(_LEVELS, len(bins) + 1)
    edges = -(-np.outer(cuts, np.arange(_LEVELS + 1)) // _LEVELS)
    level_mass = np.diff(mass[edges])
    spread = level_mass / np.maximum(np.diff(filled[edges]), 1)
    total, kept, last = mass[-1], mass[cuts], bins[cuts - 1]
    tail = total - kept
    own = own_terms[cuts - 1] + _times_log(last + tail, last + tail)
    crossed = _times_log(level_mass, spread).sum(axis=1) + _times_log(tail, spread[:, -1])
    with np.errstate(all="ignore"):
        divergences = (own - crossed) / total + np.log(kept / total)
    # A tail that is folded into an empty bin has nothing to stand for it.
    divergences[(last == 0) & (tail > 0)] = np.inf
    divergences[tail > _MAX_CLIPPED * total] = np.inf
    return int(cuts[np.flatnonzero(divergences <= divergences.min() + 1e-12)[-1]])


def _times_log(weights: Array, values: Array) -> Array:
    products: Array = weights * np.log(np.where(values > 0, values, 1))
    return products
