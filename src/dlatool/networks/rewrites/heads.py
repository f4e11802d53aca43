"""Rewrites classifiers' heads, and whatever else works on a tensor that is no longer NCHW."""

import math

import numpy as np

from dlatool.networks.graph import Shape
from dlatool.networks.operators import (
    POOLS,
    RESHAPES,
    does_nothing,
    softmax_axes,
    spans_several_axes,
)
from dlatool.networks.rewrites.context import Pattern, RewriteContext, as_nchw
from dlatool.networks.rules.general import ARITHMETIC
from dlatool.tensors.placement import Array

_UNARY = (
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "Abs", "Neg", "HardSigmoid", "HardSwish"),
    *("QuantizeLinear", "DequantizeLinear"),
)
_VARIADIC = ("Concat", "Sum", "Max", "Min")
_PER_AXIS_ATTRIBUTES = ("kernel_shape", "strides", "dilations")


def _same_elements(context: RewriteContext) -> str | None:
    """Drop a node whose output has its input's elements in the same order."""
    node = context.node
    nchw_value = context.nchw_values.get(node.inputs[0])
    has_one_operand = node.op in _VARIADIC and len(node.inputs) == 1
    keeps_order = node.op in RESHAPES or has_one_operand or _moves_only_unit_axes(context)
    if nchw_value is None or not (keeps_order or does_nothing(context.graph, node)):
        return None
    shape = context.output_shape
    if len(shape) != 4 or shape == context.shape(nchw_value):
        return nchw_value
    if context.source:
        # From NCHW to NCHW it is the DLA's own layer, which the rules have checked already.
        return None
    return context.reshape(nchw_value, shape)


def _moves_only_unit_axes(context: RewriteContext) -> bool:
    if context.node.op != "Transpose":
        return False
    shape = context.shape(context.node.inputs[0])
    order = context.attribute("perm", range(len(shape))[::-1])
    long_axes = [axis for axis in order if shape[axis] > 1]
    return long_axes == sorted(long_axes)


def _dense_as_conv(context: RewriteContext) -> str | None:
    """Write a Gemm or a MatMul as a Conv whose kernel covers the whole map."""
    node = context.node
    nchw_value = context.nchw_values.get(node.inputs[0])
    weights = context.graph.constants.get(node.inputs[1])
    if not nchw_value or weights is None or weights.ndim != 2 or context.attribute("transA"):
        return None
    if not context.attribute("transB"):
        weights = weights.T
    filters, features = weights.shape
    sample_shape = context.shape(nchw_value)[1:]
    bias = _dense_bias(context, filters)
    if features != math.prod(sample_shape) or bias is None:
        return None
    alpha = context.attribute("alpha", 1)
    if alpha != 1:
        weights = alpha * weights
    source, weights = _skip_transpose(context, nchw_value, weights.reshape(filters, *sample_shape))
    parameters = [context.constant(weights), context.constant(bias)]
    return context.emit("Conv", source, *parameters, kernel_shape=weights.shape[2:])


def _dense_bias(context: RewriteContext, filters: int) -> Array | None:
    """Find the bias of each filter. None if it is computed, or differs between samples."""
    bias = context.bias if context.node.input(2) else np.zeros(1)
    if bias is None or bias.size not in (1, filters) or (bias.ndim == 2 and len(bias) > 1):
        return None
    return np.broadcast_to(context.attribute("beta", 1) * bias.ravel(), filters)


def _skip_transpose(context: RewriteContext, nchw_value: str, weights: Array) -> tuple[str, Array]:
    """Reorder the weights in place of the map, where Keras flattens with the channels last."""
    producer = context.graph.producers.get(nchw_value)
    if producer and producer.op == "Transpose" and producer.attributes.get("perm") == [0, 2, 3, 1]:
        source = context.direct(producer.inputs[0])
        if source:
            return source, weights.transpose(0, 3, 1, 2)
    return nchw_value, weights


def _in_two_dimensions(context: RewriteContext) -> str | None:
    """Write a window over a signal as a window over a map of one column."""
    node = context.node
    nchw_value = context.nchw_values.get(node.inputs[0])
    if not nchw_value or len(context.output_shape) != 3 or not context.has_constant_parameters:
        return None
    if len(node.writes) > 1:
        return None
    changes = {}
    for key in _PER_AXIS_ATTRIBUTES:
        if key in node.attributes:
            changes[key] = [*node.attributes[key], 1]
    pads = context.attribute("pads")
    if pads:
        changes["pads"] = [pads[0], 0, pads[1], 0]
    parameters = list(node.inputs[1:])
    if parameters:
        parameters[0] = context.constant(context.weights[..., np.newaxis])
    source = context.reshape(nchw_value, as_nchw(context.shape(node.inputs[0])))
    return context.emit_again([source, *parameters], **changes)


