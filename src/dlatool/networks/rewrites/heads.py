"""Classifiers' heads, and whatever else works on a tensor that is no longer NCHW."""

import math

import numpy as np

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
_PER_AXIS = ("kernel_shape", "strides", "dilations")


def _same_elements(context: RewriteContext) -> str | None:
    node = context.node
    nchw_value = context.nchw_values.get(node.inputs[0])
    is_lone = node.op in ("Concat", "Sum", "Max", "Min") and len(node.inputs) == 1
    keeps_order = node.op in RESHAPES or is_lone or _moves_only_unit_axes(context)
    if nchw_value is None or not (keeps_order or does_nothing(context.graph, node)):
        return None
    if len(context.made) != 4 or context.made == context.shape(nchw_value):
        return nchw_value
    # From NCHW to NCHW it is the DLA's own layer, which the rules have judged already.
    return None if context.source else context.reshape(nchw_value, context.made)


def _moves_only_unit_axes(context: RewriteContext) -> bool:
    if context.node.op != "Transpose":
        return False
    given = context.shape(context.node.inputs[0])
    moved = [at for at in context.attribute("perm", range(len(given))[::-1]) if given[at] > 1]
    return moved == sorted(moved)


def _dense_as_conv(context: RewriteContext) -> str | None:
    node, constants = context.node, context.graph.constants
    nchw_value, weights = context.nchw_values.get(node.inputs[0]), constants.get(node.inputs[1])
    if not nchw_value or weights is None or weights.ndim != 2 or context.attribute("transA"):
        return None
    weights = weights if context.attribute("transB") else weights.T
    count, sample = len(weights), context.shape(nchw_value)[1:]
    bias = constants.get(node.input(2)) if node.input(2) else np.zeros(1)
    if weights.shape[1] != math.prod(sample) or bias is None or bias.size not in (1, count):
        return None
    if bias.ndim == 2 and len(bias) > 1:
        return None
    if (alpha := context.attribute("alpha", 1)) != 1:
        weights = alpha * weights
    bias = np.broadcast_to(context.attribute("beta", 1) * bias.ravel(), count)
    nchw_value, weights = _untransposed(context, nchw_value, weights.reshape(count, *sample))
    inputs = context.constant(weights), context.constant(bias)
    return context.emit("Conv", nchw_value, *inputs, kernel_shape=weights.shape[2:])


def _untransposed(context: RewriteContext, nchw_value: str, weights: Array) -> tuple[str, Array]:
    """Keras flattens with the channels last. The weights can be reordered in place of the map."""
    before = context.graph.producers.get(nchw_value)
    source = context.direct(before.inputs[0]) if before and before.op == "Transpose" else None
    if not before or not source or before.attributes.get("perm") != [0, 2, 3, 1]:
        return nchw_value, weights
    return source, weights.transpose(0, 3, 1, 2)


def _in_two_dimensions(context: RewriteContext) -> str | None:
    """A window over a signal is one over a map that is a single column."""
    node, graph = context.node, context.graph
    nchw_value = context.nchw_values.get(node.inputs[0])
    if not nchw_value or len(context.made) != 3 or graph.computed(node.inputs[1:]):
        return None
    if len(node.writes) > 1:
        return None
    changes = {key: [*context.attribute(key), 1] for key in _PER_AXIS if key in node.attributes}
    if pads := context.attribute("pads"):
        changes["pads"] = [pads[0], 0, pads[1], 0]
    weights = [
        context.constant(graph.constants[name][..., np.newaxis]) for name in node.inputs[1:2]
    ]
    source = context.reshape(nchw_value, as_nchw(context.shape(node.inputs[0])))
    return _again(context, [source, *weights, *node.inputs[2:]], **changes)


def _on_nchw_values(context: RewriteContext) -> list[str] | None:
    """The NCHW value of each computed input, if some input is not on the DLA in its own shape."""
    names = context.graph.computed(context.node.inputs)
    if all(map(context.direct, names)) or not all(name in context.nchw_values for name in names):
        return None
    return [context.nchw_values[name] for name in names]


def _again(context: RewriteContext, inputs: list[str], **changes: object) -> str:
    return context.emit(context.node.op, *inputs, **context.node.attributes | changes)


def _unary(context: RewriteContext) -> str | None:
    nchw_values, others = _on_nchw_values(context), context.node.inputs[1:]
    if not nchw_values or any(context.graph.elements(name) > 1 for name in filter(None, others)):
        return None
    return None if context.graph.computed(others) else _again(context, [nchw_values[0], *others])


def _arithmetic(context: RewriteContext) -> str | None:
    graph, nchw_values = context.graph, _on_nchw_values(context)
    if not nchw_values or len(set(map(context.shape, nchw_values))) > 1:
        return None
    if any(context.shape(name) != context.made for name in graph.computed(context.node.inputs)):
        return None

    def operand(name: str) -> str:
        if name not in graph.constants:
            return context.nchw_values[name]
        if (value := graph.constants[name]).size == 1:
            return context.constant(value.reshape(()))
        spread = np.broadcast_to(value, context.made).reshape(context.shape(nchw_values[0]))
        return context.constant(spread[:1] if (spread == spread[:1]).all() else spread)

    return _again(context, list(map(operand, context.node.inputs)))


def _over_features(context: RewriteContext) -> str | None:
    """Of rows of features or of signals, whose NCHW values have the same channels."""
    node, nchw_values = context.node, _on_nchw_values(context)
    names = context.graph.computed(node.inputs)
    if not nchw_values or [context.shape(each) for each in nchw_values] != [
        as_nchw(context.shape(name)) for name in names
    ]:
        return None
    if node.op == "BatchNormalization":
        return (
            _again(context, [nchw_values[0], *node.inputs[1:]]) if len(node.writes) == 1 else None
        )
    is_over_features = (
        list(softmax_axes(context.graph, node)) == [1]
        if node.op == "Softmax"
        else context.attribute("axis") % len(context.made) == 1
    )
    return (
        _again(context, nchw_values, axis=1)
        if is_over_features and len(names) == len(node.inputs)
        else None
    )


def _softmax_over_one_axis(context: RewriteContext) -> str | None:
    """Before opset 13, it is over all the later axes at once."""
    if not (source := context.source):
        return None
    axes = softmax_axes(context.graph, context.node)
    if 0 in axes or not spans_several_axes(context.graph, context.node):
        return None
    joined = as_nchw((*context.made[: axes.start], math.prod(context.made[axes.start :])))
    return context.reshape(
        _again(context, [context.reshape(source, joined)], axis=axes.start), context.made
    )


HEADS = (
    Pattern(
        "dropped, as it only changes a shape",
        (*RESHAPES, "Transpose", "Identity", "Dropout", "Cast", "Concat", "Sum", "Max", "Min"),
        _same_elements,
    ),
    Pattern("a Conv", ("Gemm", "MatMul"), _dense_as_conv),
    Pattern("the same in NCHW", _UNARY, _unary),
    Pattern("the same in NCHW", (*ARITHMETIC, "PRelu"), _arithmetic),
    Pattern("the same in NCHW", ("Softmax", "BatchNormalization", "Concat"), _over_features),
    Pattern("the same in NCHW", ("Conv", *POOLS), _in_two_dimensions),
    Pattern("the same, over one axis", ("Softmax",), _softmax_over_one_axis),
)
