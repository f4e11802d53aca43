"""Verifying in float that a build's parts compute what the user's model does."""

from dataclasses import replace

from dlatool import messages
from dlatool.networks.building.verification import random_inputs, verify_parts
from dlatool.networks.names import equalised_name
from dlatool.service.build.split_model import SplitModel
from dlatool.service.build.validation import Validator

_MAX_INFERENCES_VERIFIED = 2


def verify(model: SplitModel, validator: Validator | None) -> SplitModel:
    """Verify on a few of the samples, or else on random inputs, and record the largest error."""
    messages.phase("Verifying")
    if validator:
        inferences = validator.search_inputs[:_MAX_INFERENCES_VERIFIED]
    else:
        inferences = random_inputs(model.original)
    names = {}
    for name, dla_name in model.parts.dla_names.items():
        names[name] = equalised_name(dla_name) if dla_name in model.factors else dla_name
    factors = {equalised_name(name): values for name, values in model.factors.items()}
    error = verify_parts(model.path, model.original, model.part_graphs, names, inferences, factors)
    return replace(model, max_error_share=error)
