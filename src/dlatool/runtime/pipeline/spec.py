"""Describes a pipeline before it meets its devices: its members, joined and compiled."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dlatool import backends
from dlatool.errors import DlatoolError, LinkError, UsageError
from dlatool.files.reading import read_bytes
from dlatool.formats import detect
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.linker.inputs import Input, as_input
from dlatool.linker.options import LinkOptions
from dlatool.native.cuda.devices import arch_of
from dlatool.native.cuda.kernels import LoadedModule
from dlatool.process.resources import Resources
from dlatool.process.workers import ask_driver
from dlatool.runtime.pipeline.converting import HostConverter, StageConverter
from dlatool.runtime.pipeline.description import Description, KernelEntry, ModelEntry, StageEntry
from dlatool.runtime.pipeline.gpu_converting import GpuConverter, compile_conversions
from dlatool.runtime.pipeline.joining import join
from dlatool.runtime.pipeline.macros import macros_for
from dlatool.runtime.pipeline.pipeline_stage import PipelineMember, PipelineStage
from dlatool.runtime.pipeline.wiring import Conversion, PipelineStep
from dlatool.runtime.queues import Queue
from dlatool.runtime.stages.base import ExecutionTarget, PortsChanged, Stage, StageSpec
from dlatool.runtime.stages.kernel.kernel_stage import KernelSpec, find_unwritten
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Ports
from dlatool.tensors.scales import ScaleArgument


class _Assembly:
    """Holds all that follows from the models' ports. A pipeline's copies for each core share it."""

    def __init__(self, description: Description, target: ExecutionTarget) -> None:
        self._description = description
        self._target = target
        self._device_code = {entry: self._read_device_code(entry) for entry in description.kernels}
        self.model_ports: dict[ModelEntry, Ports] | None = None
        self.cubin = b""  # of the conversions

    def join(self, model_ports: dict[ModelEntry, Ports]) -> None:
        """Wire the stages for these ports, and specialise each kernel for its buffers."""
        self.wiring = join(self._description, model_ports, self._target.every_layer)
        kernels = {}
        for step in self.wiring.steps:
            if isinstance(step.entry, KernelEntry):
                kernels[step.entry] = self._kernel_spec(step.entry, step)
        self.kernels: dict[KernelEntry, KernelSpec] = kernels
        self.model_ports = model_ports

    def _read_device_code(self, entry: KernelEntry) -> Input:
        with self._description.at(entry.line):
            data = read_bytes(entry.path, MAX_FILE_BYTES)
            if detect.identify(data) == detect.LOADABLE:
                raise UsageError(
                    f"{entry.path} is a loadable", "Write `model:` in place of `kernel:`."
                )
            code = as_input(entry.path, data)
            if code.kind != "source" and (entry.source.define or entry.source.include):
                raise UsageError(
                    f"{entry.path} is not CUDA source", "Remove `define:` and `include:`."
                )
            return code

    def _kernel_spec(self, entry: KernelEntry, step: PipelineStep) -> KernelSpec:
        with self._description.at(entry.line):
            macros = macros_for([*step.reads, *step.writes])
            if entry.packed and not macros:
                raise UsageError("no argument is a model's tensor", "Remove `packed:`.")
            layout_defines = [f"{name}={value}" for name, value in macros.items()]
            define = (*layout_defines, *entry.source.define)
            return KernelSpec(
                self._device_code[entry],
                entry.kernel,
                [argument for argument, _ in step.arguments],
                entry.shape,
                LinkOptions(source=entry.source._replace(define=define)),
                ExecutionTarget(
                    backends.GPU, device=self._target.device, timeout=self._target.timeout
                ),
            )


class PipelineSpec(StageSpec):
    """Joins the specs of a pipeline's models and kernels into one.

    It is first joined by the ports in the models' files. If cuDLA then gives other ports, `open`
    raises `PortsChanged`, and the next `build` joins it again.
    """

    kind = "a pipeline"

    def __init__(
        self,
        description: Description,
        models: Mapping[ModelEntry, StageSpec],
        target: ExecutionTarget,
    ) -> None:
        super().__init__(description.path, description.data, target)
        self.description = description
        self.is_built = any(entry.is_built for entry in description.models)
        # Models alone meet on the host, so that they need no GPU and no compiler.
        self._converts_on_gpu = bool(description.kernels) or target.backend.is_on_gpu
        self._set_models(models)
        simulated = {model.simulated for model in models.values()}
        if "int8" in simulated:
            self.simulated = "int8"
        elif "fp16" in simulated:
            self.simulated = "fp16"
        owner = self._queue_owner
        if owner:
            self.timeout = owner.timeout
            self.emulated = owner.emulated
            self.is_provisional = owner.is_provisional
            self.idles_between_runs = owner.idles_between_runs
        self.assembly = _Assembly(description, target)
        self._model_ports: dict[ModelEntry, Ports] | None = None  # the latest that are known
        self.reads = self._files_read()
        self._join_from_files()

    def _join_from_files(self) -> None:
        """Join by the ports in the models' files. A failure waits if cuDLA may still do better."""
        try:
            self._model_ports = self._read_model_ports()
        except DlatoolError:
            # cuDLA may yet read what our own reader cannot.
            if not self.is_provisional:
                raise
        try:
            self._assemble()
        except DlatoolError:
            # `build` keeps a loadable if cuDLA describes it as expected, whatever our reader says.
            if not (self.is_provisional and self.is_built):
                raise
            self._model_ports = None

    def ports(self) -> Ports:
        if self._model_ports is None:
            self.assembly.join(self._read_model_ports())
        return self.assembly.wiring.ports

    def scales(
        self, ports: Ports, calib: str | None, given: Sequence[ScaleArgument]
    ) -> dict[str, float]:
        """Return the scales that the stages have. A pipeline takes none from outside."""
        wiring = self.assembly.wiring
        buffers = (*wiring.inputs, *wiring.outputs)
        return {buffer.name: buffer.scale for buffer in buffers if buffer.scale}

    def class_count(self, output: str) -> int | None:
        """Ask the last stage that writes the output, unless that is a kernel."""
        for step in reversed(self.assembly.wiring.steps):
            written = [buffer.name for buffer in step.writes]
            if output not in written:
                continue
            if not isinstance(step.entry, ModelEntry):
                return None
            assert self.assembly.model_ports is not None
            tensor = self.assembly.model_ports[step.entry].outputs[written.index(output)]
            return self.models[step.entry].class_count(tensor.name)
        return None

    def faults_in(self, outputs: Mapping[str, Array]) -> dict[str, str]:
        wiring = self.assembly.wiring
        written = [buffer.name for buffer in wiring.poisoned if buffer in wiring.outputs]
        return find_unwritten({name: outputs[name] for name in written})

    def faults(self) -> list[str]:
        return [fault for model in self.models.values() for fault in model.faults()]

    def on_every_core(self) -> list[StageSpec]:
        per_core = {entry: model.on_every_core() for entry, model in self.models.items()}
        core_count = max(map(len, per_core.values()), default=1)
        copies: list[StageSpec] = []
        for core in range(core_count):
            # A stage that is not on a DLA has one spec, which serves every core.
            models = {entry: specs[core % len(specs)] for entry, specs in per_core.items()}
            pipeline = copy.copy(self)
            pipeline._set_models(models)
            copies.append(pipeline)
        return copies

    def verify(self) -> None:
        for entry, spec in self.members.items():
            with self.description.at(entry.line):
                spec.verify()

    def build(self) -> None:
        self._assemble()
        if self._model_ports is None:
            return
        # Refuse a wrong argument even with no device. A compile may succeed only for the real GPU.
        with contextlib.suppress(LinkError):
            self.verify()
        for entry, spec in self.members.items():
            with self.description.at(entry.line):
                spec.build()
        if self._converts_on_gpu:
            arch = ask_driver(self.timeout, "starting", partial(arch_of, self.target.device))
            self.assembly.cubin = compile_conversions(self.assembly.wiring.conversions, arch)

    def open_queue(self, resources: Resources) -> Queue:
        owner = self._queue_owner
        if owner:
            return owner.open_queue(resources)
        return super().open_queue(resources)

    def open(self, queue: Any, resources: Resources) -> Stage:
        # Memory is freed only once the cores that it was registered with are gone.
        memory = resources.reserve()
        stages = self._open_all(self.models, queue, resources)
        device_ports = {entry: stages[entry].ports for entry in self.models}
        if device_ports != self.assembly.model_ports:
            self._model_ports = device_ports
            raise PortsChanged(f"{self.path}: cuDLA describes its models differently each time")
        stages |= self._open_all(self.assembly.kernels, queue, resources)
        cubin = self.assembly.cubin
        module = LoadedModule(queue.context, cubin, resources) if cubin else None

        def make_converter(conversion: Conversion) -> StageConverter:
            if self._converts_on_gpu and not conversion.is_on_host:
                return GpuConverter(conversion, self.target.allow_clipping, module, queue)
            return HostConverter(conversion, self.target.allow_clipping, queue)

        members = {
            entry: PipelineMember(spec, stages[entry]) for entry, spec in self.members.items()
        }
        return PipelineStage(self.assembly.wiring, members, make_converter, queue, memory)

    @property
    def members(self) -> dict[StageEntry, StageSpec]:
        """The spec of each stage, in order."""
        members: dict[StageEntry, StageSpec] = {}
        for entry in self.description.stages:
            if isinstance(entry, KernelEntry):
                members[entry] = self.assembly.kernels[entry]
            else:
                members[entry] = self.models[entry]
        return members

    @property
    def _queue_owner(self) -> StageSpec | None:
        """The model that opens the queue which all stages share, or None for a CUDA stream."""
        for model in self.models.values():
            if not model.is_on_host:
                return model
        # ONNX Runtime can use any queue, but a kernel cannot use ONNX Runtime's.
        if self.description.kernels:
            return None
        return next(iter(self.models.values()), None)

    def _open_all(
        self, specs: Mapping[Any, StageSpec], queue: Queue, resources: Resources
    ) -> dict[StageEntry, Stage]:
        stages = {}
        for entry, spec in specs.items():
            with self.description.at(entry.line):
                stages[entry] = spec.open(queue, resources)
        return stages

    def _set_models(self, models: Mapping[ModelEntry, StageSpec]) -> None:
        """Take the models' specs, and with them their cores and locks."""
        self.models = models
        self.dla_cores = sorted({core for model in models.values() for core in model.dla_cores})
        self.target = replace(self.target, core=min(self.dla_cores, default=0))
        self.lock_names = [name for model in models.values() for name in model.lock_names]
        if self._converts_on_gpu:
            self.lock_names.append(f"gpu{self.target.device}")

    def _read_model_ports(self) -> dict[ModelEntry, Ports]:
        ports = {}
        for entry, model in self.models.items():
            with self.description.at(entry.line):
                ports[entry] = model.ports()
        return ports

    def _assemble(self) -> None:
        """Join the stages, if the models' ports are known and have changed."""
        if self._model_ports is None or self._model_ports == self.assembly.model_ports:
            return
        self.assembly.join(self._model_ports)
        self.layers = {tap.name: tap.tensor.batch for tap in self.assembly.wiring.taps}
        for kernel in self.assembly.kernels.values():
            self.reads += kernel.reads

    def _files_read(self) -> list[str]:
        """List the stages' files: their code, weights, calibration caches and constants."""
        paths = [entry.path for entry in self.description.stages]
        for model in self.models.values():
            paths += model.reads
        paths += [entry.calib for entry in self.description.models if entry.calib]
        for kernel in self.description.kernels:
            paths += [argument.path for argument, _ in kernel.arguments if argument.path]
        return paths
