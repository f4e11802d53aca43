"""The registry of backends: the places where a model can run.

Other code asks a backend what it can do, and never compares its name. To add one, write its
StageSpec, and list it here.
"""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

AUTO = "auto"

_NO_TASK = "an emulator submits no task to a DLA"
_IN_ONNX_RUNTIME = "the model runs in ONNX Runtime, on the processor"


class Backend(NamedTuple):
    """One place where a model can run, and the options that it takes."""

    name: str
    place: str  # in words, as in "Ran on the DLA"
    refused_options: Mapping[str, str]  # those that would mislead if ignored, with the reason
    idle_options: tuple[str, ...]  # those that are harmless to ignore
    loadable_spec: str | None = None  # MODULE:CLASS of its StageSpec, if it runs loadables
    is_dla: bool = False  # whether it drives real DLA cores
    is_emulator: bool = False  # whether it computes what a DLA would
    is_on_gpu: bool = False

    @property
    def runs_loadables(self) -> bool:
        return self.loadable_spec is not None

    @property
    def is_on_processor(self) -> bool:
        """Whether it needs no device, and so can neither hang nor share a stream with a kernel."""
        return not self.is_dla and not self.is_on_gpu

    def spec_class(self) -> Any:
        """Import its StageSpec. That is done late, so that a run loads only its own backend."""
        assert self.loadable_spec is not None
        module, _, name = self.loadable_spec.partition(":")
        return getattr(importlib.import_module(module), name)


DLA = Backend(
    name="dla",
    place="the DLA",
    refused_options={
        "allocator": "the dla backend has no choice of allocator",
        "dump_layers": "the DLA does not show its layers' outputs; --backend cpu does",
        "samples": "the DLA takes one batch at a time",
    },
    idle_options=("nvdla_config",),
    loadable_spec="dlatool.runtime.stages.dla:DlaSpec",
    is_dla=True,
)
CPU = Backend(
    name="cpu",
    place="the cpu emulator",
    refused_options={"allocator": "the cpu backend has no choice of allocator", "noop": _NO_TASK},
    idle_options=("device", "dla_clock", "mode"),
    loadable_spec="dlatool.runtime.stages.cpu.cpu_stage:CpuSpec",
    is_emulator=True,
)
# Kernels run here too.
GPU = Backend(
    name="gpu",
    place="the gpu emulator",
    refused_options={"noop": _NO_TASK},
    idle_options=("dla_clock", "mode"),
    loadable_spec="dlatool.runtime.stages.gpu.gpu_stage:GpuSpec",
    is_emulator=True,
    is_on_gpu=True,
)
ONNX = Backend(
    name="onnx",
    place="the CPU, with ONNX Runtime",
    refused_options={"noop": _IN_ONNX_RUNTIME, "allocator": _IN_ONNX_RUNTIME},
    idle_options=("backend", "core", "device", "dla_clock", "mode", "nvdla_config"),
)

BACKENDS = {backend.name: backend for backend in (DLA, CPU, GPU, ONNX)}


def choices() -> list[str]:
    """The values of --backend."""
    return [AUTO, *(name for name, backend in BACKENDS.items() if backend.runs_loadables)]


def emulators() -> list[Backend]:
    return [backend for backend in BACKENDS.values() if backend.is_emulator]


def named(choice: str | None) -> Backend | None:
    """The backend that a value of --backend names. None if it leaves the choice open."""
    return None if choice is None or choice == AUTO else BACKENDS[choice]
