"""Finds the user's own names for the nodes and tensors that rewriting has made."""

from dlatool.networks.graph import Graph, Node

# In every name that rewriting makes, after the name of the user's node.
MARK = "__dla"
# Ends the name of a tensor whose channels equalising has divided by their factors.
_EQUALISED = "__equalised"


def original_name(name: str) -> str:
    """Strip what rewriting and equalising have added to a name."""
    return unequalised_name(name).partition(MARK)[0]


def equalised_name(tensor: str) -> str:
    return tensor + _EQUALISED


def unequalised_name(tensor: str) -> str:
    return tensor.removesuffix(_EQUALISED)


def users_name(node: Node) -> str:
    """Give the user's name for a node of the DLA's part, which keeps it as its description."""
    return node.proto.doc_string or original_name(node.name)


def quote_tensor(name: str) -> str:
    """Name a tensor in a message, without showing a name that rewriting has made."""
    if MARK in name:
        return f"a tensor inside '{original_name(name)}'"
    return f"'{unequalised_name(name)}'"


def users_words_for(graph: Graph, tensor: str) -> str:
    """Name a tensor of the DLA's part in a message, together with its node."""
    node = graph.producers.get(tensor)
    if node is None:
        return f"the input '{tensor}'"
    # Other exporters fill the description with a stack trace.
    name = node.name if "\n" in node.proto.doc_string else users_name(node)
    if MARK in tensor:
        return f"a tensor inside node '{name}'"
    return f"the output '{unequalised_name(tensor)}' of node '{name}'"
