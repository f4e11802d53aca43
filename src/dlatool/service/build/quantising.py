"""The scales of an int8 build, and the layers that it leaves in fp16."""

from collections.abc import Callable, Collection, Mapping, Sequence

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.networks.building.carrying import carried_over
from dlatool.networks.building.io_formats import Int8Plan, int8_plan
from dlatool.networks.building.parts import users_name
from dlatool.networks.building.precision import by_harm_for_cost, fewest_in_fp16
from dlatool.networks.graph import Graph, Node
from dlatool.networks.harm import affordable_runs, ranked_by_harm
from dlatool.networks.rewrites.quantisers import scales_of_pairs
from dlatool.networks.samples import as_inputs_of
from dlatool.networks.simulation import Simulation, activations_of
from dlatool.networks.stepping import Stepper, Values
from dlatool.service.build.refusals import hint_for
from dlatool.service.build.request import BuildRequest
from dlatool.tensors.scales import scales_in_file

Planner = Callable[[Mapping[str, float]], Int8Plan]


def given_scales(
    request: BuildRequest, original: Graph, dla: Graph, twins: Mapping[str, str], jetpack: int
) -> dict[str, float]:
    """From the model's Q/DQ nodes, or else from --calib."""
    if original.is_quantised:
        return carried_over(scales_of_pairs(original), twins, dla, may_fuse=jetpack == 6)
    calib = request.subject.inputs.calib
    assert calib is not None
    scales = scales_in_file(calib, activations_of(original))
    if not scales.keys() & twins.keys():
        raise FileError(
            f"{calib} has no scale for any tensor of {request.subject.model}",
            "It is for another model, or another export. Give -i DATA in its place.",
        )
    return carried_over(scales, twins, dla, may_fuse=False)


def pinned_nodes(names: Sequence[str], original: Graph, dla: Graph) -> list[Node]:
    """Those that the user's nodes have become."""
    known = [node.name for node in original.nodes]
    # The option was split at commas, which a name may have of its own.
    listed = f",{','.join(names)},"
    whole = [name for name in known if "," in name and f",{name}," in listed]
    parts = {part for name in whole for part in name.split(",")}
    names = [*whole, *(name for name in names if name not in parts)]
    for name in (name for name in names if name not in known):
        raise UsageError(f"--fp16-nodes: the model has no node '{name}'", hint_for(name, known))
    pinned = [node for node in dla.working_nodes if users_name(node) in names]
    if idle := [name for name in names if name not in map(users_name, pinned)]:
        messages.warn(
            f"--fp16-nodes has no effect on {messages.quoted(idle)}: folded, merged or in the tail"
        )
    return pinned


def planner_for(dla: Graph, pinned: Collection[Node], jetpack: int) -> Planner:
    return lambda scales: int8_plan(dla, scales, pinned, jetpack)


def close_enough(
    stepper: Stepper,
    scales: Mapping[str, float],
    planner: Planner,
    cosine_of: Callable[[Int8Plan], float],
    runs: Sequence[Values],
    least: float,
) -> Int8Plan:
    """Drop the scales of the most harmful tensors, which leaves the layers beside them in fp16."""
    dla = stepper.graph

    def without(dropped: Collection[str]) -> Int8Plan:
        return planner({name: scales[name] for name in scales if name not in dropped})

    def is_enough(dropped: Collection[str]) -> bool:
        return cosine_of(without(dropped)) >= least

    if is_enough(()):
        return without(())
    quantised = Simulation(dla, without(()).scales).scales
    step = -(-len(runs) // affordable_runs(dla, len(quantised)))
    harms = ranked_by_harm(stepper, quantised, [as_inputs_of(dla, each) for each in runs[::step]])
    ranked = by_harm_for_cost(dla, {each.name: each.harm for each in harms})
    if (plan := without(fewest_in_fp16(ranked, is_enough))).scales:
        return plan
    messages.warn(f"no layer can stay in int8 at a cosine of {least:g}; build it without --int8")
    return without(())
