"""Activations and arithmetic that the DLA has in another spelling."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from dlatool.networks.graph import Graph
from dlatool.networks.operators import clip_bounds
from dlatool.networks.pairs import dequantises_an_input
from dlatool.networks.rewrites.context import Pattern, RewriteContext, as_nchw
from dlatool.networks.rules.arithmetic import is_broadcastable, is_by_channel, is_scale_operand
from dlatool.networks.rules.general import ARITHMETIC, FP16_MAX, LONGEST_AXIS
from dlatool.tensors.placement import Array

# Of the DLA's Clip.
_MAX_BOUND = 127


def _hard_sigmoid(context: RewriteContext) -> str | None:
    if not (source := context.source):
        return None
    is_swish = context.node.op == "HardSwish"
    alpha = 1 / 6 if is_swish else context.attribute("alpha", 0.2)
    gate = context.clip(context.affine(source, alpha, context.attribute("beta", 0.5)), 0, 1)
    return context.emit("Mul", source, gate) if is_swish else gate


def _clip(context: RewriteContext) -> str | None:
    if not context.source or context.graph.computed(context.node.inputs[1:]):
        return None
    return _clamped(context, context.source, *clip_bounds(context.graph, context.node))


def _max_or_min(context: RewriteContext) -> str | None:
    """With one number, it is a Clip that is open at the other end."""
    if not (operands := _source_and_constant(context)) or operands[1].size != 1:
        return None
    source, bound = operands[0], operands[1].item()
    if context.node.op == "Max":
        return _clamped(context, source, bound, math.inf)
    return _clamped(context, source, -math.inf, bound)


def _source_and_constant(context: RewriteContext) -> tuple[str, Array] | None:
    """The two operands, in whichever order, if one is on the DLA and the other is constant."""
    inputs, constants = context.node.inputs, context.graph.constants
    values = [constants[name] for name in inputs if name in constants]
    sources = list(filter(None, map(context.direct, context.graph.computed(inputs))))
    if len(inputs) != 2 or len(sources) != 1 or len(values) != 1:
        return None
    return sources[0], values[0]


def _clamped(context: RewriteContext, source: str, low: float, high: float) -> str | None:
    """Of Relus and Clips from 0, with no shift that is larger than the result.

    Adding a bound and taking it away again would leave fp16 few of a small value's digits.
    """
    # No fp16 value is beyond such a bound.
    low = -math.inf if low < -FP16_MAX else low
    high = math.inf if high > FP16_MAX else high
    if low >= high or any(_MAX_BOUND < abs(bound) < math.inf for bound in (low, high)):
        return None
    if low >= 0:
        return context.affine(
            _from_zero(context, context.affine(source, 1, -low), high - low), 1, low
        )
    if high <= 0:
        return context.affine(
            _from_zero(context, context.affine(source, -1, high), high - low), -1, high
        )
    if low == -math.inf:
        return (
            source
            if high == math.inf
            else context.emit("Min", source, _from_zero(context, source, high))
        )
    # At each place, one of the two is zero.
    negative_part = _from_zero(context, context.affine(source, -1, 0), -low)
    return context.emit("Sub", _from_zero(context, source, high), negative_part)


def _from_zero(context: RewriteContext, source: str, high: float) -> str:
    if high == math.inf:
        return context.emit("Relu", source)
    if high >= 1:
        return context.clip(source, 0, high)
    # The DLA's Clip reaches at least 1. A power of two rounds nothing, and after 1 cannot overflow.
    factor = 2.0 ** math.ceil(-math.log2(high))
    widened = context.affine(context.clip(source, 0, 1), factor, 0)
    return context.affine(context.clip(widened, 0, high * factor), 1 / factor, 0)


def _negation(context: RewriteContext) -> str | None:
    return context.source and context.affine(context.source, -1, 0)


def _as_scale(context: RewriteContext) -> str | None:
    if not (operands := _source_and_constant(context)):
        return None
    source, value = operands
    if context.shape(source) != context.made or not is_by_channel(value.shape, context.made):
        return None
    return _scaled_by(context, source, value)


def _scaled_by(context: RewriteContext, source: str, value: Array) -> str | None:
    """What the node does with its constant, which has a value for each channel of `source`."""
    if not np.isfinite(value).all():
        return None
    if context.node.op == "Mul":
        return context.scale(source, value, 0)
    if context.node.op != "Sub":
        return context.scale(source, 1, value)
    is_subtracted = context.node.inputs[1] in context.graph.constants
    return context.scale(source, 1, -value) if is_subtracted else context.scale(source, -1, value)


def _as_scale_of_places(context: RewriteContext) -> str | None:
    """The axes along which the constant varies become the channels, for as long as it takes."""
    if not (operands := _source_and_constant(context)) or context.target.is_strongly_typed:
        return None
    (source, value), shape = operands, context.made
    if context.shape(source) != shape or value.size > LONGEST_AXIS:
        return None
    lengths = (1,) * (4 - value.ndim) + value.shape
    if lengths[0] > 1 or is_by_channel(value.shape, shape):
        return None
    varying = [axis for axis in (1, 2, 3) if lengths[axis] > 1]
    others = [axis for axis in (1, 2, 3) if lengths[axis] == 1]
    order = [0, *varying, *others]
    source = context.transpose(source, order)
    as_channels = as_nchw((shape[0], value.size, *(shape[axis] for axis in others)))
    if not (scaled := _scaled_by(context, context.reshape(source, as_channels), value)):
        return None
    return context.transpose(
        context.reshape(scaled, context.shape(source)), np.argsort(order).tolist()
    )


def _two_at_a_time(context: RewriteContext) -> str | None:
    graph, op = context.graph, "Add" if context.node.op == "Sum" else context.node.op
    computed = graph.computed(context.node.inputs)
    if len(context.node.inputs) < 3 or not all(map(context.direct, computed)):
        return None
    # The largest first, since only one operand of each step may be broadcast.
    computed.sort(key=graph.elements, reverse=True)
    constants = [name for name in context.node.inputs if name in graph.constants]
    return functools.reduce(functools.partial(context.emit, op), [*computed, *constants])


def _with_constant(context: RewriteContext) -> str | None:
    op, constants = context.node.op, context.graph.constants
    value, source = constants.get(context.node.inputs[1]), context.source
    if op == "Sub" and value is None and (source := context.direct(context.node.inputs[1])):
        minuend = context.node.inputs[0]
        return (
            context.emit("Add", context.affine(source, -1, 0), minuend)
            if minuend in constants
            else None
        )
    if not source or value is None:
        return None
    if op == "Sub":
        return context.emit("Add", source, context.constant(-value))
    if op == "Pow":
        return context.emit("Mul", source, source) if value.size == 1 and value == 2 else None
    with np.errstate(all="ignore"):
        inverse = 1 / value.astype(np.float64)
    return context.multiply(source, inverse) if np.isfinite(inverse).all() else None


def _large_factor(context: RewriteContext) -> str | None:
    """A Mul by more than fp16 holds, as two."""
    if not (operands := _source_and_constant(context)):
        return None
    source, factors = operands
    return context.multiply(source, factors) if FP16_MAX < np.abs(factors).max() < 2**30 else None


def _large_statistics(context: RewriteContext) -> str | None:
    """A BatchNormalization's variance can be far beyond fp16, though what it does is not."""
    terms = [context.graph.constants.get(name) for name in context.node.inputs[1:]]
    known = [term for term in terms if term is not None]
    if not context.source or len(known) != 4 or np.abs(known[2:]).max() <= FP16_MAX:
        return None
    epsilon = context.attribute("epsilon", 1e-5)
    plain = map(context.constant, without_statistics(known, epsilon))
    return context.emit("BatchNormalization", context.source, *plain, epsilon=epsilon)


