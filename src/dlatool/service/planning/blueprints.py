"""From a request to the blueprint of its stage, with each option that has no place there named."""

from dataclasses import asdict

from dlatool import messages
from dlatool.files.reading import read_bytes
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.native.cudla import STANDALONE
from dlatool.runtime.model import Model, parse_model
from dlatool.runtime.select import blueprint_of, resolve_backend
from dlatool.runtime.stages.stage import Blueprint, Target
from dlatool.service.options.option import record
from dlatool.service.options.running import INPUTS, KERNEL
from dlatool.service.options.values import ALL_CORES
from dlatool.service.planning.subject import Subject

# By backend: options, and why they do not apply.
_NO_TASK = "an emulator submits no task to a DLA"
_REFUSED = {
    "cpu": {"allocator": "the cpu backend has no choice of one", "noop": _NO_TASK},
    "dla": {
        "allocator": "the dla backend has no choice of one",
        "dump_layers": "the DLA does not show its layers' outputs, as --backend cpu does",
        "samples": "the DLA takes one batch at a time",
    },
    "gpu": {"noop": _NO_TASK},
}
_IDLE = {
    "cpu": ("device", "dla_clock", "mode"),
    "dla": ("nvdla_config",),
    "gpu": ("dla_clock", "mode"),
}


def choose_blueprint(subject: Subject, for_any_board: bool = False) -> Blueprint:
    """With `for_any_board`, a loadable that only a DLA can run is planned for one, even on a PC."""
    data = read_bytes(subject.model, MAX_FILE_BYTES)
    if detect.identify(data, subject.model) in detect.DEVICE_CODE:
        return _for_kernel(subject, data)
    model, where = parse_model(subject.model, data), subject.where
    launch = [option.name for option in KERNEL if getattr(subject.launch, option.name)]
    subject.refuse(launch, f"{model.path} is a loadable")
    subject.warn_of(["shared_bytes", "kernel"], f"{model.path} is a loadable")
    backend = _backend_for(model, where.backend or where.default_backend, for_any_board)
    for name, reason in _REFUSED[backend].items():
        subject.refuse([name], reason)
    subject.warn_of(_IDLE[backend], f"it runs on the {backend} backend")
    if where.core == ALL_CORES and backend != "dla":
        subject.warn_of(["core"], "an emulator has one core")
    core, every_layer = 0 if where.core == ALL_CORES else where.core, "dump_layers" in subject.given
    settled = {"backend": backend, "core": core, "every_layer": every_layer}
    mode = where.mode if backend == "dla" else None
    if mode == STANDALONE:
        subject.warn_of(["device"], "standalone mode uses no GPU")
    return blueprint_of(model, record(Target, asdict(where), mode=mode, **settled))


def _backend_for(model: Model, asked_for: str, for_any_board: bool) -> str:
    backend = resolve_backend(asked_for)
    if asked_for == "auto" and backend == "cpu":
        if for_any_board and model.is_closed_format:
            messages.note(f"this machine has no DLA; checking {model.path} for one that has")
            return "dla"
        messages.note("this machine has no DLA; using the cpu backend, an emulator")
    return backend


def _for_kernel(subject: Subject, data: bytes) -> Blueprint:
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
    subject.refuse(["noop", *(["mode"] if where.mode == STANDALONE else [])], on_the_gpu)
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
        Target("gpu", device=where.device, timeout=where.timeout, allocator=where.allocator),
    )
