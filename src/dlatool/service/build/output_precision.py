"""Deciding how much of a calibrated build's last layers can be int8."""

from dlatool.networks.quantisation.int8_plan import Int8Plan, LastLayers
from dlatool.networks.quantisation.loss_meter import LossMeter
from dlatool.networks.quantisation.simulation import Scales, Simulation
from dlatool.networks.speed.latency import LatencyModel
from dlatool.service.build.plan_trials import PlanTrials

# Integer outputs are more work for a program that reads them, so they must save this share.
_MIN_TIME_SAVED = 0.02
# A loss counts as nothing up to this amount, and this share of what the other layers lose.
_NEGLIGIBLE_LOSS = 0.001
_NEGLIGIBLE_SHARE = 0.03


def choose_last_layers(trials: PlanTrials, scales: Scales, meter: LossMeter) -> LastLayers:
    """Choose the fastest precision of the last layers that loses nothing."""
    dla = trials.model.dla
    latency = LatencyModel(dla)

    def rounded_in(plan: Int8Plan) -> Scales:
        return Simulation(dla, plan.scales).scales

    safest = trials.plan_for(scales, LastLayers.FP16)
    body = rounded_in(safest)
    time_in_fp16 = latency.milliseconds(safest.precisions.pinned)
    for choice, min_saved in ((LastLayers.INT8, _MIN_TIME_SAVED), (LastLayers.FP16_ACTIVATIONS, 0)):
        plan = trials.plan_for(scales, choice)
        if latency.milliseconds(plan.precisions.pinned) >= (1 - min_saved) * time_in_fp16:
            continue
        head = {name: scale for name, scale in rounded_in(plan).items() if name not in body}
        excess = meter.loss_with(head) - _NEGLIGIBLE_LOSS
        if excess <= 0 or excess <= _NEGLIGIBLE_SHARE * meter.loss_with(body):
            return choice
    return LastLayers.FP16