def without_statistics(terms: Sequence[Array], epsilon: float) -> list[Array]:
    """A BatchNormalization's four constants, for the same result with mean 0 and variance 1."""
    gain, bias, mean, variance = terms
    factor = gain / np.sqrt(variance.astype(np.float64) + epsilon)
    return [factor * np.sqrt(1 + epsilon), bias - mean * factor, 0 * factor, 0 * factor + 1]


def _spread_operands(context: RewriteContext) -> str | None:
    """A constant is written out for each element, and one plane is repeated for each channel."""
    made, operands = context.made, []
    if len(made) != 4:
        return None
    for name in context.node.inputs:
        value, source = context.graph.constants.get(name), context.direct(name)
        if value is not None and not is_scale_operand(value.shape, made):
            if value.ndim == 4 and len(value) > 1:
                return None
            name = context.constant(np.broadcast_to(value, (1, *made[1:])))
        elif source and not is_broadcastable(context.shape(source), made):
            if context.shape(source) != (made[0], 1, *made[2:]):
                return None
            name = context.conv(source, np.ones((made[1], 1, 1, 1)))
        operands.append(name)
    return (
        None if operands == list(context.node.inputs) else context.emit(context.node.op, *operands)
    )


def _stretched_operands(context: RewriteContext) -> str | None:
    """A row or a column is repeated across the map."""
    made, operands = context.made, []
    for name in context.node.inputs:
        if source := context.direct(name):
            shape = context.shape(source)
            if len(made) != 4 or shape[0] != made[0]:
                return None
            short = [axis for axis in (1, 2, 3) if shape[axis] != made[axis]]
            name = context.blend(source, {axis: np.ones((made[axis], 1)) for axis in short})
        operands.append(name)
    return context.emit(context.node.op, *operands) if context.emitted else None


