"""Tuning the ranges of the most sensitive tensors, by the error that they cause in the outputs.

A network's first tensors hold edges: a few strong ones, and faint ones everywhere. Least squares
keeps the strong, but the network may need the faint more. Only its outputs can show that.
"""

from collections.abc import Mapping

from dlatool.networks.graph import Graph
from dlatool.networks.quantisation.loss_meter import LossMeter
from dlatool.networks.quantisation.scale_groups import tensors_on_one_grid
from dlatool.networks.quantisation.simulation import Scales, stored_activations

_MAX_TENSORS = 4
_MIN_SHARE_OF_LOSS = 0.05
_MULTIPLIERS = (0.33, 0.42, 0.5, 0.63, 0.8, 1.25)
# As shares of a tensor's own loss: a smaller gain may be chance, and so may a part of a larger.
_MIN_GAIN = 0.25
_MIN_LOSS_LEFT = 0.5


def tune_ranges(
    graph: Graph, meter: LossMeter, scales: Scales, losses: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """Narrow or widen the ranges that lose the most. Return the new scales, and the new losses."""
    tuned_scales = dict(scales)
    tuned_losses = dict(losses)
    worst = sorted(losses, key=losses.__getitem__, reverse=True)[:_MAX_TENSORS]
    stored = [name for name in stored_activations(graph) if name in scales]
    for name in sorted(worst, key=stored.index):
        group = tensors_on_one_grid(graph, tuned_scales, name)
        is_notable = losses[name] > _MIN_SHARE_OF_LOSS * sum(losses.values())
        # An input or an output must hold all its values.
        if not is_notable or not {*graph.inputs, *graph.outputs}.isdisjoint(group):
            continue
        # Earlier rounding decides which values this tensor gets, so it takes part.
        earlier = {other: tuned_scales[other] for other in stored[: stored.index(name)]}
        scale = tuned_scales[name]
        measured = {}
        for multiplier in (1, *_MULTIPLIERS):
            measured[multiplier] = meter.loss_with(
                earlier | dict.fromkeys(group, scale * multiplier)
            )
        best = min(measured, key=measured.__getitem__)
        gain = measured[1] - measured[best]
        if gain > _MIN_GAIN * losses[name]:
            tuned_scales |= dict.fromkeys(group, scale * best)
            tuned_losses[name] = max(losses[name] - gain, _MIN_LOSS_LEFT * losses[name])
    return tuned_scales, tuned_losses
