"""The half of a build that any PC can do: from an ONNX model to a folder in memory."""

import contextlib
from typing import NamedTuple

from dlatool import messages
from dlatool.networks.building.verification import random_inputs, verify_parts
from dlatool.networks.graph import Graph
from dlatool.networks.partition import Partition, partition
from dlatool.networks.reading import Network
from dlatool.networks.target import DlaTarget
from dlatool.reports import Progress
from dlatool.service.build import refusals
from dlatool.service.build.assembling import assemble_folder
from dlatool.service.build.fixes import Fix, find_fix
from dlatool.service.build.named_nodes import tensors_to_cut
from dlatool.service.build.quantising import Quantiser
from dlatool.service.build.report import Requantising
from dlatool.service.build.requantising import measure_requantising
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.run_checks import choose_run_checks
from dlatool.service.build.split_model import SplitModel
from dlatool.service.build.validation import Validation, Validator, held_out_inferences
from dlatool.service.calibrate.samples import ModelSamples, open_samples, read_onnx
from dlatool.service.folder.folder import BuildFolder
from dlatool.service.folder.writing import io_paths_of

_MAX_INFERENCES_VERIFIED = 2


class PreparedBuild(NamedTuple):
    """A folder that is ready to write, with all that was learnt in preparing it."""

    folder: BuildFolder
    dla: Graph
    partition: Partition
    max_error_share: float
    validation: Validation | None  # if there are samples, or if random inputs show a failure
    requantising: Requantising | None  # of a Q/DQ model
    fix: Fix | None  # if the validation has failed
    run_checks: list[str]  # the flags of `run` that compare the folder with the original


def prepare(request: BuildRequest, target: DlaTarget, progress: Progress) -> PreparedBuild:
    """Read, partition, verify, calibrate and check a model. Nothing is written."""
    messages.phase("Reading")
    network = read_onnx(request.model_options)
    declared_outputs = network.graph.outputs
    _drop_uncomputed_outputs(network.graph)
    refusals.check_precision(request, network.graph, target.release)

    messages.phase("Partitioning")
    placement = _partition(request, network, target)

    with contextlib.ExitStack() as files:
        samples = open_samples(request.model_options, network, io_paths_of(request.output), files)
        model = SplitModel.of(network, placement)
        validator = _open_validator(request, model, samples, files) if samples else None
        quantiser = Quantiser(request, model, validator, progress)

        messages.phase("Verifying")
        max_error_share = _verify(model, validator)

        plan = quantiser.choose_plan()

        messages.phase("Checking")
        validation = quantiser.validate(plan, request.limit) if validator else None
        requantising = None
        if model.original.is_quantised:
            requantising, validation = measure_requantising(model, plan, validation)
        fix = None
        if validation and validation.problems:
            messages.phase("Looking for a fix")
            fix = find_fix(request, validation, quantiser)

    built = model.built_part(plan)
    return PreparedBuild(
        folder=assemble_folder(request, model, plan, built, validator, validation),
        dla=built.graph,
        partition=placement,
        max_error_share=max_error_share,
        validation=validation,
        requantising=requantising,
        fix=fix,
        run_checks=choose_run_checks(model, declared_outputs, request.limit, validator, validation),
    )


def _drop_uncomputed_outputs(graph: Graph) -> None:
    computed = set(graph.computed(graph.producers))
    for name in graph.outputs:
        if name not in computed:
            messages.warn(f"dropping the output '{name}': it is a constant or a copy of an input")
    graph.outputs = [name for name in dict.fromkeys(graph.outputs) if name in computed]


def _partition(request: BuildRequest, network: Network, target: DlaTarget) -> Partition:
    cut = tensors_to_cut(request, network.graph)
    placement = partition(network.graph, target, cut)
    refusals.check_fits(request, network, placement, cut)
    return placement


def _open_validator(
    request: BuildRequest, model: SplitModel, samples: ModelSamples, files: contextlib.ExitStack
) -> Validator:
    messages.phase("Running the original")
    calibrates = request.int8 and not request.has_scales_for(model.original)
    if not calibrates:
        return Validator(model, samples, range(0), files)
    validator = Validator(model, samples, held_out_inferences(samples.loader.inferences), files)
    refusals.check_samples_can_calibrate(model, validator.empty_outputs)
    return validator


def _verify(model: SplitModel, validator: Validator | None) -> float:
    """Verify the parts in float, on a few of the samples or else on random inputs."""
    if validator:
        inferences = validator.search_inputs[:_MAX_INFERENCES_VERIFIED]
    else:
        inferences = random_inputs(model.original)
    return verify_parts(
        model.path, model.original, model.part_graphs, model.parts.dla_names, inferences
    )
