"""From a request to the blueprint of its stage, with each option that has no place there named."""

import os

from dlatool import messages
from dlatool.data.preprocessing import RecordedInput
from dlatool.files.reading import model_file, read_bytes
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.native.cudla import STANDALONE
from dlatool.runtime.model import read_loadable_file
from dlatool.runtime.select import blueprint_of
from dlatool.runtime.stages.stage import Blueprint, ExecutionTarget
from dlatool.service.options.running import INPUTS, KERNEL
from dlatool.service.planning.subject import ModelOptions
from dlatool.service.planning.targets import backend_for, refuse_as_dla, target_for


def choose_blueprint(subject: ModelOptions, for_any_board: bool = False) -> Blueprint:
    """With `for_any_board`, a loadable that only a DLA can run is planned for one, even on a PC."""
    if os.path.isdir(subject.model):
        from dlatool.service.folder.replacing import finish_pending_build

        finish_pending_build(subject.model)
    path = model_file(subject.model)
    data = read_bytes(path, MAX_FILE_BYTES)
    blueprint = _blueprint_of(subject, path, data, for_any_board)
    if path == subject.model and os.path.isfile(model_file(os.path.dirname(path) or ".")):
        from dlatool.service.folder.reading import record_beside

        if record := record_beside(path, data):
            blueprint.recorded = record.inputs()
            for name, input_format in record.input_formats.items():
                recorded = blueprint.recorded.get(name, RecordedInput())
                blueprint.recorded[name] = recorded._replace(input_format=input_format)
    return blueprint


def _blueprint_of(subject: ModelOptions, path: str, data: bytes, for_any_board: bool) -> Blueprint:
    kind = detect.identify(data, path)
    if kind == detect.ONNX:
        return _for_onnx(subject, data)
    if kind in detect.DEVICE_CODE:
        return _for_kernel(subject, data)
    if detect.is_pipeline(data, path):
        from dlatool.service.planning.pipelines import pipeline_blueprint

        return pipeline_blueprint(subject, path, data, for_any_board)
    model, where = read_loadable_file(path, data), subject.where
    launch = [option.name for option in KERNEL if getattr(subject.launch, option.name)]
    subject.refuse(launch, f"{path} is a loadable")
    if "expect" not in subject.given:
        subject.refuse(["shape"], f"{path} is a loadable, whose shapes are fixed")
    subject.warn_of(["shared_bytes", "kernel"], f"{path} is a loadable")
    backend = backend_for([model], where.backend or where.default_backend, for_any_board)
    return blueprint_of(model, target_for(subject, backend))


def _for_onnx(subject: ModelOptions, data: bytes) -> Blueprint:
    is_onnx = f"{subject.model} is an ONNX model"
    refuse_as_dla(subject, is_onnx)
    from dlatool.service.planning.networks import onnx_blueprint

    subject.refuse([option.name for option in KERNEL], is_onnx)
    if "expect" not in subject.given:
        subject.refuse(["scale"], f"{is_onnx}, whose simulation takes --calib")
    target, options = target_for(subject, "onnx"), subject.inputs
    return onnx_blueprint(subject.model, data, target, options.shape, options.calib)


def _for_kernel(subject: ModelOptions, data: bytes) -> Blueprint:
    from dlatool.linker.inputs import as_input
    from dlatool.linker.options import LinkOptions, SourceOptions
    from dlatool.runtime.stages.kernel.shape import LaunchShape
    from dlatool.runtime.stages.kernel.stage import KernelBlueprint

    where, launch = subject.where, subject.launch
    is_code = f"{subject.model} is device code"
    subject.refuse([option.name for option in INPUTS], f"{is_code}, which takes --arg")
    subject.refuse(["nvdla_config", "dump_layers", "layers", "samples", "save_inputs"], is_code)
    on_the_gpu = f"{is_code}, which runs on the GPU"
    subject.refuse(["core"] if where.core else [], on_the_gpu)
    subject.refuse(["backend"] if where.backend in ("cpu", "dla") else [], on_the_gpu)
    wants_standalone = where.mode == STANDALONE and "mode" not in subject.inherited
    subject.refuse(["noop", *(["mode"] if wants_standalone else [])], on_the_gpu)
    subject.warn_of(["core", "mode"], on_the_gpu)
    if where.default_backend in ("cpu", "dla"):
        messages.note(f"the {where.default_backend} backend is for loadables; {on_the_gpu}")
    code = as_input(subject.model, data)
    if code.kind != "source":
        subject.warn_of(["include", "define"], f"{subject.model} is not CUDA source")
    return KernelBlueprint(
        code,
        launch.kernel,
        launch.arg,
        LaunchShape(launch.grid, launch.block, launch.shared_bytes),
        LinkOptions(source=SourceOptions(include=launch.include, define=launch.define)),
        ExecutionTarget(
            "gpu", device=where.device, timeout=where.timeout, allocator=where.allocator
        ),
    )
