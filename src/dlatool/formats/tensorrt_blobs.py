"""What can be read of the blobs that TensorRT's compiler adds to a loadable.

These layouts are known from third-party reports alone, so whatever does not fit is left out.
"""

import re

from dlatool.formats import binary
from dlatool.formats.loadable import Loadable

_POOLS = {
    "property_local_cvsram_pool_size": "sram",
    "property_local_dram_pool_size": "local_dram",
    "property_global_dram_pool_size": "global_dram",
}
_STATISTICS_BLOB = re.compile(r"task-?\d+-(stats|stat_list)")
_STATISTICS_START = (0x300, 2)  # a marker, and the one revision whose layout is known
_LONGEST_NAME = 1024
_MOST_LAYERS = 16_384


def pool_bytes(loadable: Loadable) -> dict[str, int]:
    """The sizes of TensorRT's memory pools. They overlap the memory list."""
    blobs = loadable.blobs
    return {
        pool: binary.integer("Q", blobs[name].data, 0)
        for name, pool in _POOLS.items()
        if name in blobs and len(blobs[name].data) == 8
    }


def layer_names(loadable: Loadable) -> list[str]:
    names: list[str] = []
    for blob in loadable.blobs.values():
        if _STATISTICS_BLOB.fullmatch(blob.name) and len(names) < _MOST_LAYERS:
            names += _record_names(blob.data)
    return names


def _record_names(data: memoryview) -> list[str]:
    if len(data) < 28 or binary.unpack("2I", data) != _STATISTICS_START:
        return []
    count, stride, first = binary.unpack("3I", data, 8)
    if not stride or count > _MOST_LAYERS or first + count * stride > len(data):
        return []
    length = min(stride, _LONGEST_NAME)
    records = (bytes(data[at : at + length]) for at in range(first, first + count * stride, stride))
    return [binary.text(record.partition(b"\0")[0]) for record in records]
