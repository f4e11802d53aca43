"""Choosing where a request's models run, and naming each option that has no place there."""

from collections.abc import Sequence

from dlatool import backends, messages
from dlatool.backends import Backend
from dlatool.errors import UsageError
from dlatool.native.cudla import STANDALONE
from dlatool.options.values import ALL_CORES
from dlatool.runtime.loadable_file import LoadableFile
from dlatool.runtime.select import automatic_backend
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.service.planning.model_options import ModelOptions


def requested_backend(model_options: ModelOptions) -> Backend | None:
    """The backend that the user asked for, by a flag or as a default. None for `auto`."""
    where = model_options.where
    return backends.named(where.backend or where.default_backend)


def backend_for(
    models: Sequence[LoadableFile],
    requested: Backend | None,
    for_any_board: bool,
    emulator: Backend = backends.CPU,
) -> Backend:
    """Choose the backend for some loadables. `emulator` serves on a machine with no DLA."""
    if requested:
        return requested
    backend = automatic_backend()
    if backend.is_dla:
        return backend
    if for_any_board:
        for model in models:
            if model.is_closed_format:
                messages.note(f"this machine has no DLA; checking {model.path} for one that has")
                return backends.DLA
    messages.note(f"this machine has no DLA; using the {emulator.name} backend, an emulator")
    return emulator


def target_for(model_options: ModelOptions, backend: Backend) -> ExecutionTarget:
    """The settings for running on a backend, once each option that it lacks has been named."""
    where = model_options.where
    for name, reason in backend.refused_options.items():
        model_options.refuse([name], reason)
    # Beside an ONNX model, idle options may yet serve a loadable that is its reference.
    if backend.runs_loadables or "expect" not in model_options.given:
        warn_of_idle(model_options, backend)
    if where.core == ALL_CORES and backend.is_emulator:
        model_options.warn_of(["core"], "an emulator has one core")
    mode = where.mode if backend.is_dla else None
    if mode == STANDALONE:
        model_options.warn_of(["device"], "standalone mode uses no GPU")
    return ExecutionTarget(
        backend=backend,
        core=0 if where.core == ALL_CORES else int(where.core),
        device=where.device,
        timeout=where.timeout,
        nvdla_config=where.nvdla_config,
        every_layer="dump_layers" in model_options.given,
        allocator=where.allocator,
        mode=mode,
        noop=where.noop,
    )


def warn_of_idle(model_options: ModelOptions, backend: Backend) -> None:
    idle = list(backend.idle_options)
    asked_for = backends.named(model_options.where.backend)
    # ONNX Runtime runs on the processor, so asking for that has had its effect.
    if "backend" in idle and (asked_for is None or asked_for.is_on_processor):
        idle.remove("backend")
    model_options.warn_of(idle, f"the model runs on the {backend.name} backend")


def refuse_as_dla(model_options: ModelOptions, problem: str) -> None:
    """Refuse to run a model in ONNX Runtime for a user who asked for the DLA."""
    requested = requested_backend(model_options)
    if requested and requested.is_dla and not model_options.is_reference:
        raise UsageError(
            f"{problem}, and ONNX Runtime never stands in for the DLA",
            "Make a loadable with `dlatool build`. To run the model as it is, use --backend auto.",
        )


def refuse_calib_for_onnx_stages(model_options: ModelOptions) -> None:
    """If --calib were ignored, float results would be taken for a simulation's."""
    if "calib" in model_options.given - model_options.inherited:
        raise UsageError(
            f"--calib is for loadables, and {model_options.model} has none",
            "To simulate int8, give its ONNX stage a `calib:` instead.",
        )
