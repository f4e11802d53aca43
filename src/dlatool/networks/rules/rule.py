"""A rule, and what it finds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import Window, window_of
from dlatool.networks.target import DlaTarget

DLA, RISKY, REFUSED = "dla", "risky", "refused"

GUIDE = "TensorRT 8.5 Developer Guide, Working with DLA"
NEW_GUIDE = "TensorRT 10 and 11 Developer Guides"
OPERATOR_LIST = "NVIDIA/Deep-Learning-Accelerator-SW, operators"
LOGS = "public logs from boards"
PARSER = "TensorRT's ONNX parser"
INFERRED = "inferred from the guides and logs"


class NodeContext(NamedTuple):
    """A node, with all that a rule may ask about it."""

    graph: Graph
    node: Node
    target: DlaTarget

    @property
    def given(self) -> Shape:
        return self.graph.known_shape(self.node.inputs[0])

    @property
    def made(self) -> Shape:
        return self.graph.known_shape(self.node.output)

    @property
    def window(self) -> Window:
        return window_of(self.graph, self.node)

    @property
    def tensors(self) -> list[str]:
        """What it reads and writes at run time."""
        return [*self.graph.computed(self.node.reads), *self.node.writes]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)


class Rule(NamedTuple):
    ops: Sequence[str]  # none for every operator
    cause: str  # by which nodes are grouped
    verdict: str
    source: str
    advice: str
    broken: Callable[[NodeContext], object]  # if so, the reason in words and numbers


class Finding(NamedTuple):
    verdict: str
    reason: str
    rule: Rule


def above(what: str, values: Sequence[int], most: int) -> str | None:
    return f"{what} {max(values)}; at most {most}" if max(values) > most else None
