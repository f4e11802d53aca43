"""What a rule is, what it may ask about a node, and what it finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import Window, window_of
from dlatool.networks.target import DlaTarget

# The verdicts on a node.
DLA = "dla"
RISKY = "risky"
REFUSED = "refused"

# The sources of the rules.
GUIDE = "TensorRT 8.5 Developer Guide, Working with DLA"
NEW_GUIDE = "TensorRT 10 and 11 Developer Guides"
OPERATOR_LIST = "NVIDIA/Deep-Learning-Accelerator-SW, operators"
LOGS = "public logs from boards"
PARSER = "TensorRT's ONNX parser"
INFERRED = "inferred from the guides and logs"

# Advice that several rules share.
TRY_ON_A_BOARD = "Compile the model on a board to find out, or replace this node."
MOVE_TO_THE_END = (
    "Move this step after the model's last Conv, where build leaves it to the host, or remove it."
)


class NodeContext(NamedTuple):
    """A node, with all that a rule may ask about it."""

    graph: Graph
    node: Node
    target: DlaTarget

    @property
    def input_shape(self) -> Shape:
        return self.graph.known_shape(self.node.inputs[0])

    @property
    def output_shape(self) -> Shape:
        return self.graph.known_shape(self.node.output)

    @property
    def window(self) -> Window:
        return window_of(self.graph, self.node)

    @property
    def tensors(self) -> list[str]:
        """The tensors that the node reads and writes at run time."""
        return [*self.graph.computed(self.node.reads), *self.node.writes]

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of those tensors."""
        return [self.graph.known_shape(name) for name in self.tensors]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)


# It returns why the node breaks the rule, with the node's own numbers, or else None.
Check = Callable[[NodeContext], str | None]


@dataclass(frozen=True, kw_only=True, eq=False, slots=True)
class Rule:
    """One limit of the DLA. A case that needs other advice is another rule of the same cause."""

    ops: Sequence[str] = ()  # empty for every operator
    cause: str  # by which reports group nodes
    verdict: str
    source: str
    limit: str  # the rule as a sentence, for the manual's table of operators
    advice: str  # what to change in the model
    check: Check

    def applies_to(self, op: str) -> bool:
        return not self.ops or op in self.ops


class Finding(NamedTuple):
    """A rule that a node breaks, and why."""

    verdict: str
    reason: str
    rule: Rule


def always(reason: str) -> Check:
    """Make a check that every node of the rule's operators fails."""
    return lambda context: reason


def check_at_most(what: str, values: Sequence[int], limit: int) -> str | None:
    """Give the reason if any of the values is over the limit."""
    largest = max(values)
    if largest <= limit:
        return None
    if limit == 0:
        return f"The {what} is {largest}; the DLA allows none"
    return f"The {what} is {largest}; the DLA allows at most {limit}"
