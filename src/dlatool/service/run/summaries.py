"""An output array in a few figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dlatool.checks.compare import Output
from dlatool.reports import optional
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


def summarise_outputs(
    outputs: Sequence[Output], paths: Mapping[str, str], top: int | None
) -> list[OutputSummary]:
    return [_summarise(output, paths.get(output.name), top) for output in outputs]


def _summarise(output: Output, path: str | None, top: int | None) -> OutputSummary:
    array = output.values
    with np.errstate(all="ignore"):
        mean = float(array.mean(dtype=np.float64))
    return OutputSummary(
        name=output.name,
        shape=array.shape,
        dtype=array.dtype.name,
        scale=output.stored.scale,
        min=array.min().item(),
        max=array.max().item(),
        mean=mean,
        path=path,
        top=[_ranking(sample.ravel(), top) for sample in array] if top else None,
    )


def _ranking(scores: Array, count: int) -> Ranking:
    """Of equal scores the lower class comes first, and NaN comes last."""
    classes = np.argsort(-scores.astype(np.float64), kind="stable")[:count]
    return Ranking(classes.tolist(), scores[classes].tolist())
