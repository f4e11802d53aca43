"""The first steps of every command that runs a loadable or a kernel."""

import contextlib
import os
from collections.abc import Sequence

from dlatool import files, messages
from dlatool.data.preprocessing import Preprocessing
from dlatool.errors import UsageError
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.linker.inputs import Input, as_input
from dlatool.process.locks import device_lock
from dlatool.runtime.feeds import Feed, open_feeds
from dlatool.runtime.model import Model, parse_model
from dlatool.runtime.select import Target, resolve_backend
from dlatool.service.requests import (
    BackendOptions,
    BenchRequest,
    InputOptions,
    RunRequest,
    flags_given,
)
from dlatool.tensors.layouts import Tensor
from dlatool.tensors.names import readings_of


def read_subject(request: RunRequest | BenchRequest) -> Model | Input:
    """A loadable, or device code. Flags that are for the other would be silently idle."""
    path = request.model
    data = files.read_bytes(path, MAX_FILE_BYTES)
    if detect.identify(data, path) not in detect.DEVICE_CODE:
        model = parse_model(path, data)
        refuse_flags(flags_given(request.launch), f"{path} is a loadable")
        return model
    for_the_dla = [
        flag for flag in flags_given(request.where) if flag in ("--core", "--nvdla-config")
    ]
    refuse_flags(
        flags_given(request.inputs) + for_the_dla, f"{path} is device code, which takes --arg"
    )
    return as_input(path, data)


def refuse_flags(flags: Sequence[str], reason: str) -> None:
    if flags:
        raise UsageError(f"{flags[0]} does not apply: {reason}", f"Remove {', '.join(flags)}.")


def choose_target(options: BackendOptions, every_layer: bool = False) -> Target:
    backend = resolve_backend(options.backend)
    if options.backend == "auto" and backend == "cpu":
        messages.note("this machine has no DLA; using the cpu backend, an emulator")
    check_backend_flags(backend, options, every_layer)
    core = options.core if isinstance(options.core, int) else 0
    return Target(
        backend,
        core,
        options.device,
        options.timeout,
        options.nvdla_config,
        every_layer,
        options.allocator,
    )


def check_backend_flags(backend: str, options: BackendOptions, every_layer: bool) -> None:
    if options.allocator and backend in ("dla", "cpu"):
        refuse_flags(["--allocator"], f"the {backend} backend has no choice of one")
    if every_layer and backend == "dla":
        raise UsageError(
            "--dump-layers needs an emulator: the DLA does not show its layers' outputs",
            "Add --backend cpu, or remove --dump-layers.",
        )


def lock_for(target: Target, exclusive: bool) -> contextlib.AbstractContextManager[None]:
    if target.backend == "cpu":
        return contextlib.nullcontext()
    return device_lock(
        f"dla{target.core}" if target.backend == "dla" else f"gpu{target.device}", exclusive
    )


def feeds_for(
    tensors: Sequence[Tensor],
    options: InputOptions,
    scales: dict[str, float],
    stack: contextlib.ExitStack,
) -> list[Feed]:
    preprocessing = Preprocessing(options.mean, options.std, options.bgr, options.resize)
    return open_feeds(tensors, options.input, scales, options.layout, preprocessing, stack)


def files_read_by(request: RunRequest | BenchRequest, folder: str = "") -> list[str]:
    """Every path that the request can mean as an input, for outputs to stay clear of."""
    named: list[str | None] = [
        request.model,
        request.inputs.calib,
        *request.inputs.input,
        *request.launch.arg,
    ]
    if isinstance(request, RunRequest):
        named += [*request.checks.expect, request.checks.labels]
    else:
        named.append(request.gates.baseline)
    return [
        os.path.join(folder, path)
        for argument in named
        if argument
        for path in readings_of(argument)
    ]


def files_written_by(request: RunRequest | BenchRequest) -> list[str]:
    if isinstance(request, RunRequest):
        return [path for path in (request.output, request.dump_layers) if path]
    return [path for path in (request.save_baseline, request.export_samples) if path]
