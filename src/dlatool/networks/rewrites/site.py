"""One node that is being replaced, and the means to write what replaces it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import Window, window_of
from dlatool.networks.target import DlaTarget

MARK = "__dla"


class Site:
    """A tensor's *carrier* is the NCHW tensor on the DLA that has its elements, in their order.

    So a Flatten costs nothing, and the Gemm after it can read the map that came before.
    """

    def __init__(
        self, graph: Graph, node: Node, target: DlaTarget, carriers: Mapping[str, str]
    ) -> None:
        self.graph, self.node, self.target, self.carriers = graph, node, target, carriers
        self.emitted: list[Node] = []

    @property
    def source(self) -> str | None:
        """Its first input, if the DLA has that in its own shape."""
        return self.direct(self.node.input(0))

    @property
    def window(self) -> Window:
        return window_of(self.graph, self.node)

    @property
    def made(self) -> Shape:
        return self.shape(self.node.output)

    def shape(self, name: str) -> Shape:
        return self.graph.known_shape(name)

    def direct(self, name: str) -> str | None:
        carrier = self.carriers.get(name)
        return carrier if carrier and self.shape(carrier) == self.graph.shape(name) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def constant(self, value: ArrayLike, dtype: str | None = None) -> str:
        """By default, of the type that the node makes."""
        name = fresh_name(self.graph, self.node.name)
        self.graph.set_constant(
            name, np.asarray(value, dtype or self.graph.dtype(self.node.output))
        )
        return name

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.emit_several(op, inputs, 1, attributes)[0]

    def emit_several(
        self, op: str, inputs: Sequence[str], count: int, attributes: Mapping[str, Any]
    ) -> list[str]:
        outputs = [fresh_name(self.graph, self.node.name) for _ in range(count)]
        self.emitted.append(
            Node.of(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        )
        self.graph.infer(self.emitted[-1])
        return outputs

    def conv(self, source: str, weights: ArrayLike, **attributes: Any) -> str:
        kernel = {"kernel_shape": np.shape(weights)[2:]}
        return self.emit("Conv", source, self.constant(weights), **kernel | attributes)

    def depthwise(self, source: str, kernel: ArrayLike, **attributes: Any) -> str:
        """The same kernel on every channel."""
        channels = self.shape(source)[1]
        weights = np.broadcast_to(kernel, (channels, 1, *np.shape(kernel)))
        return self.conv(source, weights, group=channels, **attributes)

    def clip(self, source: str, low: float, high: float) -> str:
        if self.graph.opset < 11:
            return self.emit("Clip", source, min=float(low), max=float(high))
        return self.emit("Clip", source, self.constant(low), self.constant(high))

    def affine(self, source: str, factor: float, added: float) -> str:
        source = source if factor == 1 else self.emit("Mul", source, self.constant(factor))
        return self.emit("Add", source, self.constant(added)) if added else source

    def split(self, source: str, axis: int, sizes: Sequence[int]) -> list[str]:
        if self.graph.opset < 13:
            return self.emit_several("Split", [source], len(sizes), {"axis": axis, "split": sizes})
        inputs = [source, self.constant(sizes, "int64")]
        return self.emit_several("Split", inputs, len(sizes), {"axis": axis})

    def crop(self, source: str, axis: int, start: int, stop: int) -> str:
        sizes = [each for each in (start, stop - start, self.shape(source)[axis] - stop) if each]
        return self.split(source, axis, sizes)[bool(start)] if len(sizes) > 1 else source


class Pattern(NamedTuple):
    name: str
    ops: Sequence[str]
    # The carrier of the node's output, or None if the pattern does not apply.
    apply: Callable[[Site], str | None]
    merges: bool = False  # with earlier nodes, and so is tried on a node that is fine itself


def fresh_name(graph: Graph, origin: str) -> str:
    """It starts with the name of the user's node, by which a message about it can be traced."""
    name = f"{original_name(origin)}{MARK}{len(graph.types)}"
    while name in graph.types or name in graph.producers:
        name += "_"
    graph.set_shape(name, "float32", ())
    return name


def original_name(name: str) -> str:
    return name.partition(MARK)[0]
