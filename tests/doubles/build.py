"""Building the doubles, and the models that the cuDLA double runs."""

import math
import struct
import subprocess
from pathlib import Path

import numpy as np

from nvdla_writer import Container, TensorEntry
from nvdla_writer.container import DATA_TYPES, DLA, INPUT, OUTPUT

SOURCES = Path(__file__).parent
FORMATS = [
    ("dla_linear", "int8"),
    ("dla_linear", "float16"),
    ("dla_hwc4", "int8"),
    ("dla_hwc4", "float16"),
    ("chw32", "int8"),
    ("chw16", "float16"),
]


def compile_library(source, target, *flags, compiler="cc"):
    target.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", "-O2", "-Wall", "-Werror", f"-Wl,-soname,{target.name}"]
    subprocess.run([compiler, *options, SOURCES / source, "-o", target, *flags], check=True)
    return target


def build_driver(folder, *flags, compiler="cc"):
    return compile_library("libcuda.c", folder / "libcuda.so.1", *flags, compiler=compiler)


def build_cudla(folder, driver, *flags, name="libcudla.so.1", compiler="cc"):
    """It links to `driver` by name alone, so the loader may find a real one instead."""
    return compile_library(
        "libcudla.c", folder / name, driver, "-lm", "-ldl", *flags, compiler=compiler
    )


def build_nvsci(folder, *flags, compiler="cc"):
    for name in ("libnvscibuf", "libnvscisync"):
        compile_library(f"{name}.c", folder / f"{name}.so.1", *flags, compiler=compiler)


def tensor(name, shape, dtype, layout):
    """A descriptor padded as TensorRT's documentation says."""
    batch, channels, height, width = shape
    element = np.dtype(dtype).itemsize
    if layout == "dla_linear":
        line = math.ceil(width * element / 64) * 64
        strides = (element, line, line * height, line * height)
        return TensorEntry(name, shape, dtype, batch * channels * height * line, strides, 3, 0)
    if layout == "dla_hwc4":
        line = math.ceil(width * (1 if channels == 1 else 4) * element / 64) * 64
        pixel_format = {"int8": (0, 12), "float16": (5, 8)}[dtype][channels > 1]
        return TensorEntry(
            name, shape, dtype, batch * height * line, (element, line), 0, pixel_format
        )
    assert layout == f"chw{32 // element}"
    surface = height * width * 32
    sample = math.ceil(channels * element / 32) * surface
    return TensorEntry(
        name, shape, dtype, batch * sample, (element, width * 32, surface, 0, sample)
    )


def tensorrt_like(inputs, outputs, layer_names=()):
    """A synthetic file with the lists and blobs that TensorRT's loadables are reported to have."""
    container = Container(version=(0, 9, 0), compiler_version=(3, 16, 0))
    statistics = struct.pack("<7I", 0x300, 2, len(layer_names), 0x1800, 0x1C, 0x400, 0)
    statistics += b"".join(name.encode().ljust(0x1800, b"\0") for name in layer_names)
    blobs = {"task-0-nw": bytes(256), "task-0-inst": b"\x5a" * 512, "task-0-stats": statistics}
    addresses = [container.blob(data, DLA, name) for name, data in blobs.items()]
    addresses += [container.blob(bytes(2048), name="tb-1"), container.memory(1024, sram=True)]
    container.blobs["property_global_dram_pool_size"] = (struct.pack("<Q", 4224), 0)
    for entries, flag in ((inputs, INPUT), (outputs, OUTPUT)):
        for entry in entries:
            container.bind(container.memory(entry.size), entry, flag)
    container.tasks.append((DLA, addresses))
    return container.to_bytes()


def double_model(inputs, outputs, body=None, statistics=0):
    """`body`, or a TensorRT-like file, followed by what the double reads."""
    descriptors = b"".join(_descriptor(entry) for entry in (*inputs, *outputs))
    trailer = struct.pack("<3I12s", len(inputs), len(outputs), statistics, b"DOUBLE MODEL")
    return (body or tensorrt_like(inputs, outputs)) + descriptors + trailer


def _descriptor(entry):
    name = f"{entry.name}'".encode()[:80]
    codes = (0, DATA_TYPES[entry.dtype], entry.category, entry.pixel_format, entry.pixel_mapping)
    strides = (*entry.strides, *[0] * 8)[:8]
    return struct.pack("<81s7x5Q5B3x8I", name, entry.size, *entry.shape, *codes, *strides)
