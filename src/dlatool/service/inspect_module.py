"""`dlatool inspect-module`."""

from dlatool import files
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.service.inspect_loadable import LoadableReport, inspect_loadable


def inspect_module(path: str, calib: str | None, nvdla_config: str | None) -> LoadableReport:
    return inspect_loadable(path, files.read_bytes(path, MAX_FILE_BYTES), calib, nvdla_config)