def as_first_used(graph: Graph, name: str) -> str:
    """An input that is only cast, such as one of uint8 pixels, can be given in its new type."""
    readers = graph.consumers.get(name, [])
    is_only_cast = name in graph.inputs and [each.op for each in readers] == ["Cast"]
    is_only_cast |= bool(readers) and dequantises_an_input(graph, readers[0])
    return readers[0].output if is_only_cast else name


def _cast_of_an_input(context: RewriteContext) -> str | None:
    given = context.node.inputs[0]
    is_taken_so = as_first_used(context.graph, given) == context.node.output
    return context.nchw_values.get(given) if is_taken_so else None


ARITHMETIC_PATTERNS = (
    Pattern("the input, in that type", ("Cast",), _cast_of_an_input),
    Pattern("a scale, a shift and a Clip", ("HardSigmoid", "HardSwish"), _hard_sigmoid),
    Pattern("a Relu or a Clip from 0", ("Clip",), _clip),
    Pattern("a Relu or a Clip from 0", ("Max", "Min"), _max_or_min),
    Pattern("a BatchNormalization", ("Neg",), _negation),
    Pattern("two factors that fp16 can hold", ("Mul",), _large_factor),
    Pattern("the same, with a variance of 1", ("BatchNormalization",), _large_statistics),
    Pattern("a BatchNormalization", ("Add", "Sum", "Sub", "Mul"), _as_scale),
    Pattern(
        "a BatchNormalization, between moves", ("Add", "Sum", "Sub", "Mul"), _as_scale_of_places
    ),
    Pattern("the same, two at a time", ("Sum", "Max", "Min"), _two_at_a_time),
    Pattern("a product or a sum", ("Div", "Pow", "Sub"), _with_constant),
    Pattern("the same, with its operand spread out", (*ARITHMETIC, "PRelu"), _spread_operands),
    Pattern(
        "the same, with its operand spread out",
        ARITHMETIC,
        _stretched_operands,
        is_last_resort=True,
    ),
)
