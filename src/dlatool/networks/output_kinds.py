"""The tensors by which a model's accuracy can be judged, element for element."""

from dlatool.networks.graph import Graph, needed_for
from dlatool.networks.operators import RESHAPES

# After these, a slight change of a score picks or orders other elements altogether.
_SELECTIONS = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK", "Unique")


def comparable_tensors(graph: Graph) -> list[str]:
    """Its outputs; but for a choice, such as a class, the values that it is made from."""
    choices: set[str] = set()
    before_choices: list[str] = []
    for node in needed_for(graph.outputs, graph.working_nodes):
        reads = graph.computed(node.reads)
        are_real = all(_is_real(graph, name) for name in node.writes)
        if node.op in _SELECTIONS or choices.intersection(reads) or not are_real:
            # A tensor of integers or truths that no real value decides is exact.
            computed = [name for name in reads if _is_real(graph, name)]
            if computed or choices.intersection(reads):
                before_choices += [name for name in computed if name not in choices]
                choices.update(node.writes)
    outputs = [name for name in graph.computed(graph.outputs) if name not in choices]
    return list(dict.fromkeys((*outputs, *before_choices)))


def is_probability(graph: Graph, name: str) -> bool:
    """Whether a Sigmoid or a Softmax makes it, so that small values of it all mean "no"."""
    node = graph.producers.get(name)
    while node and node.op in (*RESHAPES, "Transpose", "Identity", "Gather", "Slice"):
        node = graph.producers.get(node.inputs[0])
    return node is not None and node.op in ("Sigmoid", "Softmax")


def _is_real(graph: Graph, name: str) -> bool:
    return graph.dtype(name) in ("float16", "float32", "float64") and graph.shape(name) is not None
