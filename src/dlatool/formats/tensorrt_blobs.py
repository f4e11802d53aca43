"""What can be read of the blobs that TensorRT's compiler adds to a loadable.

NVIDIA documents none of them, so whatever does not fit is left out. The pools and the statistics
of compiler 3.13 were read from Orin loadables. Those of 3.16 are known from third-party reports.
"""

import re
from typing import NamedTuple

from dlatool.formats import binary
from dlatool.formats.loadable import Loadable

_POOLS = {
    "property_local_cvsram_pool_size": "sram",
    "property_local_dram_pool_size": "local_dram",
    "property_global_dram_pool_size": "global_dram",
}
_STATISTICS_BLOB = re.compile(r"task-?\d+-(stats|stat_list)")
_HEADER_BYTES = 28  # the longer of the two
_MARK_3_13 = (0x100, 0x101)  # after the count of records
_MARK_3_16 = (0x300, 2)  # before it
_MAX_NAME_BYTES = 1024
_MAX_RECORDS = 16_384


class _Records(NamedTuple):
    """Where a statistics blob has its records. Each starts with a name."""

    number: int
    first: int
    stride: int
    name_bytes: int


def pool_bytes(loadable: Loadable) -> dict[str, int]:
    """The sizes of TensorRT's memory pools. They overlap the memory list."""
    blobs = loadable.blobs
    return {
        pool: binary.integer("Q", blobs[name].data, 0)
        for name, pool in _POOLS.items()
        if name in blobs and len(blobs[name].data) == 8
    }


def layer_names(loadable: Loadable) -> list[str]:
    """Each name once, in the file's order. A layer has a record for each of its operations."""
    names: list[str] = []
    for blob in loadable.blobs.values():
        if _STATISTICS_BLOB.fullmatch(blob.name) and len(names) < _MAX_RECORDS:
            names += _record_names(blob.data)
    return [name for name in dict.fromkeys(names) if name]


def _record_names(data: memoryview) -> list[str]:
    records = _find_records(data)
    if records is None or not records.stride or records.number > _MAX_RECORDS:
        return []
    end = records.first + records.number * records.stride
    if end > len(data):
        return []
    names = []
    for start in range(records.first, end, records.stride):
        field = bytes(data[start : start + records.name_bytes])
        names.append(binary.text(field.partition(b"\0")[0]))
    return names


def _find_records(data: memoryview) -> _Records | None:
    if len(data) < _HEADER_BYTES:
        return None
    if binary.unpack("2I", data, 4) == _MARK_3_13:
        return _Records(binary.integer("I", data, 0), first=12, stride=1088, name_bytes=256)
    if binary.unpack("2I", data) == _MARK_3_16:
        number, stride, first = binary.unpack("3I", data, 8)
        return _Records(number, first, stride, min(stride, _MAX_NAME_BYTES))
    return None
