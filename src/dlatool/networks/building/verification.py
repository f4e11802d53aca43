"""Showing that the parts compute what the original does."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dlatool.errors import LinkError
from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import NodeExecutor, Values, as_inputs_of
from dlatool.networks.pairs import without_pairs
from dlatool.tensors.placement import Array

# Of a tensor's peak. Adding in another order is far below this, and a wrong element far above.
_ROUNDING = {"float32": 1e-3, "float16": 3e-2}
_RANDOM_SPANS = (1, 100)


def random_inputs(graph: Graph) -> list[Values]:
    """Small and large, so that both sides of each activation's bends are reached."""
    random = np.random.default_rng(0)

    def drawn(name: str, span: float) -> Array:
        shape, dtype = graph.known_shape(name), graph.dtype(name)
        if graph.is_float(name):
            return random.uniform(-span, span, shape).astype(dtype)
        if dtype in ("uint8", "int8"):
            return random.integers(0, 256, shape).astype(dtype)
        # Wider integers may be indices, for which only 0 is sure to be valid.
        return np.zeros(shape, dtype)

    return [{name: drawn(name, span) for name in graph.inputs} for span in _RANDOM_SPANS]


def verify_parts(
    path: str,
    original: Graph,
    parts: Sequence[Graph],
    twins: Mapping[str, str],
    inferences: Iterable[Values],
) -> float:
    """The largest difference in a tensor, as a share of its peak.

    Every tensor that both have is compared, since an output alone may hide a fault or be constant.
    Each then takes the original's values, so that rounding cannot build up or tip a later choice.
    Q/DQ pairs are passed by, or rounding would move a value by a whole step.
    """
    # In the parts' order, or a branch of the tail would be held until the DLA's part is done.
    theirs = NodeExecutor(path, without_pairs(original), first=parts[0].outputs)
    ours = [NodeExecutor(path, without_pairs(part)) for part in parts]
    # Of several that have one twin, the last has had the most done to it.
    originals = {twin: name for name, twin in twins.items() if name not in original.inputs}
    originals |= {name: name for part in parts for name in part.outputs}
    written = (twin for executor in ours for node in executor.nodes for twin in node.writes)
    uses = [originals[twin] for twin in written if twin in originals]
    uses += [name for part in parts for name in part.inputs]
    worst = 0.0
    for inputs in inferences:
        tensors = _OnDemand(theirs.tensors(inputs), uses)
        for executor in ours:
            given = {name: tensors.take(name) for name in executor.graph.inputs}
            for twin, found in executor.tensors(as_inputs_of(executor.graph, given)):
                if twin in given or twin not in originals:
                    continue
                expected = tensors.take(name := originals[twin])
                if isinstance(found, np.ndarray):
                    worst = max(worst, _checked(path, original, name, found, expected))
                    found[...] = expected.reshape(found.shape)
        tensors.finish()
    return worst


class _OnDemand:
    """A run's tensors, each computed when it is first taken and dropped at its last use."""

    def __init__(self, tensors: Iterator[tuple[str, Any]], uses: Iterable[str]) -> None:
        self._tensors, self._uses_left = tensors, Counter(uses)
        self._held: dict[str, Any] = {}

    def take(self, name: str) -> Any:
        while name not in self._held:
            made, value = next(self._tensors)
            if self._uses_left[made]:
                self._held[made] = value
        self._uses_left[name] -= 1
        return self._held[name] if self._uses_left[name] else self._held.pop(name)

    def finish(self) -> None:
        """A node that nothing is compared with may still fail on these inputs."""
        for _ in self._tensors:
            pass


def _checked(path: str, original: Graph, name: str, found: Array, expected: Array) -> float:
    difference = _difference(found, expected)
    if not difference <= _ROUNDING.get(expected.dtype.name, 0):
        raise LinkError(
            f"the prepared model differs from {path}: '{name}', of node "
            f"'{original.producers[name].name}', is off by {difference:.2g} of its peak",
            "Give real samples with -i, since random ones can overflow. If it persists, "
            "report it, and meanwhile --cut before that node.",
        )
    return difference


def _difference(found: Array, expected: Array) -> float:
    if found.size != expected.size:
        return np.inf
    found = found.reshape(expected.shape)
    with np.errstate(all="ignore"):
        # Where the original itself overflows, there is nothing to be held to.
        is_finite = np.isfinite(expected)
        errors = np.abs(np.subtract(found, expected, dtype=np.float64))
        peak = np.abs(expected, dtype=np.float64).max(initial=0, where=is_finite)
        return float(errors.max(initial=0, where=is_finite) / max(float(peak), 1e-3))
