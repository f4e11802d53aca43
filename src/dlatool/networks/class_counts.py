"""Which tensors hold classes that the model has chosen, as after an ArgMax, and of how many."""

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import RESHAPES
from dlatool.tensors.ports import without_unit_axes

_MOVES_VALUES = (*RESHAPES, "Identity", "Slice", "Transpose")


def class_count(graph: Graph, name: str) -> int | None:
    """The number of classes that the tensor's values are chosen from; None if they are scores."""
    if _is_binary_mask(graph, name):
        return 2
    node = graph.producers.get(name)
    if node is None:
        return None
    if node.op in ("ArgMax", "ArgMin"):
        scores = graph.shape(node.input(0))
        return scores[node.attributes.get("axis", 0)] if scores else None
    if not _keeps_values(node):
        return None
    count = class_count(graph, node.input(0))
    dtype = graph.dtype(name)
    if count is None or dtype is None:
        return None
    # A Cast to too narrow a type merges classes.
    classes = np.arange(count)
    return count if np.array_equal(classes.astype(dtype), classes) else None


def _is_binary_mask(graph: Graph, name: str) -> bool:
    """One plane of truths, as a threshold on a score gives."""
    shape = graph.shape(name) or ()
    return graph.dtype(name) == "bool" and len(without_unit_axes(shape[1:])) == 2


def _keeps_values(node: Node) -> bool:
    if node.op in ("Resize", "Upsample"):
        return node.attributes.get("mode", "nearest") == "nearest"
    return node.op == "Cast" or node.op in _MOVES_VALUES
