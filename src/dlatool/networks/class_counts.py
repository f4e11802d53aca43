"""Which tensors hold classes that the model has chosen, as after an ArgMax, and of how many."""

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import RESHAPES
from dlatool.tensors.ports import DTYPES, without_unit_axes

_MOVES_VALUES = (*RESHAPES, "Identity", "Slice", "Transpose")


def class_count(graph: Graph, name: str) -> int | None:
    """The number of classes that the tensor's values are chosen from; None if they are scores."""
    dtypes = {graph.dtype(name)}
    node = graph.producers.get(name)
    while node and _keeps_values(node) and not _is_binary_mask(graph, name):
        name = node.input(0)
        dtypes.add(graph.dtype(name))
        node = graph.producers.get(name)
    if _is_binary_mask(graph, name):
        return 2
    if node is None or node.op not in ("ArgMax", "ArgMin"):
        return None
    scores = graph.shape(node.input(0))
    if not scores:
        return None
    count: int = scores[node.attributes.get("axis", 0)]
    return count if all(_can_hold(dtype, count) for dtype in dtypes) else None


def _can_hold(dtype: str | None, count: int) -> bool:
    """A Cast to too narrow a type merges classes."""
    classes = np.arange(count)
    return dtype in DTYPES and np.array_equal(classes.astype(dtype), classes)


def _is_binary_mask(graph: Graph, name: str) -> bool:
    """One plane of truths, as a threshold on a score gives."""
    shape = graph.shape(name) or ()
    return graph.dtype(name) == "bool" and len(without_unit_axes(shape[1:])) == 2


def _keeps_values(node: Node) -> bool:
    if node.op in ("Resize", "Upsample"):
        return str(node.attributes.get("mode", "nearest")) == "nearest"
    return node.op == "Cast" or node.op in _MOVES_VALUES
