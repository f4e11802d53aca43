"""The rows of `dlatool build` that tell what a Q/DQ model has lost."""

import math
from collections.abc import Iterator

from dlatool.messages import counted
from dlatool.service.build.report import Requantising


def requantising_rows(figures: Requantising) -> Iterator[tuple[str, str]]:
    weights = "no weight changes"
    if figures.layers:
        weights = (
            f"the weights of {counted(figures.layers, 'layer')} change, by at most "
            f"{figures.max_weight_error:.2%} in '{figures.worst_node}'"
        )
    yield "Requantised", weights
    if figures.asymmetric_activations:
        yield "", f"{counted(figures.asymmetric_activations, 'activation')} made symmetric"
    if figures.cosine is not None:
        cosine = math.floor(figures.cosine * 10_000) / 10_000
        yield "", f"cosine {cosine:.4f} with the Q/DQ model, on {figures.measured_on}"
