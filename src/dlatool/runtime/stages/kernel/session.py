"""One kernel on the GPU, with device memory for its arrays."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dlatool import messages
from dlatool.errors import DeviceError, UsageError
from dlatool.native.cuda.context import Event, Replay, open_device
from dlatool.native.cuda.kernels import Extent, Function, Launch, LoadedModule, pointer_bytes
from dlatool.process import watchdog
from dlatool.process.resources import Resources, setup_limit
from dlatool.runtime.stages.kernel.arguments import Argument
from dlatool.tensors.placement import Array
from dlatool.units import format_shape

_USUAL_BLOCK = 256
_MAX_BLOCK, _MAX_GRID = (2, 3, 4), (5, 6, 7)
_MAX_SHARED_BYTES = 97
# Allocations are rounded up, so the GPU itself would not notice a small overrun.
_GUARD_BYTES = 4096
_GUARD_BYTE = 0xA7


@dataclass(frozen=True, slots=True)
class KernelJob:
    cubin: bytes
    name: str
    arguments: Sequence[Argument]
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    device: int
    allocator: str | None
    timeout: float


def poison_byte(dtype: str) -> int:
    """What an output is filled with: NaN for floats, and an unlikely pattern for integers."""
    return 0xFF if dtype.startswith("float") else 0xCD


class KernelSession:
    def __init__(self, job: KernelJob, resources: Resources) -> None:
        self._job = job
        self._resources = resources
        self._too_slow = DeviceError(
            f"timed out: the kernel did not end within {job.timeout:g} s",
            "Raise --timeout, or look for a loop that never ends.",
        )
        self.context, self._stream = open_device(job.device, job.allocator, resources)
        self.function = LoadedModule(self.context, job.cubin, resources).function(job.name)
        self.grid, self.block = _launch_shape(job, self.function)
        _check_launch(self.function, self.grid, self.block, job.shared_bytes)
        self._arrays = [
            (each, self.context.allocate(each.size_bytes + _GUARD_BYTES, resources))
            for each in job.arguments
            if each.role != "scalar"
        ]
        pointers = {argument.name: pointer_bytes(pointer) for argument, pointer in self._arrays}
        values = [
            pointers.get(each.name) or np.asarray(each.data).tobytes() for each in job.arguments
        ]
        self._launch = Launch(self.function, self.grid, self.block, values, job.shared_bytes)
        self._start, self._end = Event(self.context, resources), Event(self.context, resources)
        resources.defer(self._stream.synchronise)

    def write(self) -> None:
        with self._waiting(setup_limit(self._job.timeout)):
            for argument, pointer in self._arrays:
                if argument.data is None:
                    self._stream.fill(pointer, poison_byte(argument.dtype), argument.size_bytes)
                else:
                    self._stream.upload(pointer, argument.data)
                self._stream.fill(pointer + argument.size_bytes, _GUARD_BYTE, _GUARD_BYTES)

    def execute(self) -> None:
        with self._waiting(self._job.timeout):
            self._launch.queue(self._stream)

    def read(self) -> dict[str, Array]:
        outputs = {
            each.name: np.empty(each.shape, each.dtype)
            for each, _ in self._arrays
            if each.is_written
        }
        with self._waiting(setup_limit(self._job.timeout)):
            for argument, pointer in self._arrays:
                if argument.is_written:
                    self._stream.download(outputs[argument.name], pointer)
        return outputs

    def check_guards(self) -> None:
        guards = np.zeros((len(self._arrays), _GUARD_BYTES), np.uint8)
        with self._waiting(setup_limit(self._job.timeout)):
            for guard, (argument, pointer) in zip(guards, self._arrays, strict=True):
                self._stream.download(guard, pointer + argument.size_bytes)
        for guard, (argument, _) in zip(guards, self._arrays, strict=True):
            if (guard != _GUARD_BYTE).any():
                raise DeviceError(
                    f"the kernel wrote past the end of {argument.name} ({argument.spec})",
                    "Check its size against the grid, and the kernel's test of its index.",
                )

    def capture(self, launches: int, with_transfers: bool) -> Replay:
        """Launches between two events, as a graph, so that none of the time is Python's."""
        with self._resources.acquiring("preparing the launches"):
            staged = [(*array, self._staged(array[0])) for array in self._arrays if with_transfers]
            with self._stream.capturing(self._resources) as replay:
                self._stream.record(self._start)
                for argument, pointer, host in staged:
                    if argument.is_read:
                        self._stream.upload(pointer, host[0])
                for _ in range(launches):
                    self._launch.queue(self._stream)
                for argument, pointer, host in staged:
                    if argument.is_written:
                        self._stream.download(host[1], pointer)
                self._stream.record(self._end)
            self._resources.defer(self._stream.synchronise)
        return replay

    def time(self, replay: Replay) -> float:
        """Seconds on the GPU's own clock."""
        with self._waiting(self._job.timeout):
            self._stream.replay(replay)
        return self._end.seconds_since(self._start)

    def _staged(self, argument: Argument) -> Array:
        """Pinned memory: a row to upload from, and a row to download to."""
        host = self.context.pinned_bytes(2 * argument.size_bytes, self._resources).reshape(2, -1)
        if argument.data is not None:
            host[0] = argument.data.reshape(-1).view(np.uint8)
        return host

    @contextlib.contextmanager
    def _waiting(self, limit: float) -> Iterator[None]:
        self.context.make_current()
        with watchdog.Deadline(limit, self._too_slow):
            yield
            self._stream.synchronise()


