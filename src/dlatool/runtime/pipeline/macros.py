"""A model's layout in numbers, for CUDA source that reads or writes it."""

import re
from collections.abc import Iterable

import numpy as np

from dlatool.errors import UsageError
from dlatool.runtime.pipeline.wiring import Buffer
from dlatool.tensors.ports import Tensor


def layout_of(tensor: Tensor) -> dict[str, int]:
    """Strides are in bytes."""
    sizes = dict(zip("NCHW", tensor.shape, strict=True)) | {"BYTES": tensor.size_bytes}
    if (placement := tensor.placement) is None:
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
    macros = {}
    owners: dict[str, str] = {}
    for buffer in (each for each in buffers if each.is_packed):
        prefix = re.sub(r"^(?=\d)|\W", "_", buffer.name, flags=re.ASCII).upper()
        if owners.setdefault(prefix, buffer.name) != buffer.name:
            raise UsageError(
                f"'{owners[prefix]}' and '{buffer.name}' would both have macros named {prefix}_*",
                "Rename one with `bind:`.",
            )
        scale = {} if buffer.scale is None else {"SCALE": buffer.scale}
        for name, number in {**layout_of(buffer.tensor), **scale}.items():
            macros[f"{prefix}_{name}"] = repr(number)
    return macros
