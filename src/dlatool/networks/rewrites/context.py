"""One node that is being replaced, and the means to write what replaces it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.names import MARK, original_name
from dlatool.networks.operators import Window, window_of
from dlatool.networks.rewrites.fp16 import fits_fp16
from dlatool.networks.rewrites.fronts import Front
from dlatool.networks.rules.movement import CUTS_AND_JOINS
from dlatool.networks.target import DlaTarget
from dlatool.tensors.placement import Array

# 1 less this is exact in fp16, so a variance of that divides by exactly 1.
SCALE_EPSILON = 2.0**-10
_MAX_PADDING_AT_ONCE, _MAX_PADDING = 15, 128
# A larger kernel pads for less as one pass over the rows and one over the columns.
_MAX_AREA_IN_ONE_PASS = 25


class RewriteContext:
    """A tensor's *NCHW value* is the NCHW tensor on the DLA that has its elements, in their order.

    So a Flatten costs nothing, and the Gemm after it can read the map that came before.
    """

    def __init__(
        self,
        graph: Graph,
        node: Node,
        target: DlaTarget,
        nchw_values: Mapping[str, str],
        fronts: Mapping[str, Front] | None = None,
    ) -> None:
        self.graph, self.node, self.target, self.nchw_values = graph, node, target, nchw_values
        self.fronts = fronts or {}  # by the input of the DLA's part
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
        nchw_value = self.nchw_values.get(name)
        return (
            nchw_value if nchw_value and self.shape(nchw_value) == self.graph.shape(name) else None
        )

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

    def copy(self, source: str) -> str:
        """As a Conv, since an Identity is no layer."""
        return self.depthwise(source, [[1]])

    def pad_with_zeros(self, source: str, pads: Sequence[int]) -> str | None:
        """Unpadded, a kernel with a single 1 would crop. With twice the padding, it pads."""
        if max(pads) > _MAX_PADDING:
            return None
        while any(pads):
            top, left, bottom, right = (min(pad, _MAX_PADDING_AT_ONCE) for pad in pads)
            if top + bottom and (top + bottom + 1) * (left + right + 1) > _MAX_AREA_IN_ONE_PASS:
                left = right = 0
            kernel = np.zeros((top + bottom + 1, left + right + 1))
            kernel[bottom, right] = 1
            source = self.depthwise(source, kernel, pads=[top + bottom, left + right] * 2)
            pads = np.subtract(pads, (top, left, bottom, right)).tolist()
        return source

    def clip(self, source: str, low: float, high: float) -> str:
        if self.graph.opset < 11:
            return self.emit("Clip", source, min=float(low), max=float(high))
        return self.emit("Clip", source, self.constant(low), self.constant(high))

    def affine(self, source: str, factor: float, added: float) -> str:
        if fits_fp16(factor):
            return source if (factor, added) == (1, 0) else self.scale(source, factor, added)
        return self.affine(self.multiply(source, factor), 1, added)

    def scale(self, source: str, factors: ArrayLike, added: ArrayLike) -> str:
        """By one value or one for each channel. TensorRT makes one Scale layer only of this."""
        channels = self.shape(source)[1]
        terms = (factors, added, 0, 1 - SCALE_EPSILON)
        constants = (self.constant(np.broadcast_to(np.ravel(each), channels)) for each in terms)
        return self.emit("BatchNormalization", source, *constants, epsilon=SCALE_EPSILON)

    def multiply(self, source: str, factors: ArrayLike) -> str:
        """In two steps, if fp16 cannot hold the factors. The second is by powers of two."""
        sizes, fits = np.abs(np.asarray(factors, np.float64)), fits_fp16(factors)
        if fits.all():
            return self.emit("Mul", source, self.constant(factors))
        powers = 2.0 ** np.rint(np.log2(np.where(fits, 1, sizes)) / 2)
        partly = self.emit("Mul", source, self.constant(np.divide(factors, powers)))
        return self.emit("Mul", partly, self.constant(powers))

    def transpose(self, source: str, order: Sequence[int]) -> str:
        is_same = list(order) == sorted(order)
        return source if is_same else self.emit("Transpose", source, perm=order)

    def reshape(self, source: str, shape: Shape) -> str:
        if self.shape(source) == shape:
            return source
        before = self.graph.producers.get(source)
        source = self.copy(source) if before and before.op in CUTS_AND_JOINS else source
        return self.emit("Reshape", source, self.constant(shape, "int64"))

    def blend(self, source: str, matrices: Mapping[int, Array]) -> str:
        """Multiply along each of those axes, by making it the channels of a 1x1 Conv."""
        order = [0, 1, 2, 3]
        for axis, matrix in matrices.items():
            swap = swapping(1, order.index(axis))
            order = [order[at] for at in swap]
            source = self.conv(self.transpose(source, swap), matrix[..., np.newaxis, np.newaxis])
        return self.transpose(source, np.argsort(order).tolist())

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
    # The NCHW value of the node's output, or None if the pattern does not apply.
    apply: Callable[[RewriteContext], str | None]
    merges: bool = False  # with earlier nodes, and so is tried on a node that is fine itself
    # It costs the DLA much, and so is taken only to keep later convolutions out of the tail.
    is_last_resort: bool = False


def swapping(one: int, other: int) -> list[int]:
    """The order of a Transpose that exchanges two axes."""
    return [{one: other, other: one}.get(axis, axis) for axis in range(4)]


def as_nchw(shape: Shape) -> Shape:
    """Of rows of features, or of a signal in one dimension."""
    return (*shape, 1, 1)[:4]


def fresh_name(graph: Graph, origin: str) -> str:
    """It starts with the name of the user's node, by which a message about it can be traced."""
    name = f"{original_name(origin)}{MARK}{len(graph.types)}"
    while name in graph.types or name in graph.producers:
        name += "_"
    graph.set_shape(name, "float32", ())
    return name
