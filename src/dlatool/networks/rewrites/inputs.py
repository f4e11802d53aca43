"""Replacing a model's front by a 1x1 Conv, which merging then folds into the first layer."""

import numpy as np

from dlatool.networks.operators import MOVERS
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rewrites.fronts import Front, ScaledChannels
from dlatool.tensors.input_formats import NHWC

_FRONT_OPS = (*MOVERS, "Cast", "Dropout", "Pad", "Add", "Sub", "Mul", "Div", "BatchNormalization")


def in_original_form(context: RewriteContext, given: str, front: Front) -> str:
    """Undo the input's format."""
    assert front.format is not None
    if any(front.format.mean) or set(front.format.std) != {1}:
        given = context.scale(given, front.format.std, front.format.mean)
    return context.transpose(given, (0, 2, 3, 1)) if front.format.layout == NHWC else given


def _end_of_a_front(context: RewriteContext, name: str) -> tuple[str, ScaledChannels] | None:
    """The DLA's input that the tensor comes from, and how."""
    for given, front in context.fronts.items():
        if name in front.tensors:
            return given, front.tensors[name]
    return None


def _scale_channels(context: RewriteContext, given: str, scaled: ScaledChannels) -> str:
    channels = context.shape(given)[1]
    if scaled.is_unchanged and len(scaled.channels) == channels:
        return given
    weights = np.eye(channels)[scaled.channels] * scaled.factors[:, np.newaxis]
    constants = (
        context.constant(weights[..., np.newaxis, np.newaxis]),
        context.constant(scaled.shifts),
    )
    return context.emit("Conv", given, *constants, kernel_shape=(1, 1))


def _whole_front(context: RewriteContext) -> str | None:
    found = _end_of_a_front(context, context.node.output)
    if not found or len(context.node.writes) > 1:
        return None
    given, scaled = found
    return context.pad_with_zeros(_scale_channels(context, given, scaled), scaled.pads)


def _with_padding_of_the_front(context: RewriteContext) -> str | None:
    """Keras pads before it transposes, so the Pad is not next to the Conv."""
    found = _end_of_a_front(context, context.node.inputs[0])
    if not found or not any(found[1].pads) or context.graph.computed(context.node.inputs[1:]):
        return None
    given, scaled = found
    window = context.window._replace(pads=np.add(context.window.pads, scaled.pads).tolist())
    inputs = _scale_channels(context, given, scaled), *context.node.inputs[1:]
    return context.emit(
        "Conv", *inputs, group=context.attribute("group", 1), **window.as_attributes()
    )


INPUT_PATTERNS = (
    Pattern("part of the input's format or the first Conv", _FRONT_OPS, _whole_front, merges=True),
    Pattern("merged with the Pad before it", ("Conv",), _with_padding_of_the_front, merges=True),
)
