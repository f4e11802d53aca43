"""Models, cuts and options that cannot make a useful loadable."""

import difflib
import shlex
from collections.abc import Sequence

from dlatool import messages
from dlatool.errors import LinkError, UsageError
from dlatool.native.board.releases import Release
from dlatool.networks.graph import Graph
from dlatool.networks.pairs import pairs_of, zero_point
from dlatool.networks.partition import Partition
from dlatool.networks.reading import Network
from dlatool.networks.rules.rule import REFUSED
from dlatool.service.build.request import BuildRequest
from dlatool.service.inspect_module.network import problems_of, verdicts_of
from dlatool.units import format_share

ONLY_FOR_INT8 = ("calib", "method", "percentile", "fp16_nodes")


def check_precision(request: BuildRequest, graph: Graph, release: Release) -> None:
    model_options = request.model_options
    if graph.is_quantised:
        reason = f"{model_options.model} has Q/DQ nodes, and so its own scales"
        model_options.refuse(["calib", "method", "percentile"], reason)
        if release.is_strongly_typed:
            model_options.refuse(["fp16_nodes"], reason)
        if not request.int8:
            messages.note(f"{reason}; building for int8")
        if "input" not in model_options.given:
            _check_zero_points(model_options.model, graph)
    elif not request.int8:
        if names := [name for name in ONLY_FOR_INT8 if name in model_options.given]:
            flag = f"--{names[0].replace('_', '-')}"
            raise UsageError(f"{flag} is for an int8 build", f"Add --int8, or remove {flag}.")
    elif not model_options.given & {"input", "calib"}:
        raise UsageError(
            "int8 needs a scale for each tensor",
            "Give -i DATA to calibrate on, or --calib CACHE.",
        )


def _check_zero_points(path: str, graph: Graph) -> None:
    """Any but a symmetric range, or one from 0, clamps where the DLA's int8 will not."""
    for pair in pairs_of(graph):
        if pair.grid.is_symmetric or pair.grid.lowest == 0:
            continue
        node = pair.nodes[0]
        raise LinkError(
            f"{path}: node '{node.name}': its zero point is {zero_point(graph, node)}, for steps "
            f"from {pair.grid.lowest} to {pair.grid.highest}, and the DLA's int8 is symmetric",
            "Give -i DATA to build it with symmetric ranges, and measure the cost. Or quantise it "
            "again: in PyTorch, give the activations' observer qscheme=torch.per_tensor_symmetric "
            "and reduce_range=False; in ONNX Runtime, set extra_options={'ActivationSymmetric': "
            "True}.",
        )


def hint_for(name: str, known: Sequence[str]) -> str:
    """A model has too many names to list."""
    close = difflib.get_close_matches(name[:200], known, 1)
    listing = "`dlatool inspect-module MODEL.onnx --layers` lists the nodes."
    return f"Did you mean '{close[0]}'?" if close else listing


def tensors_to_cut(request: BuildRequest, graph: Graph) -> list[str]:
    names = [name for name in request.cut if name != "auto" or name in graph.producers]
    computed = graph.computed(graph.producers)
    for name in (name for name in names if name not in computed):
        written = [node.output for node in graph.nodes if node.name == name]
        raise UsageError(
            f"--cut: {request.model_options.model} computes no tensor '{name}'",
            f"That is a node, which writes '{written[0]}'."
            if written
            else hint_for(name, computed),
        )
    return names


def check_is_worthwhile(network: Network, divided: Partition, cut: Sequence[str]) -> None:
    """One who names the cut may leave as much to the tail as they like."""
    is_too_large = any(each.verdict == REFUSED for each in divided.shortages)
    is_possible = divided.on_dla and not is_too_large and not divided.untranslatable
    unreached = [name for name in cut if not divided.rewriting.is_within_reach(name)]
    if not divided.is_hopeless or (cut and not unreached and is_possible):
        if unreached:
            messages.warn(f"--cut: a refused node ends the DLA before {messages.quoted(unreached)}")
        return
    problem = f"{network.path} does not fit {divided.target}"
    listing = f"`dlatool inspect-module {shlex.quote(network.path)} --layers` lists every node."
    problems = problems_of(verdicts_of(network, divided), divided)
    refused = [each for each in problems if each.verdict == REFUSED and not each.remedy]
    first = next(iter(refused or problems), None)
    if first is None:
        raise LinkError(f"{problem}: nothing is left for the DLA to do", listing)
    if not first.nodes or divided.untranslatable:
        place = f"node '{first.nodes[0]}': " if first.nodes else ""
        raise LinkError(f"{problem}: {place}{first.reason}", first.advice)
    share = divided.dla_share
    rest = f"; only {format_share(share)} of the work comes before it" if share else ""
    listed = shlex.quote(",".join(divided.cut))
    option = f" Or keep that part alone on the DLA, with --cut {listed}." if divided.cut else ""
    reason, advice = first.reason, first.advice
    setbacks = {node.name: each for node, each in divided.rewriting.setbacks.items()}
    if setback := setbacks.get(first.nodes[0]):
        reason, advice = f"{reason}; and once rewritten, {setback.reason}", setback.rule.advice
    raise LinkError(
        f"{problem}: node '{first.nodes[0]}' ({first.cause.rpartition(': ')[0]}): {reason}{rest}",
        f"{advice}{option} {listing}",
    )
