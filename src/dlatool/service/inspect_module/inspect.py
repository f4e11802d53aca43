"""`dlatool inspect-module`. Each kind of file loads only its own readers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dlatool import files
from dlatool.errors import UsageError
from dlatool.formats import detect
from dlatool.formats.device_code import MAX_FILE_BYTES

if TYPE_CHECKING:
    from dlatool.service.inspect_module.device_code import DeviceCodeReport
    from dlatool.service.inspect_module.loadable import LoadableReport


def inspect_module(
    path: str, calib: str | None, nvdla_config: str | None, limits: Mapping[str, int]
) -> "LoadableReport | DeviceCodeReport":
    data = files.read_bytes(path, MAX_FILE_BYTES)
    kind = detect.identify(data, path)
    if kind in detect.DEVICE_CODE:
        from dlatool.service.inspect_module.device_code import inspect_device_code

        if calib or nvdla_config:
            raise UsageError(
                f"{path} is {kind.description}", "--calib and --nvdla-config are for loadables."
            )
        return inspect_device_code(path, data, limits)
    if kind not in (detect.LOADABLE, detect.UNKNOWN):
        raise detect.wrong_kind(path, kind, "a loadable or device code", "Check the path.")
    from dlatool.service.inspect_module.loadable import inspect_loadable

    report = inspect_loadable(path, data, calib, nvdla_config)
    if limits:
        raise UsageError(
            f"{path} is a loadable, which has no kernels", "Remove the --max-* limits."
        )
    return report
