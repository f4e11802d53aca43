"""A loadable on a DLA core."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dlatool.errors import FileError, UnavailableError, about
from dlatool.formats.descriptor import TensorDescriptor
from dlatool.formats.layer_statistics import parse_layer_statistics
from dlatool.messages import counted
from dlatool.native import libraries
from dlatool.native.cudla import STANDALONE
from dlatool.native.cudla.core import NO_OP, Core, HybridCore
from dlatool.native.cudla.library import Cudla
from dlatool.native.cudla.standalone import StandaloneCore
from dlatool.process.resources import Resources
from dlatool.process.workers import DEFAULT_TIMEOUT_SECONDS, Limit, ask_driver, driver_limit
from dlatool.runtime.loadable_file import LoadableFile
from dlatool.runtime.queues import CudaQueue, NvSciQueue, Queue
from dlatool.runtime.stages.base import ExecutionTarget, LayerTime, Stage, StageSpec
from dlatool.tensors.layouts import describe_bindings, describe_tensors, without_padding_channels
from dlatool.tensors.placement import Buffers
from dlatool.tensors.ports import Ports

# cuDLA's own timeout gets this long to report first, since it can then be cleaned up after.
_GRACE_SECONDS = 0.25
_SHORTEST_CUT_NAME = 77  # 80 bytes, less most of a character

DlaQueue = CudaQueue | NvSciQueue


class DlaSpec(StageSpec):
    # Our reader has met few of TensorRT's layouts, so cuDLA has the last word.
    is_provisional = True
    idles_between_runs = True

    def __init__(self, model: LoadableFile, target: ExecutionTarget) -> None:
        super().__init__(model.path, model.data, target)
        self.lock_names, self.dla_cores = [f"dla{target.core}"], [target.core]
        self._model = model

    def ports(self) -> Ports:
        loadable = self._model.require_loadable()
        with about(self.path):
            return without_padding_channels(describe_bindings(loadable), self._model.channels)

    def on_every_core(self) -> list[StageSpec]:
        count = ask_driver(self.timeout, "counting the cores", lambda: Cudla().core_count())
        _check_core(0, count)
        return [DlaSpec(self._model, replace(self.target, core=at)) for at in range(count)]

    def open_queue(self, resources: Resources) -> DlaQueue:
        return open_queue(self.target, resources)

    def open(self, queue: DlaQueue, resources: Resources) -> Stage:
        return DlaStage(self._model, self.target, queue, resources)


def open_queue(target: ExecutionTarget, resources: Resources) -> DlaQueue:
    # First, because on a PC that has no DLA this is the failure to report.
    libraries.load_cudla()
    if target.mode == STANDALONE:
        return NvSciQueue(resources)
    try:
        return CudaQueue(target.device, None, resources, pins=False)
    except UnavailableError as error:
        error.hint = f"{error.hint} Models alone need no CUDA with --mode standalone."
        raise


def open_core(number: int, queue: DlaQueue, resources: Resources) -> Core:
    cudla = Cudla()
    _check_core(number, cudla.core_count())
    if isinstance(queue, NvSciQueue):
        return StandaloneCore(cudla, number, queue.memory, resources)
    return HybridCore(cudla, number, queue.stream.handle, resources)


class DlaStage(Stage):
    device_name = "DLA"

    def __init__(
        self, model: LoadableFile, target: ExecutionTarget, queue: DlaQueue, resources: Resources
    ) -> None:
        timeout = target.timeout or DEFAULT_TIMEOUT_SECONDS
        self._queue: Queue = queue
        self.flags = NO_OP if target.noop else 0
        self._patience = self._patience_alone = timeout + _GRACE_SECONDS
        # A wait for a fence ends by itself, a slice or two late, and can say more than we could.
        margin = _GRACE_SECONDS if target.mode == STANDALONE else 0
        self._limit = driver_limit(
            self._patience + margin, f"DLA core {target.core} ran the task, given {timeout:g} s"
        )
        # Memory is freed only once the core that it was registered with is gone.
        self._memory = resources.reserve()
        self._core = open_core(target.core, queue, resources)
        self._core.set_timeout(timeout)
        with about(model.path):
            _load(self._core, model)
            described = Ports(
                describe_tensors(_with_full_names(self._core.inputs(), model), "input"),
                describe_tensors(_with_full_names(self._core.outputs(), model), "output"),
            )
        self.ports = without_padding_channels(described, model.channels)
        self._statistics: list[tuple[Any, int, Buffers]] = []

    def share(self, sharers: int) -> None:
        self._patience = sharers * self._patience_alone

    def bind(self, inputs: Sequence[Any], outputs: Sequence[Any], inferences: int) -> None:
        input_sizes, output_sizes = ([each.size_bytes for each in side] for side in self.ports)
        self._outputs = list(zip(outputs, output_sizes, strict=True))
        self._read = list(map(self._core.register, inputs, input_sizes))
        self._written = list(map(self._core.register, outputs, output_sizes))
        self._task = self._core.make_task(self._read, self._written)

    def limit(self, inferences: int) -> Limit:
        return self._limit

    def reset(self) -> None:
        for buffer, size in self._outputs:
            self._queue.zero(buffer, size)

    def enqueue(self, inferences: int) -> None:
        self._core.submit(self._task, self.flags)
        self._core.await_task(self._patience)

    def check(self) -> None:
        self._core.check_last_error()

    def time_layers(self, inferences: int, dla_megahertz: int) -> list[LayerTime]:
        self._statistics = self._statistics or self._statistics_buffers()
        for buffer, _, raw in self._statistics:
            self._queue.zero(buffer, raw.size)
        # A task keeps statistics if it lists buffers for them after its outputs.
        written = self._written + [registered for _, registered, _ in self._statistics]
        task = self._core.make_task(self._read, written)
        self._core.submit(task, 0)
        self._core.await_task(self._patience)
        for buffer, _, raw in self._statistics:
            self._queue.download(raw, buffer)
        self._queue.wait()
        self.check()
        tables = [
            self._core.statistics_as_csv(raw.tobytes(), index, dla_megahertz)
            for index, (_, _, raw) in enumerate(self._statistics)
        ]
        return [LayerTime(*layer) for table in tables for layer in parse_layer_statistics(table)]

    def _statistics_buffers(self) -> list[tuple[Any, int, Buffers]]:
        """Each with its registered pointer and its copy on the host."""
        buffers = []
        for size in self._core.statistics_sizes():
            buffer = self._queue.allocate(size, self._memory)
            registered = self._core.register(buffer, size, for_statistics=True)
            buffers.append((buffer, registered, np.zeros(size, np.uint8)))
        if not buffers:
            raise UnavailableError(
                "this loadable has no layer statistics",
                "They need Orin, and a loadable built on JetPack 6 or later. Remove --layers.",
            )
        return buffers


def _load(core: Core, model: LoadableFile) -> None:
    try:
        core.load(model.data)
    except FileError as error:
        if model.is_open_format:
            error.hint = (
                "It is for the open NVDLA, and not for a Jetson's DLA. Use --backend cpu or gpu."
            )
        raise


def _check_core(core: int, count: int) -> None:
    if core >= count:
        raise UnavailableError(
            f"there is no DLA core {core}: cuDLA finds {counted(count, 'core')}",
            "Use a lower --core."
            if count
            else "`dlatool info` tells why. Orin Nano and Thor have none.",
        )


def _with_full_names(
    descriptors: list[TensorDescriptor], model: LoadableFile
) -> list[TensorDescriptor]:
    """cuDLA cuts names at 80 bytes. The file has them whole, as calibration caches do."""
    bindings = (*model.loadable.inputs, *model.loadable.outputs) if model.loadable else ()
    restored = []
    for descriptor in descriptors:
        cut = descriptor.name.encode()
        whole = {each.tensor.name for each in bindings if each.tensor.name.encode().startswith(cut)}
        is_cut = len(cut) >= _SHORTEST_CUT_NAME and len(whole) == 1
        restored.append(replace(descriptor, name=whole.pop()) if is_cut else descriptor)
    return restored
