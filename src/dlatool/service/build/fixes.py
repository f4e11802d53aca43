"""What would mend a build that fails its check. Each but a --cut is tried before it is offered."""

from typing import Any, NamedTuple

from dlatool.networks.names import MARK
from dlatool.reports import Progress
from dlatool.service.build.quantising import Quantiser
from dlatool.service.build.refusals import ONLY_FOR_INT8
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.validation import Validation
from dlatool.service.calibrate.request import Method
from dlatool.service.suggestions import build_command

_COSINE_TO_SEARCH_FOR = 0.99
_QUANTISE_AGAIN = (
    "The DLA's int8 is symmetric, with each output channel's largest weight as 127: quantise the "
    "model that way, or build the float model with --int8."
)


class Fix(NamedTuple):
    advice: str
    command: str | None = None


def find_fix(
    request: BuildRequest, failed: Validation, quantiser: Quantiser, progress: Progress
) -> Fix:
    """The one that leaves the model fastest."""
    if quantiser.original.is_quantised:
        return _for_quantised_model(request, failed, quantiser)
    limit = request.min_cosine
    if request.int8 and not failed.overflowed:
        calibrates = not request.has_scales_for(quantiser.original)
        if calibrates and request.method.method != "minmax" and limit is None:
            plan = quantiser.plan_for(quantiser.calibrate(Method("minmax"), progress))
            if plan.scales and quantiser.passes(plan, limit):
                command = _changed(request, method="minmax", percentile=None)
                return Fix("Ranges that clip nothing pass:", command)
        if limit is None and quantiser.plan_with_one_int8_layer(_COSINE_TO_SEARCH_FOR):
            command = _changed(request, min_cosine=_COSINE_TO_SEARCH_FOR)
            return Fix("Keep the layers that int8 harms most in fp16:", command)
    if request.int8 and quantiser.passes(None, limit):
        command = _changed(request, int8=None, **dict.fromkeys(ONLY_FOR_INT8))
        return Fix("It passes in fp16:", command)
    overflowed = failed.overflowed or quantiser.measure(None, limit).overflowed
    if overflowed:
        return _for_overflow(request, quantiser, overflowed)
    if limit is not None and quantiser.passes(None, None):
        return Fix(f"Not even fp16 reaches a cosine of {limit}. Give a lower --min-cosine.")
    return Fix("Even fp16 falls short. Check the samples, or rescale the model's small values.")


def _for_quantised_model(request: BuildRequest, failed: Validation, quantiser: Quantiser) -> Fix:
    if not failed.samples:
        return Fix(f"Give -i DATA, to judge it on real samples. {_QUANTISE_AGAIN}")
    can_search = request.min_cosine is None and not quantiser.dla.is_quantised
    if can_search and quantiser.plan_with_one_int8_layer(_COSINE_TO_SEARCH_FOR):
        command = _changed(request, min_cosine=_COSINE_TO_SEARCH_FOR)
        return Fix("Keep the layers that int8 harms most in fp16:", command)
    return Fix(_QUANTISE_AGAIN)


def _for_overflow(request: BuildRequest, quantiser: Quantiser, tensor: str) -> Fix:
    """The tail runs in float32, so it can take over from the last tensor that fits."""
    dla, rescale = quantiser.dla, "Check the preprocessing, or rescale that layer"
    while node := dla.producers.get(tensor):
        tensor = dla.computed(node.inputs)[0]
        if MARK not in tensor and tensor in dla.producers and not request.int8:
            command = _changed(request, cut=(*request.cut, tensor))
            return Fix(f"{rescale}. Or leave it and all that follows to the host:", command)
    return Fix(f"{rescale}. A DLA has no float32.")


def _changed(request: BuildRequest, **changes: Any) -> str:
    """The request's own command, with those options set. None removes one."""
    given = {**request.given, **changes}
    kept = {name: value for name, value in given.items() if value is not None}
    return build_command(request.model_options.model, kept)
