"""What `run` adds for an ONNX model that simulates int8."""

from dlatool.networks.harm import MOST_RUNS, TensorHarm, ranked_by_harm
from dlatool.networks.samples import runs_spread_over
from dlatool.networks.stage import OnnxBlueprint
from dlatool.networks.stepping import Stepper
from dlatool.reports import Progress
from dlatool.runtime.stages.stage import Blueprint
from dlatool.runtime.workloads import Workload


def simulation_facts(
    blueprint: Blueprint, workload: Workload, ranks: bool, progress: Progress
) -> tuple[list[str], list[TensorHarm] | None]:
    """The tensors that have no scale, and the others by their harm."""
    assert isinstance(blueprint, OnnxBlueprint) and blueprint.simulation
    simulation = blueprint.simulation
    if not ranks:
        return simulation.unscaled, None
    samples = runs_spread_over(blueprint, workload, MOST_RUNS)
    stepper = Stepper(blueprint.path, simulation.graph)
    return simulation.unscaled, ranked_by_harm(stepper, simulation.scales, samples, progress)
