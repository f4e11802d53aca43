"""The user's own names for the nodes and tensors that rewriting has made."""

from dlatool.networks.graph import Graph, Node

# In every name that rewriting makes, after the name of the user's node.
MARK = "__dla"


def original_name(name: str) -> str:
    return name.partition(MARK)[0]


def users_name(node: Node) -> str:
    """For a node of the DLA's part, which keeps it as its description."""
    return node.proto.doc_string or original_name(node.name)


def users_words_for(graph: Graph, tensor: str) -> str:
    """A tensor of the DLA's part, as a message names it."""
    node = graph.producers.get(tensor)
    if node is None:
        return f"the input '{tensor}'"
    # Other exporters fill the description with a stack trace.
    name = node.name if "\n" in node.proto.doc_string else users_name(node)
    return f"a tensor inside node '{name}'" if MARK in tensor else f"'{tensor}', of node '{name}',"
