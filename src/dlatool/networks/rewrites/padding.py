"""Rewrites a Pad as part of the layer after it, or as a Conv of its own."""

from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import overhang_of, padding_of, setting
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rules.general import FP16_MAX

_NEVER_NEGATIVE = ("Relu", "Sigmoid", "Abs", "HardSigmoid")


class _Padding(NamedTuple):
    """What a Pad adds before and after each of four axes. A negative amount crops."""

    before: list[int]
    after: list[int]
    value: float


def _read_padding(graph: Graph, pad: Node) -> _Padding | None:
    """Read a node that pads a 4-D tensor with a constant. None for any other node."""
    is_constant = pad.attributes.get("mode", "constant") == "constant"
    if pad.op != "Pad" or not is_constant or graph.computed(pad.inputs[1:]):
        return None
    if len(graph.shape(pad.inputs[0]) or ()) != 4:
        return None
    amounts = padding_of(graph, pad)
    value = float(np.ravel(setting(graph, pad, "value", 2, 0))[0])
    return _Padding(amounts[:4], amounts[4:], value)


def _merge_pad(context: RewriteContext) -> str | None:
    graph = context.graph
    node = context.node
    pad = graph.producers.get(node.inputs[0])
    if not pad or len(node.writes) > 1:
        return None
    padding = _read_padding(graph, pad)
    if not padding:
        return None
    before, after, value = padding
    source = context.direct(pad.inputs[0])
    if not source or min(*before, *after) < 0 or any((*before[:2], *after[:2])):
        return None
    pads = np.add(context.window.pads, [*before[2:], *after[2:]]).tolist()
    if context.window._replace(pads=pads).is_padded_past_kernel:
        return None
    if not _equals_own_padding(context, pad, value):
        return None
    if node.op != "Conv" and any(overhang_of(graph, node)):
        return None
    attributes = node.attributes | {"pads": pads}
    attributes.pop("auto_pad", None)
    attributes.pop("ceil_mode", None)
    if node.op == "AveragePool":
        attributes["count_include_pad"] = 1
    return context.emit(node.op, source, *node.inputs[1:], **attributes)


def _equals_own_padding(context: RewriteContext, pad: Node, value: float) -> bool:
    """Whether the node's own padding would give the same result as the Pad's value."""
    if context.node.op == "MaxPool":
        producer = context.graph.producers.get(pad.inputs[0])
        is_never_negative = producer is not None and producer.op in _NEVER_NEGATIVE
        return value < -FP16_MAX or (value == 0 and is_never_negative)
    if context.node.op == "AveragePool":
        counts_padding = context.attribute("count_include_pad") or not any(context.window.pads)
        return value == 0 and bool(counts_padding)
    return value == 0


def _lone_pad(context: RewriteContext) -> str | None:
    source = context.source
    padding = _read_padding(context.graph, context.node)
    if not source or not padding:
        return None
    if padding.value != 0 or padding.before[0] or padding.after[0]:
        return None
    for axis in (1, 2, 3):
        start = max(0, -padding.before[axis])
        stop = context.shape(source)[axis] - max(0, -padding.after[axis])
        if start >= stop:
            return None
        source = context.crop(source, axis, start, stop)
    _, front, top, left = (max(0, amount) for amount in padding.before)
    _, back, bottom, right = (max(0, amount) for amount in padding.after)
    if front or back:
        channels = context.shape(source)[1]
        weights = np.eye(front + channels + back, channels, -front, np.float32)
        source = context.conv(source, weights[..., np.newaxis, np.newaxis])
    return context.pad_with_zeros(source, (top, left, bottom, right))


PADDING_PATTERNS = (
    Pattern(
        ops=("Conv", "MaxPool", "AveragePool"),
        name="one layer that does its own padding",
        when="A Pad comes just before it, and the layer's own padding gives the same result.",
        apply=_merge_pad,
        merges=True,
    ),
    Pattern(
        ops=("Pad",),
        name="a Conv that pads",
        when="It pads with zeros or crops, and the next Conv or pool cannot do the padding.",
        apply=_lone_pad,
    ),
)
