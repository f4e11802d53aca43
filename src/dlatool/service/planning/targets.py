"""Where a request's loadables are to run, with each option that has no place there named."""

from collections.abc import Sequence
from dataclasses import asdict

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.native.cudla import STANDALONE
from dlatool.options.fields import make_record
from dlatool.options.values import ALL_CORES
from dlatool.runtime.loadable_file import LoadableFile
from dlatool.runtime.select import resolve_backend
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.service.planning.model_options import ModelOptions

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
    "onnx": dict.fromkeys(("noop", "allocator"), "ONNX Runtime runs it, on the processor"),
}
_IDLE = {
    "cpu": ("device", "dla_clock", "mode"),
    "dla": ("nvdla_config",),
    "gpu": ("dla_clock", "mode"),
    "onnx": ("backend", "core", "device", "dla_clock", "mode", "nvdla_config"),
}


def backend_for(
    models: Sequence[LoadableFile], asked_for: str, for_any_board: bool, emulator: str = "cpu"
) -> str:
    """`emulator` is the one for a machine with no DLA."""
    backend = resolve_backend(asked_for)
    if asked_for != "auto" or backend == "dla":
        return backend
    if for_any_board and (closed := [each.path for each in models if each.is_closed_format]):
        messages.note(f"this machine has no DLA; checking {closed[0]} for one that has")
        return "dla"
    messages.note(f"this machine has no DLA; using the {emulator} backend, an emulator")
    return emulator


def refuse_as_dla(model_options: ModelOptions, problem: str) -> None:
    where = model_options.where
    if (where.backend or where.default_backend) == "dla" and not model_options.is_reference:
        raise UsageError(
            f"{problem}, and ONNX Runtime never stands in for the DLA",
            "Make a loadable with `dlatool build`. To run it as it is, use --backend auto.",
        )


def refuse_calib_for_onnx_stages(model_options: ModelOptions) -> None:
    """Passed over, it would leave float results to be taken for a simulation's."""
    if "calib" in model_options.given - model_options.inherited:
        raise UsageError(
            f"--calib is for loadables, and {model_options.model} has none",
            "To simulate int8, give its ONNX stage a `calib:` instead.",
        )


def warn_of_idle(model_options: ModelOptions, backend: str) -> None:
    # ONNX Runtime runs on the processor, so that is as good as asking for it.
    is_as_asked = model_options.where.backend in ("auto", "cpu")
    idle = [name for name in _IDLE[backend] if name != "backend" or not is_as_asked]
    model_options.warn_of(idle, f"it runs on the {backend} backend")


def target_for(model_options: ModelOptions, backend: str) -> ExecutionTarget:
    where = model_options.where
    for name, reason in _REFUSED[backend].items():
        model_options.refuse([name], reason)
    # Beside an ONNX model, they may yet serve a loadable that is its reference.
    if not (backend == "onnx" and "expect" in model_options.given):
        warn_of_idle(model_options, backend)
    if where.core == ALL_CORES and backend in ("cpu", "gpu"):
        model_options.warn_of(["core"], "an emulator has one core")
    mode = where.mode if backend == "dla" else None
    if mode == STANDALONE:
        model_options.warn_of(["device"], "standalone mode uses no GPU")
    return make_record(
        ExecutionTarget,
        asdict(where),
        backend=backend,
        core=0 if where.core == ALL_CORES else where.core,
        mode=mode,
        every_layer="dump_layers" in model_options.given,
    )
