"""Replacing a model's front by a 1x1 Conv, which merging then folds into the first layer."""

import numpy as np

from dlatool.networks.operators import MOVERS
from dlatool.networks.rewrites.fronts import Front, ScaledChannels
from dlatool.networks.rewrites.site import Pattern, RewriteContext
from dlatool.tensors.input_formats import NHWC

_FRONT_OPS = (*MOVERS, "Cast", "Dropout", "Pad", "Add", "Sub", "Mul", "Div", "BatchNormalization")


def in_original_form(site: RewriteContext, given: str, front: Front) -> str:
    """Undo the input's format."""
    assert front.format is not None
    if any(front.format.mean) or set(front.format.std) != {1}:
        given = site.scale(given, front.format.std, front.format.mean)
    return site.transpose(given, (0, 2, 3, 1)) if front.format.layout == NHWC else given


def _end_of_a_front(site: RewriteContext, name: str) -> tuple[str, ScaledChannels] | None:
    """The DLA's input that the tensor comes from, and how."""
    for given, front in site.fronts.items():
        if name in front.tensors:
            return given, front.tensors[name]
    return None


def _scale_channels(site: RewriteContext, given: str, scaled: ScaledChannels) -> str:
    channels = site.shape(given)[1]
    if scaled.is_unchanged and len(scaled.channels) == channels:
        return given
    weights = np.eye(channels)[scaled.channels] * scaled.factors[:, np.newaxis]
    constants = site.constant(weights[..., np.newaxis, np.newaxis]), site.constant(scaled.shifts)
    return site.emit("Conv", given, *constants, kernel_shape=(1, 1))


def _whole_front(site: RewriteContext) -> str | None:
    found = _end_of_a_front(site, site.node.output)
    if not found or len(site.node.writes) > 1:
        return None
    given, scaled = found
    return site.pad_with_zeros(_scale_channels(site, given, scaled), scaled.pads)


def _with_padding_of_the_front(site: RewriteContext) -> str | None:
    """Keras pads before it transposes, so the Pad is not next to the Conv."""
    found = _end_of_a_front(site, site.node.inputs[0])
    if not found or not any(found[1].pads) or site.graph.computed(site.node.inputs[1:]):
        return None
    given, scaled = found
    window = site.window._replace(pads=np.add(site.window.pads, scaled.pads).tolist())
    inputs = _scale_channels(site, given, scaled), *site.node.inputs[1:]
    return site.emit("Conv", *inputs, group=site.attribute("group", 1), **window.as_attributes())


INPUT_PATTERNS = (
    Pattern("part of the input's format or the first Conv", _FRONT_OPS, _whole_front, merges=True),
    Pattern("merged with the Pad before it", ("Conv",), _with_padding_of_the_front, merges=True),
)
