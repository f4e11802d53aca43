"""From a request for a pipeline to its spec: where each of its stages is to run."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.files.reading import read_bytes
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.native.cudla import STANDALONE
from dlatool.options.fields import option_names
from dlatool.options.values import ALL_CORES
from dlatool.process.workers import DEFAULT_TIMEOUT_SECONDS
from dlatool.runtime.loadable_file import LoadableFile, read_loadable_file
from dlatool.runtime.pipeline.description import Description, ModelEntry
from dlatool.runtime.pipeline.spec import PipelineSpec
from dlatool.runtime.select import has_dla_software, loadable_spec
from dlatool.runtime.stages.base import ExecutionTarget, StageSpec
from dlatool.service.folder.reading import opened_pipeline
from dlatool.service.planning.model_options import KernelOptions, ModelOptions
from dlatool.service.planning.targets import (
    backend_for,
    refuse_as_dla,
    refuse_calib_for_onnx_stages,
    target_for,
)


def pipeline_spec(
    model_options: ModelOptions, path: str, data: bytes, for_any_board: bool
) -> PipelineSpec:
    with opened_pipeline(path, data) as (description, record):
        spec = _spec_for(model_options, description, for_any_board)
    spec.recorded = record.inputs() if record else {}
    return spec


def _spec_for(
    model_options: ModelOptions, description: Description, for_any_board: bool
) -> PipelineSpec:
    path = description.path
    stages_own = [*option_names(KernelOptions), "scale", "shape"]
    model_options.refuse(stages_own, f"{path} is a pipeline, whose stages have their own")
    if description.kernels:
        model_options.refuse(["samples"], "a kernel takes one batch at a time")
    files = read_models(description)
    loadables = {entry: each for entry, each in files.items() if isinstance(each, LoadableFile)}
    backend = _backend(model_options, description, list(loadables.values()), for_any_board)
    if not loadables and model_options.where.core:
        model_options.refuse(["core"], f"{path} has no loadable")
    # The tensors between stages can be saved on any backend.
    target = replace(
        target_for(replace(model_options, given=model_options.given - {"dump_layers"}), backend),
        every_layer="dump_layers" in model_options.given,
        allow_clipping=model_options.inputs.allow_clipping,
    )
    _check_cores(model_options, description, list(loadables), backend)
    # --calib is for the loadables that have no cache of their own.
    bare = {
        each: replace(each, calib=model_options.inputs.calib)
        for each in loadables
        if not each.calib
    }
    if description.models and not loadables and "expect" not in model_options.given:
        refuse_calib_for_onnx_stages(model_options)
    if not bare:
        model_options.warn_of(["calib"], "no loadable is without a `calib:` of its own")
    stages = tuple(
        bare.get(each, each) if isinstance(each, ModelEntry) else each
        for each in description.stages
    )
    files = {bare.get(entry, entry): each for entry, each in files.items()}
    return assemble_pipeline(replace(description, stages=stages), files, target)


def read_models(description: Description) -> dict[ModelEntry, LoadableFile | bytes]:
    """An ONNX model is left as its bytes."""
    models: dict[ModelEntry, LoadableFile | bytes] = {}
    for entry in description.models:
        with description.at(entry.line):
            data = read_bytes(entry.path, MAX_FILE_BYTES)
            kind = detect.identify(data, entry.path)
            if kind in detect.DEVICE_CODE:
                raise UsageError(f"{entry.path} is device code", "Write `kernel:` for it.")
            if detect.is_pipeline(data, entry.path):
                raise UsageError(f"{entry.path} is a pipeline", "List its stages here instead.")
            is_onnx = kind == detect.ONNX
            models[entry] = (
                data if is_onnx else read_loadable_file(entry.path, data, entry.channels)
            )
            if (entry.scale or entry.nvdla_config or entry.core is not None) and is_onnx:
                raise UsageError(
                    f"{entry.path} is an ONNX model",
                    "Remove `scale:`, `core:` and `nvdla-config:`.",
                )
            if entry.fp16_nodes and not (is_onnx and entry.calib):
                raise UsageError("`fp16-nodes:` is for an ONNX model with `calib:`", "Remove it.")
            if entry.shape and not is_onnx:
                raise UsageError(
                    f"{entry.path} is a loadable, whose shapes are fixed", "Remove `shape:`."
                )
    return models


def assemble_pipeline(
    description: Description,
    models: Mapping[ModelEntry, LoadableFile | bytes],
    target: ExecutionTarget,
) -> PipelineSpec:
    specs = {}
    for entry, model in models.items():
        with description.at(entry.line):
            if isinstance(model, LoadableFile):
                specs[entry] = loadable_spec(model, _target_of(entry, description, target))
            else:
                specs[entry] = _onnx_stage(entry, model, target)
    return PipelineSpec(description, specs, target)


def _target_of(
    entry: ModelEntry, description: Description, target: ExecutionTarget
) -> ExecutionTarget:
    core = entry.core if target.backend == "dla" else None
    return replace(
        target,
        core=target.core if core is None else core,
        nvdla_config=entry.nvdla_config or target.nvdla_config,
        every_layer=False,
        keeps_layouts=any(each.packed for each in description.kernels),
    )


def _onnx_stage(entry: ModelEntry, data: bytes, target: ExecutionTarget) -> StageSpec:
    from dlatool.service.planning.networks import onnx_spec

    # Beside a device it needs a deadline, or the whole pipeline would have none.
    usual = DEFAULT_TIMEOUT_SECONDS if target.backend in ("dla", "gpu") else None
    own = ExecutionTarget("onnx", timeout=target.timeout or usual)
    return onnx_spec(
        entry.path, data, own, entry.shape, entry.calib, entry.fp16_nodes, entry.is_built
    )


def _backend(
    model_options: ModelOptions,
    description: Description,
    models: list[LoadableFile],
    for_any_board: bool,
) -> str:
    where = model_options.where
    asked_for = where.backend or where.default_backend
    if description.models and not models:
        refuse_as_dla(model_options, f"{description.path} has no loadable")
        _refuse_to_stand_in(model_options, description)
    if not description.kernels:
        return backend_for(models, asked_for, for_any_board) if models else "onnx"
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


def _refuse_to_stand_in(model_options: ModelOptions, description: Description) -> None:
    """On a board, a folder that nobody has compiled would pass for a run on the DLA."""
    is_prepared = any(entry.is_built for entry in description.models)
    is_asked_for = model_options.where.backend or model_options.where.default_backend != "auto"
    if is_prepared and not is_asked_for and not model_options.is_reference and has_dla_software():
        folder = shlex.quote(os.path.dirname(description.path) or ".")
        raise UsageError(
            f"{folder} is not compiled, so nothing would run on this board's DLA",
            f"To simulate it, add --backend cpu. To compile it, run: dlatool build {folder}",
        )


def _check_cores(
    model_options: ModelOptions, description: Description, loadables: list[ModelEntry], backend: str
) -> None:
    placed = [each for each in loadables if each.core is not None]
    if backend != "dla":
        if any(each.core for each in placed):
            messages.note("an emulator has one core, so it takes every model")
    elif placed and model_options.where.core == ALL_CORES:
        with description.at(placed[0].line):
            raise UsageError(
                "this stage has a core of its own, and --core all runs a copy on each",
                "Remove one of them.",
            )
    elif len(placed) == len(loadables):
        model_options.warn_of(["core"], "every model has a core of its own")
