"""Rewrites arithmetic into the forms that the DLA takes."""

from collections.abc import Sequence

import numpy as np

from dlatool.networks.operators import fold_statistics
from dlatool.networks.rewrites.context import Pattern, RewriteContext, as_nchw
from dlatool.networks.rules.arithmetic import (
    is_broadcastable,
    is_per_channel,
    is_scale_operand,
    with_four_axes,
)
from dlatool.networks.rules.general import ARITHMETIC, FP16_MAX, MAX_AXIS_LENGTH
from dlatool.tensors.placement import Array

_LINEAR = ("Add", "Sum", "Sub", "Mul")
_MAX_PRODUCT_OF_TWO_FACTORS = 2**30


def source_and_constant(context: RewriteContext) -> tuple[str, Array] | None:
    """Find the two operands, in whichever order, if one is on the DLA and the other is constant."""
    graph = context.graph
    inputs = context.node.inputs
    values = [graph.constants[name] for name in inputs if name in graph.constants]
    sources = list(filter(None, map(context.direct, graph.computed(inputs))))
    if len(inputs) != 2 or len(sources) != 1 or len(values) != 1:
        return None
    return sources[0], values[0]


def without_statistics(terms: Sequence[Array], epsilon: float) -> list[Array]:
    """Turn a BatchNormalization's four constants into equal ones with mean 0 and variance 1."""
    factor, shift = fold_statistics(terms, epsilon)
    return [factor * np.sqrt(1 + epsilon), shift, 0 * factor, 0 * factor + 1]


def _negation(context: RewriteContext) -> str | None:
    if not context.source:
        return None
    return context.affine(context.source, -1, 0)


def _large_factor(context: RewriteContext) -> str | None:
    operands = source_and_constant(context)
    if not operands:
        return None
    source, factors = operands
    if FP16_MAX < np.abs(factors).max() < _MAX_PRODUCT_OF_TWO_FACTORS:
        return context.multiply(source, factors)
    return None


def _large_statistics(context: RewriteContext) -> str | None:
    """A BatchNormalization's variance can be far beyond fp16, though its effect is not."""
    if not context.source or not context.has_constant_parameters:
        return None
    terms = [context.graph.constants[name] for name in filter(None, context.node.inputs[1:])]
    if len(terms) != 4 or np.abs(terms[2:]).max() <= FP16_MAX:
        return None
    epsilon = context.attribute("epsilon", 1e-5)
    constants = map(context.constant, without_statistics(terms, epsilon))
    return context.emit("BatchNormalization", context.source, *constants, epsilon=epsilon)


def _as_scale(context: RewriteContext) -> str | None:
    operands = source_and_constant(context)
    if not operands:
        return None
    source, value = operands
    shape = context.output_shape
    if context.shape(source) != shape or not is_per_channel(value.shape, shape):
        return None
    return _apply_constant(context, source, value)


def _as_scale_of_places(context: RewriteContext) -> str | None:
    """Make channels of the axes along which the constant varies, scale, and move them back."""
    operands = source_and_constant(context)
    if not operands or context.target.is_strongly_typed:
        return None
    source, value = operands
    shape = context.output_shape
    if context.shape(source) != shape or value.size > MAX_AXIS_LENGTH:
        return None
    lengths = with_four_axes(value.shape)
    if lengths[0] > 1 or is_per_channel(value.shape, shape):
        return None
    varying = [axis for axis in (1, 2, 3) if lengths[axis] > 1]
    others = [axis for axis in (1, 2, 3) if lengths[axis] == 1]
    order = [0, *varying, *others]
    moved = context.transpose(source, order)
    as_channels = as_nchw((shape[0], value.size, *(shape[axis] for axis in others)))
    scaled = _apply_constant(context, context.reshape(moved, as_channels), value)
    if not scaled:
        return None
    return context.transpose_back(context.reshape(scaled, context.shape(moved)), order)


def _apply_constant(context: RewriteContext, source: str, value: Array) -> str | None:
    """Do what the node does with its constant, which has a value for each channel of `source`."""
    node = context.node
    if not np.isfinite(value).all():
        return None
    if node.op == "Mul":
        return context.scale(source, value, 0)
    if node.op != "Sub":
        return context.scale(source, 1, value)
    if node.inputs[1] in context.graph.constants:
        return context.scale(source, 1, -value)
    return context.scale(source, -1, value)


def _two_at_a_time(context: RewriteContext) -> str | None:
    graph = context.graph
    node = context.node
    computed = graph.computed(node.inputs)
    if len(node.inputs) < 3 or not all(map(context.direct, computed)):
        return None
    # The largest first, since only one operand of each step may be broadcast.
    computed.sort(key=graph.elements, reverse=True)
    constants = [name for name in node.inputs if name in graph.constants]
    op = "Add" if node.op == "Sum" else node.op
    return context.fold(op, [*computed, *constants])