@contextlib.contextmanager
def open_kernel(job: KernelJob) -> Iterator[KernelSession]:
    with Resources(setup_limit(job.timeout)) as resources:
        with resources.acquiring("loading the kernel"):
            session = KernelSession(job, resources)
        yield session


def _launch_shape(job: KernelJob, function: Function) -> tuple[Extent, Extent]:
    elements = max(
        (math.prod(each.shape) for each in job.arguments if each.role != "scalar"), default=1
    )
    block = job.block or (
        min(_USUAL_BLOCK, function.max_threads, -(-elements // math.prod(job.grid))),
    )
    if not job.grid and math.prod(block) != block[0]:
        raise UsageError("a block of several dimensions needs --grid", "Add --grid X,Y.")
    grid = job.grid or (-(-elements // block[0]),)
    if not job.grid or not job.block:
        messages.note(
            f"launching --grid {','.join(map(str, grid))} --block {','.join(map(str, block))}"
            + (
                ""
                if job.grid
                else f": a thread for each of the largest array's {elements:,} elements"
            )
        )
    return _extent(grid), _extent(block)


def _extent(lengths: tuple[int, ...]) -> Extent:
    x, y, z = (*lengths, 1, 1)[:3]
    return x, y, z


def _check_launch(function: Function, grid: Extent, block: Extent, shared_bytes: int) -> None:
    """The driver would say only "invalid value"."""
    context = function.context
    for flag, extent, codes in (("--grid", grid, _MAX_GRID), ("--block", block, _MAX_BLOCK)):
        most = [context.attribute(code) for code in codes]
        if any(length > limit for length, limit in zip(extent, most, strict=True)):
            raise UsageError(
                f"{flag} {format_shape(extent)} is too large: the limit is {format_shape(most)}",
                f"Use a smaller {flag}.",
            )
    if math.prod(block) > function.max_threads:
        raise UsageError(
            f"a block of {math.prod(block):,} threads is too large: with its {function.registers} "
            f"registers and its launch bounds, this kernel can have {function.max_threads:,}",
            "Use a smaller --block.",
        )
    room = context.attribute(_MAX_SHARED_BYTES) - function.static_shared_bytes
    if shared_bytes > room:
        raise UsageError(
            f"--shared-bytes {shared_bytes:,} is too large: this GPU leaves the kernel {room:,}",
            "Ask for less.",
        )
