"""Finishing a run from the middle with one tensor changed. Only live tensors are held."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from dlatool.networks.graph import Graph, Node
from dlatool.networks.node_executor import NodeExecutor, Values
from dlatool.networks.sessions import OrtSession

# Up to this many elements, starting a node costs about as much as its work, or far more.
_MAX_ELEMENTS_JOINED = 50_000
_MAX_NODES_JOINED = 32
# ONNX Runtime does not round to fp16 between the nodes of one session.
_JOINED_TYPES = ("float32", "float64", "int8", "uint8", "int32", "int64", "bool")
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Checkpoint(NamedTuple):
    """The moment in a run at which a tensor has just been made."""

    name: str
    value: Any
    # From another value for the tensor to those outputs that depend on it. Any thread may call it.
    outputs_with: Callable[[Any], Values]


class _Stretch(NamedTuple):
    """Small nodes in a row, as one session."""

    session: OrtSession
    inputs: list[str]
    outputs: list[str]
    stop: int


class PartialInference:
    def __init__(self, executor: NodeExecutor) -> None:
        self._executor, self._graph, self._nodes = executor, executor.graph, executor.nodes
        self._last_reads = {name: at for at, node in enumerate(self._nodes) for name in node.reads}
        self._last_reads |= dict.fromkeys(self._graph.outputs, len(self._nodes))
        self._made_by = {name: at for at, node in enumerate(self._nodes) for name in node.writes}
        self._reached = _outputs_reached(self._graph, self._nodes)
        self._stretches = dict(self._joined())
        # Drawing these again would look like an effect of the change.
        self._drawn = {name for node in self._nodes if _is_random(node) for name in node.writes}

    def first_inference(self, inputs: Values) -> Values:
        """Its inputs, outputs and random numbers, for `points` to repeat it by."""
        kept = {*inputs, *self._graph.outputs, *self._drawn}
        return {name: value for name, value in self._executor.tensors(inputs) if name in kept}

    def points(self, run: Values) -> Iterator[Checkpoint]:
        """One for each input and each node's output."""
        alive = made = {name: run[name] for name in self._graph.inputs}
        for at in range(len(self._nodes) + 1):
            if at:
                made = self._step(self._nodes[at - 1], alive, run)
                alive = self._alive_at(at, {**alive, **made})
            for name, value in made.items():
                yield Checkpoint(name, value, partial(self._finish, run, at, alive, name))

    def _finish(self, run: Values, at: int, alive: Values, name: str, value: Any) -> Values:
        outputs, alive = self._reached.get(name, frozenset()), {**alive, name: value}
        last = max((self._made_by.get(each, -1) for each in outputs), default=-1)
        while at <= last:
            if stretch := self._stretches.get(at):
                results = stretch.session.run({each: alive[each] for each in stretch.inputs})
                made, at = dict(zip(stretch.outputs, results, strict=True)), stretch.stop
            else:
                made, at = self._step(self._nodes[at], alive, run), at + 1
            alive = self._alive_at(at, {**alive, **made})
        return {each: alive[each] for each in outputs}

    def _step(self, node: Node, alive: Values, run: Values) -> dict[str, Any]:
        if node.output in self._drawn:
            return {name: run[name] for name in node.writes}
        return self._executor.run(node, alive)

    def _alive_at(self, at: int, values: Values) -> dict[str, Any]:
        return {name: each for name, each in values.items() if self._last_reads.get(name, -1) >= at}

    def _joined(self) -> Iterator[tuple[int, _Stretch]]:
        """Each stretch, after the position of its first node."""
        graph, nodes = self._graph, self._nodes
        for (can_join, _), group in itertools.groupby(
            range(len(nodes)), lambda at: (_can_join(graph, nodes[at]), at // _MAX_NODES_JOINED)
        ):
            start, *others = group
            if not can_join or not others:
                continue
            stop = others[-1] + 1
            written = dict.fromkeys(name for node in nodes[start:stop] for name in node.writes)
            read = dict.fromkeys(name for node in nodes[start:stop] for name in node.reads)
            inputs = [name for name in graph.computed(read) if name not in written]
            if outputs := list(self._alive_at(stop, written)):
                session = self._executor.session_of(nodes[start:stop], inputs, outputs)
                yield start, _Stretch(session, inputs, outputs, stop)


def _outputs_reached(graph: Graph, nodes: Sequence[Node]) -> dict[str, frozenset[str]]:
    """For each tensor, the outputs that depend on it."""
    reached = {name: frozenset([name]) for name in graph.outputs}
    for node in reversed(nodes):
        outputs = frozenset(each for name in node.writes for each in reached.get(name, ()))
        for name in node.reads:
            reached[name] = outputs.union(reached.get(name, ()))
    return reached


def _is_random(node: Node) -> bool:
    return node.op.startswith(_RANDOM)


def _can_join(graph: Graph, node: Node) -> bool:
    return not _is_random(node) and all(
        graph.dtype(name) in _JOINED_TYPES
        and graph.shape(name) is not None
        and graph.elements(name) <= _MAX_ELEMENTS_JOINED
        for name in (*node.reads, *node.writes)
    )
