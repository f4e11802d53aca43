"""`dlatool inspect-module`. Each kind of file loads only its own readers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.files.reading import model_file, read_bytes
from dlatool.formats import detect
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.service.options.option import Given, record

if TYPE_CHECKING:
    from dlatool.service.inspect_module.device_code import DeviceCodeReport
    from dlatool.service.inspect_module.loadable import LoadableReport
    from dlatool.service.inspect_module.pipeline import PipelineReport


_LIMITED = ("registers", "shared_bytes", "stack_bytes")


class InspectRequest(NamedTuple):
    path: str
    limits: Mapping[str, int]  # by the fields of a kernel
    calib: str | None = None
    nvdla_config: str | None = None
    layers: bool = False


def inspect_request(path: str, given: Given) -> InspectRequest:
    limits = {each: given[f"max_{each}"] for each in _LIMITED if f"max_{each}" in given}
    return record(InspectRequest, given, path=path, limits=limits)


def inspect_module(request: InspectRequest) -> "LoadableReport | DeviceCodeReport | PipelineReport":
    path = model_file(request.path)
    data = read_bytes(path, MAX_FILE_BYTES)
    kind = detect.identify(data, path)
    if kind in detect.DEVICE_CODE:
        from dlatool.service.inspect_module.device_code import inspect_device_code

        if request.calib or request.nvdla_config:
            raise UsageError(
                f"{path} is {kind.description}", "--calib and --nvdla-config are for loadables."
            )
        if request.layers:
            messages.warn(f"--layers has no effect: {path} is {kind.description}")
        return inspect_device_code(path, data, request.limits)
    if detect.is_pipeline(data, path):
        from dlatool.service.inspect_module.pipeline import inspect_pipeline

        if request.calib or request.nvdla_config or request.limits or request.layers:
            raise UsageError(
                f"{path} is a pipeline, and those flags are for a loadable or device code",
                "Remove them, or inspect a stage's own file.",
            )
        return inspect_pipeline(path, data)
    if kind not in (detect.LOADABLE, detect.UNKNOWN):
        raise detect.wrong_kind(
            path, kind, "a loadable, a pipeline or device code", "Check the path."
        )
    from dlatool.service.inspect_module.loadable import inspect_loadable

    report = inspect_loadable(path, data, request.calib, request.nvdla_config)
    if request.limits:
        raise UsageError(
            f"{path} is a loadable, which has no kernels", "Remove the --max-* limits."
        )
    if request.nvdla_config and not report.nvdla_config:
        messages.warn(f"--nvdla-config has no effect: {path} is not for the open NVDLA")
    return report