def _with_constant(context: RewriteContext) -> str | None:
    """Write a Sub as an Add, and a Div or a square as a Mul."""
    op = context.node.op
    value = context.graph.constants.get(context.node.inputs[1])
    if op == "Sub" and value is None:
        return _subtract_from_constant(context)
    source = context.source
    if not source or value is None:
        return None
    if op == "Sub":
        return context.emit("Add", source, context.constant(-value))
    if op == "Pow":
        is_square = value.size == 1 and value == 2
        return context.emit("Mul", source, source) if is_square else None
    with np.errstate(all="ignore"):
        inverse = 1 / value.astype(np.float64)
    if not np.isfinite(inverse).all():
        return None
    return context.multiply(source, inverse)


def _subtract_from_constant(context: RewriteContext) -> str | None:
    minuend, subtrahend = context.node.inputs
    source = context.direct(subtrahend)
    if not source or minuend not in context.graph.constants:
        return None
    return context.emit("Add", context.affine(source, -1, 0), minuend)


def _spread_operands(context: RewriteContext) -> str | None:
    """Write a constant out for each element, and repeat one plane for each channel."""
    shape = context.output_shape
    if len(shape) != 4:
        return None
    batch, channels, height, width = shape
    operands = []
    for name in context.node.inputs:
        value = context.graph.constants.get(name)
        source = context.direct(name)
        if value is not None and not is_scale_operand(value.shape, shape):
            if value.ndim == 4 and len(value) > 1:
                return None
            operands.append(context.constant(np.broadcast_to(value, (1, channels, height, width))))
        elif source and not is_broadcastable(context.shape(source), shape):
            if context.shape(source) != (batch, 1, height, width):
                return None
            operands.append(context.conv(source, np.ones((channels, 1, 1, 1))))
        else:
            operands.append(name)
    if operands == list(context.node.inputs):
        return None
    return context.emit(context.node.op, *operands)


def _stretch_operands(context: RewriteContext) -> str | None:
    """Repeat a row or a column across the map."""
    result = context.output_shape
    operands = []
    for name in context.node.inputs:
        source = context.direct(name)
        if not source:
            operands.append(name)
            continue
        shape = context.shape(source)
        if len(result) != 4 or shape[0] != result[0]:
            return None
        short_axes = [axis for axis in (1, 2, 3) if shape[axis] != result[axis]]
        matrices = {axis: np.ones((result[axis], 1)) for axis in short_axes}
        operands.append(context.blend(source, matrices))
    if not context.emitted:
        return None
    return context.emit(context.node.op, *operands)


ARITHMETIC_PATTERNS = (
    Pattern(ops=("Neg",), name="a BatchNormalization", when="Always.", apply=_negation),
    Pattern(
        ops=("Mul",),
        name="two Muls, by factors that fp16 can hold",
        when="The constant is beyond fp16, and under 2^30.",
        apply=_large_factor,
    ),
    Pattern(
        ops=("BatchNormalization",),
        name="a BatchNormalization with a variance of 1",
        when="The mean or the variance is beyond fp16.",
        apply=_large_statistics,
    ),
    Pattern(
        ops=_LINEAR,
        name="a BatchNormalization",
        when="Before JetPack 7, a constant operand has one value, or one for each channel. The "
        "result is merged into a Conv before it where that is exact.",
        apply=_as_scale,
    ),
    Pattern(
        ops=_LINEAR,
        name="a BatchNormalization between Transposes and Reshapes",
        when="Before JetPack 7, a constant operand has a value for each row, column or element, "
        f"and at most {MAX_AXIS_LENGTH} values.",
        apply=_as_scale_of_places,
    ),
    Pattern(
        ops=("Sum", "Max", "Min"),
        name="a chain of nodes with two operands each",
        when="There are three operands or more.",
        apply=_two_at_a_time,
    ),
    Pattern(
        ops=("Div", "Pow", "Sub"),
        name="a Mul or an Add",
        when="It is a Div by a constant, a square, or a Sub with a constant.",
        apply=_with_constant,
    ),
    Pattern(
        ops=(*ARITHMETIC, "PRelu"),
        name="the same operator, with its operand expanded",
        when="A constant has a shape that the DLA cannot broadcast, or a computed operand is one "
        "plane for all the channels.",
        apply=_spread_operands,
    ),
    Pattern(
        ops=ARITHMETIC,
        name="the same operator, with its operand expanded",
        when="A computed operand is a row or a column, which a 1x1 Conv repeats.",
        apply=_stretch_operands,
        is_last_resort=True,
    ),
)
