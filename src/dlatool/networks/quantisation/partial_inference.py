"""Finishing an inference from the middle with one tensor changed. Only live tensors are held."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from dlatool.networks.graph import Graph, Node, tensors_read
from dlatool.networks.node_executor import NodeExecutor, Values
from dlatool.networks.sessions import OrtSession

# Up to this many elements, starting a node costs about as much as its work, or far more.
_MAX_ELEMENTS_IN_GROUP = 50_000
_MAX_NODES_IN_GROUP = 32
# ONNX Runtime does not round to fp16 between the nodes of one session.
_GROUPED_TYPES = ("float32", "float64", "int8", "uint8", "int32", "int64", "bool")


class Checkpoint(NamedTuple):
    """The moment in an inference at which a tensor has just been computed."""

    name: str
    value: Any
    # From another value for the tensor to the outputs that depend on it. Any thread may call it.
    outputs_with: Callable[[Any], Values]


class _NodeGroup(NamedTuple):
    """Small nodes in a row, run as one session."""

    session: OrtSession
    inputs: list[str]
    outputs: list[str]
    stop: int  # the position after its last node

    def run(self, live: Values) -> dict[str, Any]:
        results = self.session.run({name: live[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


class PartialInference:
    """Steps through an inference, and can run the rest of it from any tensor."""

    def __init__(self, executor: NodeExecutor) -> None:
        self._executor = executor
        self._graph = executor.graph
        self._nodes = executor.nodes
        # Both hold positions in `_nodes`.
        self._last_read: dict[str, int] = {}
        self._written_at: dict[str, int] = {}
        # Drawing these again would look like an effect of the change.
        self._random_tensors: set[str] = set()
        for position, node in enumerate(self._nodes):
            self._last_read |= dict.fromkeys(node.reads, position)
            self._written_at |= dict.fromkeys(node.writes, position)
            if node.is_random:
                self._random_tensors.update(node.writes)
        self._last_read |= dict.fromkeys(self._graph.outputs, len(self._nodes))
        self._dependent_outputs = _dependent_outputs(self._graph, self._nodes)
        self._groups = self._group_small_nodes()

    def baseline(self, inputs: Values) -> Values:
        """Run the unchanged graph, and keep its inputs, outputs and random numbers."""
        kept = {*inputs, *self._graph.outputs, *self._random_tensors}
        return {name: value for name, value in self._executor.tensors(inputs) if name in kept}

    def checkpoints(self, baseline: Values) -> Iterator[Checkpoint]:
        """Repeat a baseline's inference, and stop at each input and each node's output."""
        live = {name: baseline[name] for name in self._graph.inputs}
        for name, value in live.items():
            yield Checkpoint(name, value, partial(self._finish, baseline, 0, live, name))
        for position, node in enumerate(self._nodes, 1):
            results = self._run_node(node, live, baseline)
            live = self._live_at(position, {**live, **results})
            for name, value in results.items():
                yield Checkpoint(name, value, partial(self._finish, baseline, position, live, name))

    def _finish(
        self, baseline: Values, position: int, live: Values, changed: str, value: Any
    ) -> Values:
        """Run on from `position` until every output that depends on the changed tensor is made."""
        outputs = self._dependent_outputs.get(changed, frozenset())
        last = max((self._written_at.get(name, -1) for name in outputs), default=-1)
        live = {**live, changed: value}
        while position <= last:
            group = self._groups.get(position)
            if group:
                results = group.run(live)
                position = group.stop
            else:
                results = self._run_node(self._nodes[position], live, baseline)
                position += 1
            live = self._live_at(position, {**live, **results})
        return {name: live[name] for name in outputs}

    def _run_node(self, node: Node, live: Values, baseline: Values) -> dict[str, Any]:
        if node.output in self._random_tensors:
            return {name: baseline[name] for name in node.writes}
        return self._executor.run(node, live)

    def _live_at(self, position: int, values: Values) -> dict[str, Any]:
        """Keep the values that are still to be read."""
        return {
            name: value
            for name, value in values.items()
            if self._last_read.get(name, -1) >= position
        }

    def _group_small_nodes(self) -> dict[int, _NodeGroup]:
        """Make the groups, each under the position of its first node."""

        def kind_of(position: int) -> tuple[bool, int]:
            return _can_group(self._graph, self._nodes[position]), position // _MAX_NODES_IN_GROUP

        groups = {}
        for (can_group, _), members in itertools.groupby(range(len(self._nodes)), kind_of):
            positions = list(members)
            if not can_group or len(positions) == 1:
                continue
            group = self._make_group(positions[0], positions[-1] + 1)
            if group:
                groups[positions[0]] = group
        return groups

    def _make_group(self, start: int, stop: int) -> _NodeGroup | None:
        """None if nothing reads the results of those nodes."""
        nodes = self._nodes[start:stop]
        written: dict[str, None] = {}
        for node in nodes:
            written |= dict.fromkeys(node.writes)
        read = dict.fromkeys(tensors_read(nodes))
        inputs = [name for name in self._graph.computed(read) if name not in written]
        outputs = list(self._live_at(stop, written))
        if not outputs:
            return None
        return _NodeGroup(self._executor.session_of(nodes, inputs, outputs), inputs, outputs, stop)


def _dependent_outputs(graph: Graph, nodes: Sequence[Node]) -> dict[str, frozenset[str]]:
    """For each tensor, find the outputs that depend on it."""
    dependents = {name: frozenset([name]) for name in graph.outputs}
    for node in reversed(nodes):
        outputs: frozenset[str] = frozenset()
        for name in node.writes:
            outputs = outputs.union(dependents.get(name, ()))
        for name in node.reads:
            dependents[name] = outputs.union(dependents.get(name, ()))
    return dependents


def _can_group(graph: Graph, node: Node) -> bool:
    return not node.is_random and all(
        graph.dtype(name) in _GROUPED_TYPES
        and graph.shape(name) is not None
        and graph.elements(name) <= _MAX_ELEMENTS_IN_GROUP
        for name in (*node.reads, *node.writes)
    )
