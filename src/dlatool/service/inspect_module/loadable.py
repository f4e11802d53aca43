"""`dlatool inspect-module` for a loadable."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dlatool import backends, messages
from dlatool.errors import DlatoolError, FileError, about
from dlatool.formats import tensorrt_blobs
from dlatool.formats.loadable import DOMAIN_SRAM, INTERFACE_CPU, INTERFACE_DLA, Loadable, Version
from dlatool.nvdla.hardware import CONFIGURATIONS, Hardware, detect_hardware
from dlatool.nvdla.lower import lower
from dlatool.nvdla.program import ClosedFormatError, Operation, read_program
from dlatool.nvdla.summary import LayerSummary, summarise
from dlatool.reports import ShortRepr
from dlatool.runtime.loadable_file import DAMAGED_HINT, LoadableFile, read_loadable_file
from dlatool.runtime.runner import open_runner
from dlatool.runtime.select import has_dla_software, loadable_spec
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.tensors.layouts import describe_bindings
from dlatool.tensors.ports import Ports, Tensor
from dlatool.tensors.scales import resolve_scales

_EMULATORS = [backend.name for backend in backends.emulators()]
_TASK_KINDS = {INTERFACE_DLA: "dla", INTERFACE_CPU: "cpu"}


@dataclass(frozen=True, slots=True)
class TensorFacts:
    """Describes an input or output, and the layout of its buffer."""

    name: str
    shape: tuple[int, ...]
    dtype: str | None
    layout: str | None
    size_bytes: int
    padding_bytes: int | None
    strides: tuple[int, ...]
    scale: float | None


@dataclass(frozen=True, slots=True)
class MemoryFacts:
    """Gives the memory that a loadable needs."""

    dram_bytes: int
    sram_bytes: int
    weight_bytes: int
    pool_bytes: dict[str, int]


@dataclass(frozen=True, slots=True)
class TaskFacts:
    """Describes one task of a loadable."""

    id: int
    kind: str | None
    operations: int | None


@dataclass(frozen=True, slots=True)
class LoadableReport(ShortRepr):
    """Reports a loadable: its tensors, memory and layers, and where it can run."""

    path: str
    kind: Literal["loadable"]
    size_bytes: int
    sha256: str
    described_by: str  # "file", or "cudla" where the file could not be read
    inputs: list[TensorFacts]
    outputs: list[TensorFacts]
    backends: list[str]
    not_emulated_because: str | None
    version: str | None = None
    compiler_version: str | None = None
    nvdla_config: str | None = None
    memory: MemoryFacts | None = None
    tasks: list[TaskFacts] | None = None
    multiply_adds: int | None = None
    layers: list[LayerSummary] | None = None


@dataclass(frozen=True, slots=True)
class _Program:
    """As much as can be learnt of a loadable's operations."""

    operations: tuple[Operation, ...]
    hardware: Hardware | None
    error: DlatoolError | None


def inspect_loadable(
    path: str, data: bytes, calib: str | None, nvdla_config: str | None
) -> LoadableReport:
    """Describe a loadable from its file, or through cuDLA if the file cannot be read."""
    model = read_loadable_file(path, data)
    try:
        loadable = model.require_loadable()
        program = _read_program(loadable, nvdla_config)
        group_bytes = program.hardware.atom_bytes if program.hardware else None
        with about(path, DAMAGED_HINT):
            ports = describe_bindings(loadable, group_bytes)
    except FileError as error:
        if not has_dla_software():
            raise
        messages.note(f"{error}; asking cuDLA instead")
        return _ask_cudla(model, calib, error.message)
    report = _with_tensors(model, ports, calib, "file", program)
    return _with_contents(report, loadable, program)


