"""What a pattern is, and the means it has to write the nodes that replace one node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
_MAX_PADDING = 128
_MAX_PADDING_AT_ONCE = 15
# A larger kernel pads for less as one pass over the rows and one over the columns.
_MAX_AREA_IN_ONE_PASS = 25


class RewriteContext:
    """A node that is being replaced, with methods that emit the nodes to replace it.

    Each method that emits takes and returns the names of tensors.

    A tensor's *NCHW value* is the 4-D tensor on the DLA that has the same elements in the same
    order. So a Flatten costs nothing, and the Gemm after it can read the map that came before.
    """

    def __init__(
        self,
        graph: Graph,
        node: Node,
        target: DlaTarget,
        nchw_values: Mapping[str, str],
        fronts: Mapping[str, Front] | None = None,
    ) -> None:
        self.graph = graph
        self.node = node
        self.target = target
        self.nchw_values = nchw_values
        self.fronts = fronts or {}  # by the input of the DLA's part
        self.emitted: list[Node] = []

    @property
    def source(self) -> str | None:
        """The node's first input on the DLA, if it is there in its own shape."""
        return self.direct(self.node.input(0))

    @property
    def has_constant_parameters(self) -> bool:
        """Whether all the node's inputs after the first are constant."""
        return not self.graph.computed(self.node.inputs[1:])

    @property
    def window(self) -> Window:
        return window_of(self.graph, self.node)

    @property
    def groups(self) -> int:
        """The number of groups of a convolution."""
        return int(self.attribute("group", 1))

    @property
    def weights(self) -> Array:
        """The constant weights of a convolution."""
        return self.graph.constants[self.node.inputs[1]]

    @property
    def bias(self) -> Array | None:
        """The constant bias of a convolution, if it has one."""
        return self.graph.constants.get(self.node.input(2))

    @property
    def output_shape(self) -> Shape:
        return self.shape(self.node.output)

    def shape(self, name: str) -> Shape:
        return self.graph.known_shape(name)

    def direct(self, name: str) -> str | None:
        """Find a tensor's NCHW value, if that has the tensor's own shape."""
        nchw_value = self.nchw_values.get(name)
        if nchw_value and self.shape(nchw_value) == self.graph.shape(name):
            return nchw_value
        return None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def constant(self, value: ArrayLike, dtype: str | None = None) -> str:
        """Add a constant, by default of the type of the node's output."""
        name = fresh_name(self.graph, self.node.name)
        dtype = dtype or self.graph.dtype(self.node.output)
        self.graph.set_constant(name, np.asarray(value, dtype))
        return name

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Emit a node with one output."""
        return self.emit_several(op, inputs, 1, attributes)[0]

    def emit_several(
        self, op: str, inputs: Sequence[str], count: int, attributes: Mapping[str, Any]
    ) -> list[str]:
        """Emit a node with `count` outputs."""
        outputs = [fresh_name(self.graph, self.node.name) for _ in range(count)]
        node = Node.of(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        self.emitted.append(node)
        self.graph.infer(node)
        return outputs

    def emit_again(self, inputs: Sequence[str], **changes: Any) -> str:
        """Emit the node's own operator on other inputs, with any changes to its attributes."""
        return self.emit(self.node.op, *inputs, **self.node.attributes | changes)

    def fold(self, op: str, operands: Sequence[str]) -> str:
        """Combine the operands two at a time."""
        result = operands[0]
        for operand in operands[1:]:
            result = self.emit(op, result, operand)
        return result

    def conv(self, source: str, weights: ArrayLike, **attributes: Any) -> str:
        """Convolve with these weights, and no bias."""
        attributes.setdefault("kernel_shape", np.shape(weights)[2:])
        return self.emit("Conv", source, self.constant(weights), **attributes)

    def depthwise(self, source: str, kernel: ArrayLike, **attributes: Any) -> str:
        """Convolve every channel with the same kernel."""
        channels = self.shape(source)[1]
        weights = np.broadcast_to(kernel, (channels, 1, *np.shape(kernel)))
        return self.conv(source, weights, group=channels, **attributes)

    def copy(self, source: str) -> str:
        """Copy a tensor with a Conv, since an Identity is no layer."""
        return self.depthwise(source, [[1]])

    def pad_with_zeros(self, source: str, pads: Sequence[int]) -> str | None:
        """Pad the top, left, bottom and right with Convs. None if it would take too many.

        Unpadded, a kernel with a single 1 would crop. With twice the padding, it pads.
        """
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

    def affine(self, source: str, factor: float, shift: float) -> str:
        """Compute `factor * source + shift`, with no node if that changes nothing."""
        if not fits_fp16(factor):
            return self.affine(self.multiply(source, factor), 1, shift)
        if factor == 1 and shift == 0:
            return source
        return self.scale(source, factor, shift)

    def scale(self, source: str, factors: ArrayLike, shifts: ArrayLike) -> str:
        """Multiply and add, by one value or one for each channel.

        It is a BatchNormalization, the only node of which TensorRT makes a single Scale layer.
        """
        channels = self.shape(source)[1]
        constants = []
        # The mean and the variance leave the values as they are.
        for term in (factors, shifts, 0, 1 - SCALE_EPSILON):
            constants.append(self.constant(np.broadcast_to(np.ravel(term), channels)))
        return self.emit("BatchNormalization", source, *constants, epsilon=SCALE_EPSILON)

    def multiply(self, source: str, factors: ArrayLike) -> str:
        """Multiply by a constant. If fp16 cannot hold it, a second step takes powers of two."""
        fits = fits_fp16(factors)
        if fits.all():
            return self.emit("Mul", source, self.constant(factors))
        magnitudes = np.abs(np.asarray(factors, np.float64))
        powers = 2.0 ** np.rint(np.log2(np.where(fits, 1, magnitudes)) / 2)
        partly = self.emit("Mul", source, self.constant(np.divide(factors, powers)))
        return self.emit("Mul", partly, self.constant(powers))

    def transpose(self, source: str, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return source
        return self.emit("Transpose", source, perm=order)

    def transpose_back(self, source: str, order: Sequence[int]) -> str:
        """Undo a Transpose of that order."""
        return self.transpose(source, np.argsort(order).tolist())

    def swap_with_channels(self, source: str, axis: int) -> str:
        """Exchange an axis with the channels. Doing so again undoes it."""
        return self.transpose(source, _swap_with_channels([0, 1, 2, 3], axis))

    def reshape(self, source: str, shape: Shape) -> str:
        if self.shape(source) == shape:
            return source
        producer = self.graph.producers.get(source)
        if producer and producer.op in CUTS_AND_JOINS:
            # The DLA refuses a Reshape directly after one of those.
            source = self.copy(source)
        return self.emit("Reshape", source, self.constant(shape, "int64"))

    def blend(self, source: str, matrices: Mapping[int, Array]) -> str:
        """Multiply by a matrix along each of some axes, as the channels of a 1x1 Conv."""
        order = [0, 1, 2, 3]
        for axis, matrix in matrices.items():
            position = order.index(axis)
            order = _swap_with_channels(order, position)
            source = self.swap_with_channels(source, position)
            source = self.conv(source, matrix[..., np.newaxis, np.newaxis])
        return self.transpose_back(source, order)

    def split(self, source: str, axis: int, sizes: Sequence[int]) -> list[str]:
        if self.graph.opset < 13:
            return self.emit_several("Split", [source], len(sizes), {"axis": axis, "split": sizes})
        inputs = [source, self.constant(sizes, "int64")]
        return self.emit_several("Split", inputs, len(sizes), {"axis": axis})

    def crop(self, source: str, axis: int, start: int, stop: int) -> str:
        """Keep a part of one axis, with a Split."""
        length = self.shape(source)[axis]
        sizes = list(filter(None, (start, stop - start, length - stop)))
        if len(sizes) <= 1:
            return source
        pieces = self.split(source, axis, sizes)
        return pieces[1] if start else pieces[0]


@dataclass(frozen=True, kw_only=True, slots=True)
class Pattern:
    """One way to replace a node with nodes that the DLA takes."""

    ops: Sequence[str]
    name: str  # what the node becomes, as reports say it
    when: str  # the sentence for the manual's table of operators
    # It returns the NCHW value of the node's output, or None if the pattern does not apply.
    apply: Callable[[RewriteContext], str | None]
    # It absorbs earlier nodes, and so is tried even on a node that the DLA takes as it is.
    merges: bool = False
    # It costs the DLA much, and so is used only to keep later convolutions out of the tail.
    is_last_resort: bool = False


def _swap_with_channels(order: list[int], position: int) -> list[int]:
    swapped = list(order)
    swapped[1] = order[position]
    swapped[position] = order[1]
    return swapped


def as_nchw(shape: Shape) -> Shape:
    """Give four axes to the shape of rows of features, or of a signal in one dimension."""
    return (*shape, 1, 1)[:4]


def fresh_name(graph: Graph, origin: str) -> str:
    """Reserve a new name. It starts with that of the user's node, so messages can name that."""
    name = f"{original_name(origin)}{MARK}{len(graph.types)}"
    while name in graph.types or name in graph.producers:
        name += "_"
    graph.set_shape(name, "float32", ())
    return name
