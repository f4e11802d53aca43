"""A pipeline before it meets its devices."""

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
from dlatool.runtime.pipeline.description import Description, Entry, KernelEntry, ModelEntry
from dlatool.runtime.pipeline.gpu_converting import GpuConverter, compile_conversions
from dlatool.runtime.pipeline.joining import join
from dlatool.runtime.pipeline.macros import macros_for
from dlatool.runtime.pipeline.pipeline_stage import PipelineMember, PipelineStage
from dlatool.runtime.pipeline.wiring import Conversion, Step
from dlatool.runtime.queues import Queue
from dlatool.runtime.stages.base import ExecutionTarget, PortsChanged, Stage, StageSpec
from dlatool.runtime.stages.kernel.kernel_stage import KernelSpec, unwritten
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Ports
from dlatool.tensors.scales import GivenScale


class _Assembly:
    """All that follows from the models' ports. The copies for each core share it."""

    def __init__(self, description: Description, target: ExecutionTarget) -> None:
        self._description, self._target = description, target
        self._codes = {entry: self._read(entry) for entry in description.kernels}
        self.model_ports: dict[ModelEntry, Ports] | None = None
        self.cubin = b""  # of the conversions

    def join(self, model_ports: dict[ModelEntry, Ports]) -> None:
        self.wiring = join(self._description, model_ports, self._target.every_layer)
        self.kernels = {
            step.entry: self._kernel(step.entry, step)
            for step in self.wiring.steps
            if isinstance(step.entry, KernelEntry)
        }
        self.model_ports = model_ports

    def _read(self, entry: KernelEntry) -> Input:
        with self._description.at(entry.line):
            data = read_bytes(entry.path, MAX_FILE_BYTES)
            if detect.identify(data) == detect.LOADABLE:
                raise UsageError(f"{entry.path} is a loadable", "Write `model:` for it.")
            code = as_input(entry.path, data)
            if code.kind != "source" and (entry.source.define or entry.source.include):
                raise UsageError(
                    f"{entry.path} is not CUDA source", "Remove `define:` and `include:`."
                )
            return code

    def _kernel(self, entry: KernelEntry, step: Step) -> KernelSpec:
        with self._description.at(entry.line):
            macros = macros_for([*step.reads, *step.writes])
            if entry.packed and not macros:
                raise UsageError("no argument is a model's tensor", "Remove `packed:`.")
            define = (*(f"{name}={value}" for name, value in macros.items()), *entry.source.define)
            return KernelSpec(
                self._codes[entry],
                entry.kernel,
                [argument for argument, _ in step.arguments],
                entry.shape,
                LinkOptions(source=entry.source._replace(define=define)),
                ExecutionTarget(
                    backends.GPU, device=self._target.device, timeout=self._target.timeout
                ),
            )


