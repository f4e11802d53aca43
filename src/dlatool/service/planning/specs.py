"""From a request to the spec of its stage, with each option that has no place there named."""

import os

from dlatool import messages
from dlatool.data.preprocessing import RecordedInput
from dlatool.files.reading import model_file, read_bytes
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.native.cudla import STANDALONE
from dlatool.options.fields import option_names
from dlatool.runtime.loadable_file import read_loadable_file
from dlatool.runtime.select import loadable_spec
from dlatool.runtime.stages.base import ExecutionTarget, StageSpec
from dlatool.service.planning.model_options import InputOptions, KernelOptions, ModelOptions
from dlatool.service.planning.targets import backend_for, refuse_as_dla, target_for


def choose_spec(model_options: ModelOptions, for_any_board: bool = False) -> StageSpec:
    """With `for_any_board`, a loadable that only a DLA can run is planned for one, even on a PC."""
    if os.path.isdir(model_options.model):
        from dlatool.service.folder.replacing import finish_pending_build

        finish_pending_build(model_options.model)
    path = model_file(model_options.model)
    data = read_bytes(path, MAX_FILE_BYTES)
    spec = _spec_for(model_options, path, data, for_any_board)
    if path == model_options.model and os.path.isfile(model_file(os.path.dirname(path) or ".")):
        from dlatool.service.folder.reading import record_beside

        if record := record_beside(path, data):
            spec.recorded = record.inputs()
            for name, input_format in record.input_formats.items():
                recorded = spec.recorded.get(name, RecordedInput())
                spec.recorded[name] = recorded._replace(input_format=input_format)
    return spec


def _spec_for(
    model_options: ModelOptions, path: str, data: bytes, for_any_board: bool
) -> StageSpec:
    kind = detect.identify(data, path)
    if kind == detect.ONNX:
        return _for_onnx(model_options, data)
    if kind in detect.DEVICE_CODE:
        return _for_kernel(model_options, data)
    if detect.is_pipeline(data, path):
        from dlatool.service.planning.pipelines import pipeline_spec

        return pipeline_spec(model_options, path, data, for_any_board)
    model, where = read_loadable_file(path, data), model_options.where
    launch = [name for name in option_names(KernelOptions) if getattr(model_options.launch, name)]
    model_options.refuse(launch, f"{path} is a loadable")
    if "expect" not in model_options.given:
        model_options.refuse(["shape"], f"{path} is a loadable, whose shapes are fixed")
    model_options.warn_of(["shared_bytes", "kernel"], f"{path} is a loadable")
    backend = backend_for([model], where.backend or where.default_backend, for_any_board)
    return loadable_spec(model, target_for(model_options, backend))


def _for_onnx(model_options: ModelOptions, data: bytes) -> StageSpec:
    is_onnx = f"{model_options.model} is an ONNX model"
    refuse_as_dla(model_options, is_onnx)
    from dlatool.service.planning.networks import onnx_spec

    model_options.refuse(option_names(KernelOptions), is_onnx)
    if "expect" not in model_options.given:
        model_options.refuse(["scale"], f"{is_onnx}, whose simulation takes --calib")
    target, options = target_for(model_options, "onnx"), model_options.inputs
    return onnx_spec(model_options.model, data, target, options.shape, options.calib)


def _for_kernel(model_options: ModelOptions, data: bytes) -> StageSpec:
    from dlatool.linker.inputs import as_input
    from dlatool.linker.options import LinkOptions, SourceOptions
    from dlatool.runtime.stages.kernel.kernel_stage import KernelSpec
    from dlatool.runtime.stages.kernel.shape import LaunchShape

    where, launch = model_options.where, model_options.launch
    is_code = f"{model_options.model} is device code"
    model_options.refuse(option_names(InputOptions), f"{is_code}, which takes --arg")
    model_options.refuse(
        ["nvdla_config", "dump_layers", "layers", "samples", "save_inputs"], is_code
    )
    on_the_gpu = f"{is_code}, which runs on the GPU"
    model_options.refuse(["core"] if where.core else [], on_the_gpu)
    model_options.refuse(["backend"] if where.backend in ("cpu", "dla") else [], on_the_gpu)
    wants_standalone = where.mode == STANDALONE and "mode" not in model_options.inherited
    model_options.refuse(["noop", *(["mode"] if wants_standalone else [])], on_the_gpu)
    model_options.warn_of(["core", "mode"], on_the_gpu)
    if where.default_backend in ("cpu", "dla"):
        messages.note(f"the {where.default_backend} backend is for loadables; {on_the_gpu}")
    code = as_input(model_options.model, data)
    if code.kind != "source":
        model_options.warn_of(["include", "define"], f"{model_options.model} is not CUDA source")
    return KernelSpec(
        code,
        launch.kernel,
        launch.arg,
        LaunchShape(launch.grid, launch.block, launch.shared_bytes),
        LinkOptions(source=SourceOptions(include=launch.include, define=launch.define)),
        ExecutionTarget(
            "gpu", device=where.device, timeout=where.timeout, allocator=where.allocator
        ),
    )
