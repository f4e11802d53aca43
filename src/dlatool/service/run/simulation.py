"""What `run` adds for an ONNX model that simulates int8."""

from dlatool import messages
from dlatool.networks.harm import TensorHarm, affordable_runs, ranked_by_harm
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
    most = affordable_runs(simulation.graph, len(simulation.scales))
    samples = runs_spread_over(blueprint, workload, most)
    if len(samples) < workload.runs:
        messages.note(
            f"--layers ranks on {len(samples) * workload.batch:,} of the {workload.samples:,} "
            "samples, spread evenly"
        )
    stepper = Stepper(blueprint.path, simulation.graph)
    return simulation.unscaled, ranked_by_harm(stepper, simulation.scales, samples, progress)
