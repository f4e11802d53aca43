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
from dlatool.networks.rewrites.site import Pattern, RewriteContext, as_nchw
from dlatool.networks.rules.general import ARITHMETIC
from dlatool.tensors.placement import Array

_UNARY = (
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "Abs", "Neg", "HardSigmoid", "HardSwish"),
    *("QuantizeLinear", "DequantizeLinear"),
)
_PER_AXIS = ("kernel_shape", "strides", "dilations")


def _same_elements(site: RewriteContext) -> str | None:
    node = site.node
    carrier = site.carriers.get(node.inputs[0])
    is_lone = node.op in ("Concat", "Sum", "Max", "Min") and len(node.inputs) == 1
    keeps_order = node.op in RESHAPES or is_lone or _moves_only_unit_axes(site)
    if carrier is None or not (keeps_order or does_nothing(site.graph, node)):
        return None
    if len(site.made) != 4 or site.made == site.shape(carrier):
        return carrier
    # From NCHW to NCHW it is the DLA's own layer, which the rules have judged already.
    return None if site.source else site.reshape(carrier, site.made)


def _moves_only_unit_axes(site: RewriteContext) -> bool:
    if site.node.op != "Transpose":
        return False
    given = site.shape(site.node.inputs[0])
    moved = [at for at in site.attribute("perm", range(len(given))[::-1]) if given[at] > 1]
    return moved == sorted(moved)


def _dense_as_conv(site: RewriteContext) -> str | None:
    node, constants = site.node, site.graph.constants
    carrier, weights = site.carriers.get(node.inputs[0]), constants.get(node.inputs[1])
    if not carrier or weights is None or weights.ndim != 2 or site.attribute("transA"):
        return None
    weights = weights if site.attribute("transB") else weights.T
    count, sample = len(weights), site.shape(carrier)[1:]
    bias = constants.get(node.input(2)) if node.input(2) else np.zeros(1)
    if weights.shape[1] != math.prod(sample) or bias is None or bias.size not in (1, count):
        return None
    if bias.ndim == 2 and len(bias) > 1:
        return None
    if (alpha := site.attribute("alpha", 1)) != 1:
        weights = alpha * weights
    bias = np.broadcast_to(site.attribute("beta", 1) * bias.ravel(), count)
    carrier, weights = _untransposed(site, carrier, weights.reshape(count, *sample))
    inputs = site.constant(weights), site.constant(bias)
    return site.emit("Conv", carrier, *inputs, kernel_shape=weights.shape[2:])


def _untransposed(site: RewriteContext, carrier: str, weights: Array) -> tuple[str, Array]:
    """Keras flattens with the channels last. The weights can be reordered in place of the map."""
    before = site.graph.producers.get(carrier)
    source = site.direct(before.inputs[0]) if before and before.op == "Transpose" else None
    if not before or not source or before.attributes.get("perm") != [0, 2, 3, 1]:
        return carrier, weights
    return source, weights.transpose(0, 3, 1, 2)


def _in_two_dimensions(site: RewriteContext) -> str | None:
    """A window over a signal is one over a map that is a single column."""
    node, graph = site.node, site.graph
    carrier = site.carriers.get(node.inputs[0])
    if not carrier or len(site.made) != 3 or graph.computed(node.inputs[1:]):
        return None
    if len(node.writes) > 1:
        return None
    changes = {key: [*site.attribute(key), 1] for key in _PER_AXIS if key in node.attributes}
    if pads := site.attribute("pads"):
        changes["pads"] = [pads[0], 0, pads[1], 0]
    weights = [site.constant(graph.constants[name][..., np.newaxis]) for name in node.inputs[1:2]]
    source = site.reshape(carrier, as_nchw(site.shape(node.inputs[0])))
    return _again(site, [source, *weights, *node.inputs[2:]], **changes)


def _on_carriers(site: RewriteContext) -> list[str] | None:
    """The carrier of each computed input, if some input is not on the DLA in its own shape."""
    names = site.graph.computed(site.node.inputs)
    if all(map(site.direct, names)) or not all(name in site.carriers for name in names):
        return None
    return [site.carriers[name] for name in names]


def _again(site: RewriteContext, inputs: list[str], **changes: object) -> str:
    return site.emit(site.node.op, *inputs, **site.node.attributes | changes)


def _unary(site: RewriteContext) -> str | None:
    carriers, others = _on_carriers(site), site.node.inputs[1:]
    if not carriers or any(site.graph.elements(name) > 1 for name in filter(None, others)):
        return None
    return None if site.graph.computed(others) else _again(site, [carriers[0], *others])


def _arithmetic(site: RewriteContext) -> str | None:
    graph, carriers = site.graph, _on_carriers(site)
    if not carriers or len(set(map(site.shape, carriers))) > 1:
        return None
    if any(site.shape(name) != site.made for name in graph.computed(site.node.inputs)):
        return None

    def operand(name: str) -> str:
        if name not in graph.constants:
            return site.carriers[name]
        if (value := graph.constants[name]).size == 1:
            return site.constant(value.reshape(()))
        spread = np.broadcast_to(value, site.made).reshape(site.shape(carriers[0]))
        return site.constant(spread[:1] if (spread == spread[:1]).all() else spread)

    return _again(site, list(map(operand, site.node.inputs)))


def _over_features(site: RewriteContext) -> str | None:
    """Of rows of features or of signals, whose carriers have the same channels."""
    node, carriers = site.node, _on_carriers(site)
    names = site.graph.computed(node.inputs)
    if not carriers or [site.shape(each) for each in carriers] != [
        as_nchw(site.shape(name)) for name in names
    ]:
        return None
    if node.op == "BatchNormalization":
        return _again(site, [carriers[0], *node.inputs[1:]]) if len(node.writes) == 1 else None
    is_over_features = (
        list(softmax_axes(site.graph, node)) == [1]
        if node.op == "Softmax"
        else site.attribute("axis") % len(site.made) == 1
    )
    return (
        _again(site, carriers, axis=1)
        if is_over_features and len(names) == len(node.inputs)
        else None
    )


def _softmax_over_one_axis(site: RewriteContext) -> str | None:
    """Before opset 13, it is over all the later axes at once."""
    if not (source := site.source):
        return None
    axes = softmax_axes(site.graph, site.node)
    if 0 in axes or not spans_several_axes(site.graph, site.node):
        return None
    joined = as_nchw((*site.made[: axes.start], math.prod(site.made[axes.start :])))
    return site.reshape(_again(site, [site.reshape(source, joined)], axis=axes.start), site.made)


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
