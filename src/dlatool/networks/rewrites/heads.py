"""Classifiers' heads, and whatever else works on a tensor that is no longer NCHW."""

import math

import numpy as np

from dlatool.networks.operators import RESHAPES, does_nothing, softmax_axes
from dlatool.networks.rewrites.site import Pattern, Site
from dlatool.networks.rules.general import ARITHMETIC

_UNARY = (
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "Abs", "Neg", "HardSigmoid", "HardSwish"),
    *("QuantizeLinear", "DequantizeLinear"),
)


def _same_elements(site: Site) -> str | None:
    node = site.node
    carrier = site.carriers.get(node.inputs[0])
    is_lone = node.op in ("Concat", "Sum", "Max", "Min") and len(node.inputs) == 1
    if carrier is None or not (node.op in RESHAPES or is_lone or does_nothing(site.graph, node)):
        return None
    if len(site.made) != 4 or site.made == site.shape(carrier):
        return carrier
    # From NCHW to NCHW it is the DLA's own layer, which the rules have judged already.
    return None if site.source else site.emit("Reshape", carrier, site.constant(site.made, "int64"))


def _dense_as_conv(site: Site) -> str | None:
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
    inputs = site.constant(weights.reshape(count, *sample)), site.constant(bias)
    return site.emit("Conv", carrier, *inputs, kernel_shape=sample[1:])


def _on_carriers(site: Site) -> list[str] | None:
    """The carrier of each computed input, if some input is not on the DLA in its own shape."""
    names = site.graph.computed(site.node.inputs)
    if all(map(site.direct, names)) or not all(name in site.carriers for name in names):
        return None
    return [site.carriers[name] for name in names]


def _again(site: Site, inputs: list[str], **changes: object) -> str:
    return site.emit(site.node.op, *inputs, **site.node.attributes | changes)


def _unary(site: Site) -> str | None:
    carriers, others = _on_carriers(site), site.node.inputs[1:]
    if not carriers or any(site.graph.elements(name) > 1 for name in filter(None, others)):
        return None
    return None if site.graph.computed(others) else _again(site, [carriers[0], *others])


def _arithmetic(site: Site) -> str | None:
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


def _over_features(site: Site) -> str | None:
    """Of rows of features, whose carriers have them as channels."""
    node, carriers = site.node, _on_carriers(site)
    names = site.graph.computed(node.inputs)
    if not carriers or [site.shape(each) for each in carriers] != [
        (*site.shape(name), 1, 1) for name in names
    ]:
        return None
    if node.op == "BatchNormalization":
        return _again(site, [carriers[0], *node.inputs[1:]]) if len(node.writes) == 1 else None
    is_over_features = (
        list(softmax_axes(site.graph, node)) == [1]
        if node.op == "Softmax"
        else site.attribute("axis") % 2
    )
    return (
        _again(site, carriers, axis=1)
        if is_over_features and len(names) == len(node.inputs)
        else None
    )


HEADS = (
    Pattern(
        "dropped, as it only changes a shape",
        (*RESHAPES, "Identity", "Dropout", "Cast", "Concat", "Sum", "Max", "Min"),
        _same_elements,
    ),
    Pattern("a Conv", ("Gemm", "MatMul"), _dense_as_conv),
    Pattern("the same in NCHW", _UNARY, _unary),
    Pattern("the same in NCHW", (*ARITHMETIC, "PRelu"), _arithmetic),
    Pattern("the same in NCHW", ("Softmax", "BatchNormalization", "Concat"), _over_features),
)