def _read_program(loadable: Loadable, nvdla_config: str | None) -> _Program:
    operations: tuple[Operation, ...] = ()
    hardware = None
    try:
        operations = read_program(loadable)
        if nvdla_config:
            hardware = CONFIGURATIONS[nvdla_config]
        else:
            hardware = detect_hardware(loadable, operations)
        lower(loadable, hardware.name)
    except DlatoolError as error:
        return _Program(operations, hardware, error)
    return _Program(operations, hardware, None)


def _ask_cudla(model: LoadableFile, calib: str | None, problem: str) -> LoadableReport:
    with open_runner(loadable_spec(model, ExecutionTarget(backends.DLA))) as runner:
        ports = runner.ports
    return _with_tensors(model, ports, calib, "cudla", _Program((), None, FileError(problem)))


def _with_tensors(
    model: LoadableFile, ports: Ports, calib: str | None, described_by: str, program: _Program
) -> LoadableReport:
    scales = resolve_scales(ports, calib, ())
    if described_by == "cudla" or isinstance(program.error, ClosedFormatError):
        usable_backends = [backends.DLA.name]
    elif program.error:
        usable_backends = []
    else:
        usable_backends = _EMULATORS
    return LoadableReport(
        path=model.path,
        kind="loadable",
        size_bytes=len(model.data),
        sha256=hashlib.sha256(model.data).hexdigest(),
        described_by=described_by,
        inputs=[tensor_facts(tensor, scales.get(tensor.name)) for tensor in ports.inputs],
        outputs=[tensor_facts(tensor, scales.get(tensor.name)) for tensor in ports.outputs],
        backends=usable_backends,
        not_emulated_because=program.error.message if program.error else None,
    )


def _with_contents(report: LoadableReport, loadable: Loadable, program: _Program) -> LoadableReport:
    layers = [summarise(operation) for operation in program.operations]
    multiply_adds = None
    if layers:
        multiply_adds = sum(layer.multiply_adds or 0 for layer in layers)
    else:
        layers = [LayerSummary(name) for name in tensorrt_blobs.layer_names(loadable)]
    counts = Counter(operation.task_id for operation in program.operations)
    return replace(
        report,
        version=_dotted(loadable.version),
        compiler_version=_dotted(_compiler_version(loadable)),
        nvdla_config=program.hardware.name if program.hardware else None,
        memory=_memory_facts(loadable),
        tasks=[
            TaskFacts(task.id, _TASK_KINDS.get(task.interface), counts.get(task.id))
            for task in loadable.tasks
        ],
        multiply_adds=multiply_adds,
        layers=layers or None,
    )


def _compiler_version(loadable: Loadable) -> Version | None:
    for blob in loadable.blobs.values():
        if blob.compiler_version and any(blob.compiler_version):
            return blob.compiler_version
    return None


def tensor_facts(tensor: Tensor, scale: float | None) -> TensorFacts:
    padding = None
    if tensor.placement:
        padding = tensor.size_bytes - math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
    return TensorFacts(
        name=tensor.name,
        shape=tensor.shape,
        dtype=tensor.dtype,
        layout=tensor.layout,
        size_bytes=tensor.size_bytes,
        padding_bytes=padding,
        strides=tensor.strides,
        scale=scale,
    )


def _memory_facts(loadable: Loadable) -> MemoryFacts:
    memories = loadable.memories.values()
    sram_bytes = sum(memory.size for memory in memories if memory.domain == DOMAIN_SRAM)
    # What belongs to no interface is data: weights, biases and the like.
    weights = (
        blob
        for blob in loadable.blobs.values()
        if not blob.interface and not blob.name.startswith(("task", "property_"))
    )
    return MemoryFacts(
        dram_bytes=sum(memory.size for memory in memories) - sram_bytes,
        sram_bytes=sram_bytes,
        weight_bytes=sum(len(blob.data) for blob in weights),
        pool_bytes=tensorrt_blobs.pool_bytes(loadable),
    )


def _dotted(version: Version | None) -> str | None:
    return ".".join(map(str, version)) if version else None