def _reshaped_inputs(context: RewriteContext) -> list[str] | None:
    """List the NCHW value of each computed input, if any differs in shape from its input."""
    names = context.graph.computed(context.node.inputs)
    if all(map(context.direct, names)) or not all(name in context.nchw_values for name in names):
        return None
    return [context.nchw_values[name] for name in names]


def _unary(context: RewriteContext) -> str | None:
    nchw_values = _reshaped_inputs(context)
    parameters = context.node.inputs[1:]
    if not nchw_values or not context.has_constant_parameters:
        return None
    if any(context.graph.elements(name) > 1 for name in filter(None, parameters)):
        return None
    return context.emit_again([nchw_values[0], *parameters])


def _arithmetic(context: RewriteContext) -> str | None:
    graph = context.graph
    nchw_values = _reshaped_inputs(context)
    if not nchw_values or len(set(map(context.shape, nchw_values))) > 1:
        return None
    if set(map(context.shape, graph.computed(context.node.inputs))) != {context.output_shape}:
        return None
    nchw_shape = context.shape(nchw_values[0])
    operands = []
    for name in context.node.inputs:
        if name in graph.constants:
            operands.append(_reshape_constant(context, graph.constants[name], nchw_shape))
        else:
            operands.append(context.nchw_values[name])
    return context.emit_again(operands)


def _reshape_constant(context: RewriteContext, value: Array, nchw_shape: Shape) -> str:
    """Lay out a constant operand as the NCHW values are, for one sample if that will do."""
    if value.size == 1:
        return context.constant(value.reshape(()))
    expanded = np.broadcast_to(value, context.output_shape).reshape(nchw_shape)
    if (expanded == expanded[:1]).all():
        expanded = expanded[:1]
    return context.constant(expanded)


def _over_features(context: RewriteContext) -> str | None:
    """Work over the channels of NCHW values, where those are the original's features."""
    node = context.node
    nchw_values = _reshaped_inputs(context)
    if not nchw_values:
        return None
    names = context.graph.computed(node.inputs)
    for name, nchw_value in zip(names, nchw_values, strict=True):
        if context.shape(nchw_value) != as_nchw(context.shape(name)):
            return None
    if node.op == "BatchNormalization":
        if len(node.writes) > 1:
            return None
        return context.emit_again([nchw_values[0], *node.inputs[1:]])
    if node.op == "Softmax":
        axes = list(softmax_axes(context.graph, node))
    else:
        axes = [context.attribute("axis") % len(context.output_shape)]
    if axes != [1] or len(names) != len(node.inputs):
        return None
    return context.emit_again(nchw_values, axis=1)


def _softmax_over_one_axis(context: RewriteContext) -> str | None:
    source = context.source
    if not source:
        return None
    axes = softmax_axes(context.graph, context.node)
    if 0 in axes or not spans_several_axes(context.graph, context.node):
        return None
    shape = context.output_shape
    joined_shape = as_nchw((*shape[: axes.start], math.prod(shape[axes.start :])))
    softmax = context.emit_again([context.reshape(source, joined_shape)], axis=axes.start)
    return context.reshape(softmax, shape)


_ON_4D_TENSORS = "the same operator on 4-D tensors"
HEAD_PATTERNS = (
    Pattern(
        ops=(*RESHAPES, "Transpose", "Identity", "Dropout", "Cast", *_VARIADIC),
        name="no layer, since only the shape changes",
        when="The output has the input's elements in the same order.",
        apply=_same_elements,
    ),
    Pattern(
        ops=("Gemm", "MatMul"),
        name="a Conv",
        when="It multiplies each whole sample by constant weights.",
        apply=_dense_as_conv,
    ),
    Pattern(
        ops=_UNARY,
        name=_ON_4D_TENSORS,
        when="The input is not 4-D, but has the elements of a tensor on the DLA.",
        apply=_unary,
    ),
    Pattern(
        ops=(*ARITHMETIC, "PRelu"),
        name=_ON_4D_TENSORS,
        when="The computed operands are not 4-D, and all have the result's shape.",
        apply=_arithmetic,
    ),
    Pattern(
        ops=("Softmax", "BatchNormalization", "Concat"),
        name=_ON_4D_TENSORS,
        when="It works over axis 1 of rows of features, or of a signal.",
        apply=_over_features,
    ),
    Pattern(
        ops=("Conv", *POOLS),
        name=_ON_4D_TENSORS,
        when="It is in one dimension. The signal becomes a map of one column.",
        apply=_in_two_dimensions,
    ),
    Pattern(
        ops=("Softmax",),
        name="a Softmax over one axis, between Reshapes",
        when="It is over several axes, as before opset 13.",
        apply=_softmax_over_one_axis,
    ),
)
