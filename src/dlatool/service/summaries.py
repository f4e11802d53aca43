"""An output array in a few figures."""

from dataclasses import dataclass

import numpy as np

from dlatool.service.reports import optional
from dlatool.tensors.placement import Array


@dataclass(frozen=True, slots=True)
class Ranking:
    """The best classes of one sample, best first."""

    classes: list[int]
    scores: list[float]


@dataclass(frozen=True, slots=True)
class OutputSummary:
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    min: float
    max: float
    mean: float
    path: str | None
    top: list[Ranking] | None = optional()


def summarise_output(
    name: str, array: Array, scale: float | None, path: str | None, top: int | None
) -> OutputSummary:
    with np.errstate(all="ignore"):
        mean = float(array.mean(dtype=np.float64))
    return OutputSummary(
        name=name,
        shape=array.shape,
        dtype=array.dtype.name,
        scale=scale,
        min=array.min().item(),
        max=array.max().item(),
        mean=mean,
        path=path,
        top=[_ranking(sample.ravel(), top) for sample in array] if top else None,
    )


def best_classes(scores: Array, count: int) -> Array:
    """Along the last axis. Of equal scores the lower class comes first, and NaN comes last."""
    return np.argsort(-scores.astype(np.float64), axis=-1, kind="stable")[..., :count]


def _ranking(scores: Array, count: int) -> Ranking:
    classes = best_classes(scores, count)
    return Ranking(classes.tolist(), scores[classes].tolist())
