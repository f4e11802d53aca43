"""A pipeline as one stage, which owns the buffers between its members."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlatool.errors import DeviceError, DlatoolError, ValuesError, about
from dlatool.process.resources import Resources
from dlatool.process.workers import Limit
from dlatool.runtime.pipeline.converting import HostConverter, StageConverter
from dlatool.runtime.pipeline.description import Entry
from dlatool.runtime.pipeline.wiring import Buffer, Conversion, Step, Wiring
from dlatool.runtime.queues import NvSciQueue, Queue
from dlatool.runtime.stages.base import LayerTime, Part, Stage, StageSpec
from dlatool.runtime.stages.kernel.kernel_stage import unwritten
from dlatool.tensors.placement import Array


class PipelineMember(NamedTuple):
    spec: StageSpec
    stage: Stage


class PipelineStage(Stage):
    def __init__(
        self,
        wiring: Wiring,
        members: Mapping[Entry, PipelineMember],
        converter: Callable[[Conversion], StageConverter],
        queue: Queue,
        memory: Resources,
    ) -> None:
        self._wiring, self._queue, self._memory = wiring, queue, memory
        self._stages = {step: members[step.entry].stage for step in wiring.steps}
        self._on_host = {step for step in wiring.steps if members[step.entry].spec.is_on_host}
        self._converters = {each: converter(each) for each in wiring.conversions}
        self._by_host = {
            key for key, each in self._converters.items() if isinstance(each, HostConverter)
        }
        stages = self._stages.values()
        self.ports = wiring.ports
        self.device_name = " and ".join(dict.fromkeys(each.device_name for each in stages))
        self.capacity = min(each.capacity for each in stages)
        self.guard_bytes = max(each.guard_bytes for each in stages)
        self.parts = [
            Part(
                step.entry.name,
                members[step.entry].spec,
                stage.launch,
                partial(self._enqueue_step, step),
                partial(self._convert, step.conversions) if step.conversions else None,
                self._by_host.isdisjoint(step.conversions),
            )
            for step, stage in self._stages.items()
        ]
        self._runs_to_report = 0
        self._to_inspect = [each for each in wiring.poisoned if each not in wiring.outputs]
        self._inspected: dict[str, Array] = {}

    def share(self, sharers: int) -> None:
        for stage in self._stages.values():
            stage.share(sharers)

    def bind(self, inputs: Sequence[Any], outputs: Sequence[Any], inferences: int) -> None:
        wiring, queue = self._wiring, self._queue
        self._memory.release()
        self._places = dict(
            zip((*wiring.inputs, *wiring.outputs), (*inputs, *outputs), strict=True)
        )
        for buffer in wiring.buffers:
            size = inferences * buffer.tensor.size_bytes
            if buffer not in self._places:
                self._places[buffer] = queue.allocate(size + self.guard_bytes, self._memory)
            if buffer.constant is not None:
                queue.uploader(self._places[buffer], buffer.constant)()
            elif buffer.is_packed:
                queue.zero(self._places[buffer], size)
        for conversion, converter in self._converters.items():
            source, target = self._places[conversion.source], self._places[conversion.target]
            converter.bind(source, target, inferences, self._memory)
        for step, stage in self._stages.items():
            # A kernel's own arguments say which it reads: a packed output is among them.
            arrays = [(argument, buffer) for argument, buffer in step.arguments if buffer]
            reads = [buffer for argument, buffer in arrays if argument.is_read] or step.reads
            stage.bind(
                [self._places[each] for each in reads],
                [self._places[each] for each in step.writes],
                inferences,
            )

    def limit(self, inferences: int) -> Limit:
        limits = [stage.limit(inferences) for stage in self._stages.values()]
        if any(each.seconds is None for each in limits):
            return Limit(None, limits[0].error)
        seconds = sum(each.seconds or 0 for each in limits)
        too_slow = DeviceError(
            f"timed out: the pipeline did not end within {seconds:g} s",
            "Raise --timeout, which each stage is given, or look for a loop that never ends.",
        )
        return Limit(seconds, too_slow)

    def reset(self) -> None:
        for step, stage in self._stages.items():
            stage.reset()
            for buffer in step.writes if stage.launch else ():
                if buffer.is_packed:
                    self._queue.zero(self._places[buffer], buffer.tensor.size_bytes)

    def enqueue(self, inferences: int) -> None:
        for step in self._stages:
            self._convert(step.conversions, inferences)
            self._enqueue_step(step, inferences)

    def collect(self, inferences: int) -> dict[str, Array]:
        self._runs_to_report = inferences
        # Once is enough to show a kernel whose grid is too small.
        while self._to_inspect:
            buffer = self._to_inspect.pop()
            self._inspected[f"'{buffer.name}'"] = self._download(buffer, inferences)
        self._convert(self._wiring.tap_conversions, inferences)
        return {buffer.name: self._download(buffer, inferences) for buffer in self._wiring.taps}

    def audit(self) -> None:
        for stage in self._stages.values():
            stage.audit()

    def check(self) -> None:
        self._check_members()
        if inferences := self._runs_to_report:
            inspected, self._inspected, self._runs_to_report = self._inspected, {}, 0
            # Each must have its say, or the next run would be blamed for what it has counted.
            with Resources() as reports:
                for converter in reversed(self._converters.values()):
                    reports.defer(converter.report, inferences)
                if problems := list(unwritten(inspected).values()):
                    raise ValuesError(
                        problems[0],
                        "Check the kernel's `grid:`. If it is meant to write only a part, make the "
                        "tensor `inout=`, which starts as zeros.",
                    )

    def economise(self, inferences: int, shortage: DlatoolError) -> None:
        self._memory.release()
        models = [
            stage
            for step, stage in self._stages.items()
            if not stage.launch and step not in self._on_host
        ]
        for stage in models or self._stages.values():
            stage.economise(inferences, shortage)

    def time_layers(self, inferences: int, dla_megahertz: int) -> list[LayerTime]:
        return [
            layer._replace(name=f"{step.entry.name}: {layer.name}")
            for step, stage in self._stages.items()
            for layer in stage.time_layers(inferences, dla_megahertz)
        ]

    def _convert(self, conversions: Sequence[Conversion], inferences: int) -> None:
        for conversion in conversions:
            if conversion in self._by_host:
                self._catch_up()
            self._converters[conversion].enqueue(inferences)

    def _enqueue_step(self, step: Step, inferences: int) -> None:
        if step in self._on_host:
            self._catch_up()
        self._convert(step.copies, inferences)
        for buffer in step.zeroed:
            self._queue.zero(self._places[buffer], buffer.tensor.size_bytes)
        try:
            self._stages[step].enqueue(inferences)
            # There the work is done already, and no task should follow one that faulted.
            if isinstance(self._queue, NvSciQueue):
                self._stages[step].check()
        except DlatoolError:
            with about(step.entry.name):
                raise

    def _catch_up(self) -> None:
        """Before the host reads: what a fault left behind must not pass for a tensor's values."""
        self._queue.wait()
        self._check_members()

    def _check_members(self) -> None:
        for step, stage in self._stages.items():
            try:
                stage.check()
            except DlatoolError:
                with about(step.entry.name):
                    raise

    def _download(self, buffer: Buffer, inferences: int) -> Array:
        tensor = buffer.tensor
        array = np.empty((inferences * tensor.batch, *tensor.shape[1:]), tensor.dtype)
        self._queue.download(array.reshape(-1).view(np.uint8), self._places[buffer])
        return array
