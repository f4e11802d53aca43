"""Rewrites what a model does to its inputs before its first layers.

A front becomes a 1x1 Conv, which merging then folds into the first layer.
"""

import numpy as np

from dlatool.networks.graph import Graph
from dlatool.networks.operators import MOVERS
from dlatool.networks.pairs import dequantises_an_input
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rewrites.fronts import Front, ScaledChannels
from dlatool.tensors.input_formats import NHWC

_FRONT_OPS = (*MOVERS, "Cast", "Dropout", "Pad", "Add", "Sub", "Mul", "Div", "BatchNormalization")


def undo_input_format(context: RewriteContext, dla_input: str, front: Front) -> str:
    """Emit the nodes that turn the DLA's input back into the model's."""
    assert front.format is not None
    restored = dla_input
    if any(front.format.mean) or set(front.format.std) != {1}:
        restored = context.scale(restored, front.format.std, front.format.mean)
    if front.format.layout == NHWC:
        restored = context.transpose(restored, (0, 2, 3, 1))
    return restored


def after_first_cast(graph: Graph, name: str) -> str:
    """Follow an input that is only cast or dequantised, which the DLA can take in its new type.

    Any other tensor is returned as it is.
    """
    readers = graph.consumers.get(name, [])
    if not readers:
        return name
    is_only_cast = name in graph.inputs and len(readers) == 1 and readers[0].op == "Cast"
    if is_only_cast or dequantises_an_input(graph, readers[0]):
        return readers[0].output
    return name


def _cast_of_an_input(context: RewriteContext) -> str | None:
    name = context.node.inputs[0]
    if after_first_cast(context.graph, name) != context.node.output:
        return None
    return context.nchw_values.get(name)


def _find_in_fronts(context: RewriteContext, name: str) -> tuple[str, ScaledChannels] | None:
    """Find the DLA's input that a front makes this tensor from, and how."""
    for dla_input, front in context.fronts.items():
        if name in front.tensors:
            return dla_input, front.tensors[name]
    return None


def _scale_channels(context: RewriteContext, dla_input: str, scaled: ScaledChannels) -> str:
    channels = context.shape(dla_input)[1]
    if scaled.is_unchanged and len(scaled.channels) == channels:
        return dla_input
    matrix = np.eye(channels)[scaled.channels] * scaled.factors[:, np.newaxis]
    weights = context.constant(matrix[..., np.newaxis, np.newaxis])
    bias = context.constant(scaled.shifts)
    return context.emit("Conv", dla_input, weights, bias, kernel_shape=(1, 1))


def _whole_front(context: RewriteContext) -> str | None:
    found = _find_in_fronts(context, context.node.output)
    if not found or len(context.node.writes) > 1:
        return None
    dla_input, scaled = found
    return context.pad_with_zeros(_scale_channels(context, dla_input, scaled), scaled.pads)


def _with_padding_of_the_front(context: RewriteContext) -> str | None:
    """Move a front's padding into the first Conv. Keras has a Transpose between the two."""
    found = _find_in_fronts(context, context.node.inputs[0])
    if not found or not context.has_constant_parameters:
        return None
    dla_input, scaled = found
    if not any(scaled.pads):
        return None
    window = context.window._replace(pads=np.add(context.window.pads, scaled.pads).tolist())
    source = _scale_channels(context, dla_input, scaled)
    parameters = context.node.inputs[1:]
    return context.emit("Conv", source, *parameters, group=context.groups, **window.as_attributes())


FRONT_PATTERNS = (
    Pattern(
        ops=_FRONT_OPS,
        name="part of the input's format or the first Conv",
        when="The node is preprocessing: it casts, transposes, reorders, normalises or zero-pads "
        "an input picture.",
        apply=_whole_front,
        merges=True,
    ),
    Pattern(
        ops=("Conv",),
        name="one layer that does its own padding",
        when="The model's preprocessing pads the Conv's input with zeros.",
        apply=_with_padding_of_the_front,
        merges=True,
    ),
)
CAST_PATTERNS = (
    Pattern(
        ops=("Cast",),
        name="an input of the new type",
        when="It is the only reader of an input, and casts to a float.",
        apply=_cast_of_an_input,
    ),
)
