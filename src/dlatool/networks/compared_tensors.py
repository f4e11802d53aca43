"""From the outputs of a DLA's part to the tensors by which the whole model is judged."""

import os
from collections.abc import Sequence

from dlatool.networks.graph import Graph, needed_for
from dlatool.networks.node_executor import Values, as_inputs_of
from dlatool.networks.output_kinds import comparable_tensors
from dlatool.networks.sessions import OrtSession


class FloatEvaluator:
    """Computes some tensors of a graph, as the graph has them. Any thread may call it."""

    def __init__(self, path: str, graph: Graph, names: Sequence[str], threads: int = 0) -> None:
        self._graph, self._names = graph, names
        model = graph.model_of(needed_for(names, graph.working_nodes), graph.inputs, names)
        threads = threads or len(os.sched_getaffinity(0))
        self._session = OrtSession(path, model, threads, optimises=False)

    def __call__(self, values: Values) -> Values:
        results = self._session.run(as_inputs_of(self._graph, values))
        return dict(zip(self._names, results, strict=True))


class ComparedTensors:
    """The tail, if there is one, as far as its results can be compared element for element."""

    def __init__(self, path: str, dla: Graph, tail: Graph | None, outputs: Sequence[str]) -> None:
        """`outputs` are the whole model's."""
        judged = comparable_tensors(tail) if tail else []
        self._of_tail = [name for name in judged if tail and name in tail.producers]
        self._of_dla = [name for name in dla.outputs if name in outputs or name in judged]
        self._tail = (
            FloatEvaluator(path, tail, self._of_tail, 1) if tail and self._of_tail else None
        )
        if not self._of_tail:
            self._of_dla = list(dla.outputs)
        self.names = [*self._of_dla, *self._of_tail]

    def __call__(self, values: Values) -> Values:
        """`values` are the model's inputs and the DLA's outputs."""
        judged = {name: values[name] for name in self._of_dla}
        return {**judged, **self._tail(values)} if self._tail else judged
