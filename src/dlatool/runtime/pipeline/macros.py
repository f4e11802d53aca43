"""Gives a model's layout as numbers, for CUDA source that reads or writes its tensors."""

import re
from collections.abc import Iterable

import numpy as np

from dlatool.errors import UsageError
from dlatool.runtime.pipeline.wiring import Buffer
from dlatool.tensors.ports import Tensor


def layout_of(tensor: Tensor) -> dict[str, int]:
    """Return a tensor's sizes and strides by macro name. Strides are in bytes."""
    sizes = dict(zip("NCHW", tensor.shape, strict=True)) | {"BYTES": tensor.size_bytes}
    placement = tensor.placement
    if placement is None:
        return sizes
    return sizes | {
        "ELEMENT_BYTES": np.dtype(placement.dtype).itemsize,
        "LANES": placement.lanes,
        "PIXEL_STRIDE": placement.pixel_stride,
        "LINE_STRIDE": placement.line_stride,
        "SURFACE_STRIDE": placement.surface_stride,
        "SAMPLE_STRIDE": tensor.size_bytes // tensor.batch,
    }


def macros_for(buffers: Iterable[Buffer]) -> dict[str, str]:
    """Return the macros, such as DATA_LINE_STRIDE, of each buffer that is in a model's layout."""
    macros = {}
    owners: dict[str, str] = {}
    for buffer in buffers:
        if not buffer.is_packed:
            continue
        prefix = re.sub(r"^(?=\d)|\W", "_", buffer.name, flags=re.ASCII).upper()
        if owners.setdefault(prefix, buffer.name) != buffer.name:
            raise UsageError(
                f"'{owners[prefix]}' and '{buffer.name}' would both have macros named {prefix}_*",
                "Rename one of the tensors with `bind:`.",
            )
        for name, number in layout_of(buffer.tensor).items():
            macros[f"{prefix}_{name}"] = repr(number)
        if buffer.scale is not None:
            macros[f"{prefix}_SCALE"] = repr(buffer.scale)
    return macros