class PipelineSpec(StageSpec):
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
        self._take(models)
        simulated = {model.simulated for model in models.values()}
        self.simulated = next((name for name in ("int8", "fp16") if name in simulated), None)
        if first := self._leader:
            self.timeout, self.emulated = first.timeout, first.emulated
            self.is_provisional = first.is_provisional
            self.idles_between_runs = first.idles_between_runs
        self.assembly = _Assembly(description, target)
        self._found: dict[ModelEntry, Ports] | None = None  # as the device gave them
        self._list_files()
        try:
            self._found = self._ports_in_files()
        except DlatoolError:
            # cuDLA may yet read what our own reader cannot.
            if not self.is_provisional:
                raise
        try:
            self._assemble()
        except DlatoolError:
            # A build keeps a loadable that cuDLA describes as expected, and our reader otherwise.
            if not (self.is_provisional and self.is_built):
                raise
            self._found = None

    def ports(self) -> Ports:
        if self._found is None:
            self.assembly.join(self._ports_in_files())
        return self.assembly.wiring.ports

    def scales(
        self, ports: Ports, calib: str | None, given: Sequence[GivenScale]
    ) -> dict[str, float]:
        """They are its stages' own."""
        wiring = self.assembly.wiring
        return {each.name: each.scale for each in (*wiring.inputs, *wiring.outputs) if each.scale}

    def class_count(self, output: str) -> int | None:
        """The last stage to write it knows, unless that is a kernel."""
        for step in reversed(self.assembly.wiring.steps):
            written = [buffer.name for buffer in step.writes]
            if output not in written:
                continue
            if not isinstance(step.entry, ModelEntry):
                return None
            assert self.assembly.model_ports is not None
            own = self.assembly.model_ports[step.entry].outputs[written.index(output)]
            return self.models[step.entry].class_count(own.name)
        return None

    def faults_in(self, outputs: Mapping[str, Array]) -> dict[str, str]:
        wiring = self.assembly.wiring
        written = [each.name for each in wiring.poisoned if each in wiring.outputs]
        return unwritten({name: outputs[name] for name in written})

    def faults(self) -> list[str]:
        return [fault for model in self.models.values() for fault in model.faults()]

    def on_every_core(self) -> list[StageSpec]:
        cores = {entry: model.on_every_core() for entry, model in self.models.items()}
        copies: list[StageSpec] = []
        for at in range(max(map(len, cores.values()), default=1)):
            other = copy.copy(self)
            # A stage that is not on a DLA is the same for every core.
            other._take({entry: each[at % len(each)] for entry, each in cores.items()})
            copies.append(other)
        return copies

    def verify(self) -> None:
        for entry, spec in self.members.items():
            with self.description.at(entry.line):
                spec.verify()

    def build(self) -> None:
        self._assemble()
        if self._found is None:
            return
        # A wrong argument is refused with no device. Source may compile for this GPU alone, though.
        with contextlib.suppress(LinkError):
            self.verify()
        for entry, spec in self.members.items():
            with self.description.at(entry.line):
                spec.build()
        if self._converts_on_gpu:
            arch = ask_driver(self.timeout, "starting", partial(arch_of, self.target.device))
            self.assembly.cubin = compile_conversions(self.assembly.wiring.conversions, arch)

    def open_queue(self, resources: Resources) -> Queue:
        leader = self._leader
        return leader.open_queue(resources) if leader else super().open_queue(resources)

    def open(self, queue: Any, resources: Resources) -> Stage:
        # Memory is freed only once the cores that it was registered with are gone.
        memory = resources.reserve()
        stages = self._open_all(self.models, queue, resources)
        found = {entry: stages[entry].ports for entry in self.models}
        if found != self.assembly.model_ports:
            self._found = found
            raise PortsChanged(f"{self.path}: cuDLA describes its models otherwise each time")
        stages |= self._open_all(self.assembly.kernels, queue, resources)
        cubin, specs = self.assembly.cubin, self.members
        module = LoadedModule(queue.context, cubin, resources) if cubin else None

        def converter(conversion: Conversion) -> StageConverter:
            if self._converts_on_gpu and not conversion.is_on_host:
                return GpuConverter(conversion, self.target.allow_clipping, module, queue)
            return HostConverter(conversion, self.target.allow_clipping, queue)

        members = {entry: PipelineMember(specs[entry], stages[entry]) for entry in specs}
        return PipelineStage(self.assembly.wiring, members, converter, queue, memory)

    @property
    def members(self) -> dict[Entry, StageSpec]:
        kernels = self.assembly.kernels
        return {
            each: kernels[each] if isinstance(each, KernelEntry) else self.models[each]
            for each in self.description.stages
        }

    @property
    def _leader(self) -> StageSpec | None:
        """The model whose queue all share. ONNX Runtime can use any, so it leads only by itself."""
        models = sorted(self.models.values(), key=lambda each: each.is_on_host)
        able = [each for each in models if not (each.is_on_host and self.description.kernels)]
        return able[0] if able else None

    def _open_all(
        self, specs: Mapping[Any, StageSpec], queue: Queue, resources: Resources
    ) -> dict[Entry, Stage]:
        stages = {}
        for entry, spec in specs.items():
            with self.description.at(entry.line):
                stages[entry] = spec.open(queue, resources)
        return stages

    def _take(self, models: Mapping[ModelEntry, StageSpec]) -> None:
        self.models = models
        self.dla_cores = sorted({core for each in models.values() for core in each.dla_cores})
        self.target = replace(self.target, core=next(iter(self.dla_cores), 0))
        self.lock_names = [name for each in models.values() for name in each.lock_names]
        self.lock_names += [f"gpu{self.target.device}"] if self._converts_on_gpu else []

    def _ports_in_files(self) -> dict[ModelEntry, Ports]:
        ports = {}
        for entry, model in self.models.items():
            with self.description.at(entry.line):
                ports[entry] = model.ports()
        return ports

    def _assemble(self) -> None:
        if self._found is not None and self._found != self.assembly.model_ports:
            self.assembly.join(self._found)
            self.layers = {each.name: each.tensor.batch for each in self.assembly.wiring.taps}
            self.reads += [path for each in self.assembly.kernels.values() for path in each.reads]

    def _list_files(self) -> None:
        description = self.description
        constants = (each.path for entry in description.kernels for each, _ in entry.arguments)
        caches = (entry.calib for entry in description.models)
        weights = (path for each in self.models.values() for path in each.reads)
        modules = (entry.path for entry in description.stages)
        self.reads = [path for path in (*modules, *weights, *caches, *constants) if path]
