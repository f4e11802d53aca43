"""Which build of the open NVDLA a loadable is for. The file does not say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dlatool.errors import UnavailableError
from dlatool.formats.descriptor import PIXEL_FEATURE_X8
from dlatool.formats.loadable import Loadable
from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import FEATURE_FORMAT, Cdp, Conv, Cube, Pdp, Sdp


@dataclass(frozen=True, slots=True)
class Hardware:
    """Describes one build of the open NVDLA, by the sizes that decide its data layout."""

    name: str
    atom_bytes: int
    channel_group: int
    kernel_group_bytes: int


CONFIGURATIONS = {
    hardware.name: hardware
    for hardware in (
        Hardware("nv_full", 32, 64, 32),
        Hardware("nv_large", 32, 64, 32),
        Hardware("nv_small", 8, 8, 8),
        Hardware("nv_small_256", 8, 32, 8),
        Hardware("nv_medium_512", 16, 32, 16),
        Hardware("nv_medium_1024_full", 32, 32, 32),
    )
}
_LOOKALIKES = {"nv_small": "nv_small_256", "nv_full": "nv_medium_1024_full"}


def detect_hardware(loadable: Loadable, operations: Sequence[Operation]) -> Hardware:
    """Tell the stock compiler's targets apart. nv_large computes just as nv_full does."""
    hardware = _by_data_layout(loadable, operations)
    for operation in operations:
        if isinstance(operation.record, Conv):
            _check_buffer_entries(operation.record, hardware)
    return hardware


def _by_data_layout(loadable: Loadable, operations: Sequence[Operation]) -> Hardware:
    bindings = (*loadable.inputs, *loadable.outputs)
    if any(binding.tensor.pixel_format == PIXEL_FEATURE_X8 for binding in bindings):
        return CONFIGURATIONS["nv_small"]
    pixel_bytes = {
        cube.line_stride // cube.shape[2]
        for operation in operations
        for cube in _feature_cubes(operation)
        if not cube.streamed
    }
    if pixel_bytes == {16}:
        raise UnavailableError(
            "the loadable's data comes in 16-byte groups, which neither nv_full nor nv_small uses",
            "Name the hardware with --nvdla-config, such as nv_medium_512.",
        )
    return CONFIGURATIONS["nv_small" if min(pixel_bytes, default=32) < 32 else "nv_full"]


def _check_buffer_entries(conv: Conv, hardware: Hardware) -> None:
    """Refuse hardware that lays data out as a stock target does, but orders weights otherwise.

    An entry of the convolution buffer holds one atom on nv_small, and several on nv_full.
    """
    if conv.input_format != FEATURE_FORMAT or conv.winograd or not conv.entries_per_row:
        return
    channels, _, width = conv.source.shape
    lookalike = CONFIGURATIONS[_LOOKALIKES[hardware.name]]
    if channels <= min(hardware.channel_group, lookalike.channel_group):
        return  # both order these weights alike
    element_bytes = 1 if conv.input_dtype == "int8" else 2
    atoms_per_row = width * math.ceil(channels * element_bytes / hardware.atom_bytes)
    has_one_atom_each = conv.entries_per_row >= atoms_per_row
    if has_one_atom_each != (hardware.name == "nv_small"):
        raise UnavailableError(
            f"the loadable's data layout matches {hardware.name}, "
            "but its convolution buffer does not",
            f"Name the hardware with --nvdla-config, such as {lookalike.name}.",
        )


def _feature_cubes(operation: Operation) -> tuple[Cube, ...]:
    record = operation.record
    if isinstance(record, Conv) and record.input_format != FEATURE_FORMAT:
        return (record.destination,)
    if isinstance(record, Conv | Sdp | Pdp | Cdp):
        return (record.source, record.destination)
    return ()
