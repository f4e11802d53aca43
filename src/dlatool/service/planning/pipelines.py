"""From a request for a pipeline to its blueprint: where each of its stages is to run."""

from dataclasses import replace

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.files.reading import read_bytes
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.native.cudla import STANDALONE
from dlatool.runtime.model import Model, parse_model
from dlatool.runtime.pipeline.blueprint import PipelineBlueprint
from dlatool.runtime.pipeline.description import Description, ModelEntry
from dlatool.runtime.select import blueprint_of
from dlatool.runtime.stages.stage import Target
from dlatool.service.options.running import KERNEL
from dlatool.service.options.values import ALL_CORES
from dlatool.service.planning.pipeline_file import parse_pipeline
from dlatool.service.planning.subject import Subject
from dlatool.service.planning.targets import backend_for, target_for


def pipeline_blueprint(
    subject: Subject, path: str, data: bytes, for_any_board: bool
) -> PipelineBlueprint:
    description = _with_calib(parse_pipeline(path, data), subject)
    stages_own = [*(option.name for option in KERNEL), "scale"]
    subject.refuse(stages_own, f"{path} is a pipeline, whose stages have their own")
    if description.kernels:
        subject.refuse(["samples"], "a kernel takes one batch at a time")
    models = read_models(description)
    backend = _backend(subject, description, list(models.values()), for_any_board)
    if not models:
        subject.refuse(
            ["layers", *(["core"] if subject.where.core else [])], f"{path} has no model"
        )
    # The tensors between stages can be saved on any backend.
    others = replace(subject, given=subject.given - {"dump_layers"})
    target = replace(target_for(others, backend), every_layer="dump_layers" in subject.given)
    _check_cores(subject, description, backend)
    return assembled(description, models, target)


def read_models(description: Description) -> dict[ModelEntry, Model]:
    models = {}
    for entry in description.models:
        with description.at(entry.line):
            data = read_bytes(entry.path, MAX_FILE_BYTES)
            if detect.identify(data, entry.path) in detect.DEVICE_CODE:
                raise UsageError(f"{entry.path} is device code", "Write `kernel:` for it.")
            if detect.is_pipeline(data, entry.path):
                raise UsageError(f"{entry.path} is a pipeline", "List its stages here instead.")
            models[entry] = parse_model(entry.path, data)
    return models


def assembled(
    description: Description, models: dict[ModelEntry, Model], target: Target
) -> PipelineBlueprint:
    blueprints = {}
    for entry, model in models.items():
        core = entry.core if target.backend == "dla" else None
        own = replace(
            target,
            core=target.core if core is None else core,
            nvdla_config=entry.nvdla_config or target.nvdla_config,
            every_layer=False,
            keeps_layouts=any(each.packed for each in description.kernels),
        )
        with description.at(entry.line):
            blueprints[entry] = blueprint_of(model, own)
    return PipelineBlueprint(description, blueprints, target)


def _with_calib(description: Description, subject: Subject) -> Description:
    """--calib is for the models that have no cache of their own."""
    bare = [each for each in description.models if not each.calib]
    if not bare:
        subject.warn_of(["calib"], "no model is without a `calib:` of its own")
    stages = (
        replace(each, calib=subject.inputs.calib)
        if isinstance(each, ModelEntry) and each in bare
        else each
        for each in description.stages
    )
    return replace(description, stages=tuple(stages))


def _backend(
    subject: Subject, description: Description, models: list[Model], for_any_board: bool
) -> str:
    where = subject.where
    asked_for = where.backend or where.default_backend
    if not description.kernels:
        return backend_for(models, asked_for, for_any_board)
    with description.at(description.kernels[0].line):
        if where.mode == STANDALONE:
            raise UsageError(
                "a kernel needs CUDA, and standalone mode has none", "Use --mode hybrid."
            )
        if where.backend == "cpu" or (where.backend == "dla" and not models):
            raise UsageError(
                f"a kernel runs on the GPU, and not on the {where.backend} backend",
                "Use --backend gpu.",
            )
    if not models:
        return "gpu"
    if asked_for == "cpu":
        messages.note("a pipeline with kernels runs on the GPU; using the gpu emulator")
        return "gpu"
    return backend_for(models, asked_for, for_any_board, emulator="gpu")


def _check_cores(subject: Subject, description: Description, backend: str) -> None:
    placed = [each for each in description.models if each.core is not None]
    if backend != "dla":
        if any(each.core for each in placed):
            messages.note("an emulator has one core, so it takes every model")
    elif placed and subject.where.core == ALL_CORES:
        with description.at(placed[0].line):
            raise UsageError(
                "this stage has a core of its own, and --core all runs a copy on each",
                "Remove one of them.",
            )
    elif len(placed) == len(description.models):
        subject.warn_of(["core"], "every model has a core of its own")
