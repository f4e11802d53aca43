"""Running a graph on samples, and summarising its tensors as they are computed."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from dlatool.data.loader import fill_with_repeats
from dlatool.errors import FileError
from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import NodeExecutor, Values
from dlatool.networks.quantisation.simulation import activations_of
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.tensors.placement import Array

_MIN_SHRINKING_IF_DEEP = 32
_Summary = TypeVar("_Summary")


class InferenceInputs(NamedTuple):
    """The inputs of one inference."""

    inputs: Values
    rows: int  # of its batch that are new samples; the rest repeat them
    batch: int


# Gives the samples anew for each pass over them.
Inferences = Callable[[], Iterable[InferenceInputs]]


def summarise_activations(
    executor: NodeExecutor,
    inferences: Iterable[InferenceInputs],
    summarise: Callable[[str, Array], _Summary | None],
) -> Iterator[tuple[str, _Summary]]:
    """Yield each activation's name and summary, for each inference. Summaries of None are skipped.

    Several threads call `summarise`. The results come in order, so their sums are repeatable.
    """

    activations = set(activations_of(executor.graph))

    def run(inference: InferenceInputs) -> list[tuple[str, _Summary]]:
        summaries = []
        for name, values in executor.tensors(inference.inputs):
            if name not in activations:
                continue
            summary = summarise(name, _without_repeats(values, inference))
            if summary is not None:
                summaries.append((name, summary))
        return summaries

    tasks = (partial(run, inference) for inference in inferences)
    with contextlib.closing(prefetch(tasks, READING_THREADS)) as results:
        for summaries in results:
            yield from summaries


def _without_repeats(values: Array, inference: InferenceInputs) -> Array:
    """Drop the repeats that fill a short batch. A first axis of that length may be another."""
    if inference.rows == inference.batch or values.shape[:1] != (inference.batch,):
        return values
    new = values[: inference.rows]
    are_repeats = np.allclose(values, fill_with_repeats(new, inference.batch), atol=0, rtol=1e-3)
    return new if are_repeats else values


def is_deep(graph: Graph, name: str) -> bool:
    """Say whether a map is so much smaller than the picture that its peaks stand for objects."""
    shape = graph.shape(name) or ()
    picture = max(math.prod(graph.known_shape(source)[2:]) for source in graph.inputs)
    return len(shape) == 4 and math.prod(shape[2:]) * _MIN_SHRINKING_IF_DEEP <= picture


def check_finite(name: str, extremes: Array) -> None:
    """Refuse samples that make a tensor overflow. `name` is as a message should show it."""
    if not np.isfinite(extremes).all():
        raise FileError(
            f"{name} holds NaN or infinity on these samples, and so has no range",
            "Check the samples, and their --mean and --std.",
        )
