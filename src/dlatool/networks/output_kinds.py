"""What a model's outputs hold: real values, probabilities, or choices such as classes."""

import numpy as np

from dlatool.networks.graph import Graph, Node, needed_for
from dlatool.networks.operators import RESHAPES
from dlatool.tensors.ports import DTYPES, without_unit_axes

# After these, a slight change of a score picks or orders other elements altogether.
_SELECTIONS = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK", "Unique")
_MOVE_VALUES = (*RESHAPES, "Identity", "Slice", "Transpose")


def comparable_tensors(graph: Graph) -> list[str]:
    """List the tensors by which a model's accuracy can be measured, element for element.

    They are its outputs, except that a choice, such as a class, gives way to the scores behind it.
    """
    choices: set[str] = set()
    scores: list[str] = []
    for node in needed_for(graph.outputs, graph.working_nodes):
        reads = graph.computed(node.reads)
        real_reads = [name for name in reads if _is_real(graph, name)]
        writes_real = all(_is_real(graph, name) for name in node.writes)
        # A tensor of integers or booleans that no real value decides is exact, and no choice.
        chooses = bool(real_reads) and (node.op in _SELECTIONS or not writes_real)
        if chooses or not choices.isdisjoint(reads):
            scores += [name for name in real_reads if name not in choices]
            choices.update(node.writes)
    outputs = [name for name in graph.computed(graph.outputs) if name not in choices]
    return list(dict.fromkeys((*outputs, *scores)))


def is_probability(graph: Graph, name: str) -> bool:
    """Say whether a tensor comes from a Sigmoid or a Softmax, so that small values mean "no"."""
    node = graph.producers.get(name)
    while node and node.op in (*_MOVE_VALUES, "Gather"):
        node = graph.producers.get(node.inputs[0])
    return node is not None and node.op in ("Sigmoid", "Softmax")


def class_count(graph: Graph, name: str) -> int | None:
    """Count the classes that a tensor's values are chosen from. None if they are scores."""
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
    shape_of_scores = graph.shape(node.input(0))
    if not shape_of_scores:
        return None
    count: int = shape_of_scores[node.attributes.get("axis", 0)]
    return count if all(_can_hold(dtype, count) for dtype in dtypes) else None


def _is_real(graph: Graph, name: str) -> bool:
    return graph.dtype(name) in ("float16", "float32", "float64") and graph.shape(name) is not None


def _can_hold(dtype: str | None, count: int) -> bool:
    """A Cast to too small a type merges classes."""
    classes = np.arange(count)
    return dtype in DTYPES and np.array_equal(classes.astype(dtype), classes)


def _is_binary_mask(graph: Graph, name: str) -> bool:
    """Say whether a tensor is one plane of booleans, as a threshold on a score gives."""
    shape = graph.shape(name) or ()
    return graph.dtype(name) == "bool" and len(without_unit_axes(shape[1:])) == 2


def _keeps_values(node: Node) -> bool:
    if node.op in ("Resize", "Upsample"):
        return str(node.attributes.get("mode", "nearest")) == "nearest"
    return node.op == "Cast" or node.op in _MOVE_VALUES
