"""Choosing a backend and opening a session on it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from dlatool import messages
from dlatool.errors import UnavailableError, about
from dlatool.native import libraries
from dlatool.native.board.tegra import sign_of_tegra
from dlatool.nvdla.graph import Graph
from dlatool.nvdla.lower import lower
from dlatool.process.resources import DEFAULT_TIMEOUT_SECONDS
from dlatool.runtime.model import DAMAGED_HINT, Model
from dlatool.runtime.session import Session


@dataclass(frozen=True, slots=True)
class Target:
    backend: str  # never "auto"
    core: int = 0
    device: int = 0
    timeout: float | None = None
    nvdla_config: str | None = None
    every_layer: bool = False
    allocator: str | None = None
    is_streaming: bool = True  # False for a benchmark, which runs the same samples over and over

    @property
    def emulated(self) -> bool:
        return self.backend != "dla"


def has_dla_software() -> bool:
    if sign := sign_of_tegra():
        messages.log(f"this is a Jetson: {sign}")
        return True
    try:
        libraries.load_cudla()
    except libraries.LibraryError as error:
        messages.log(error.message)
        # Whoever names a library means to use it.
        return libraries.cudla_is_chosen()
    return True


def resolve_backend(backend: str) -> str:
    """On a Jetson `auto` never falls back, or a broken board would pass its tests."""
    if backend != "auto":
        return backend
    return "dla" if has_dla_software() else "cpu"


def open_session(model: Model, target: Target) -> AbstractContextManager[Session]:
    if target.backend == "dla":
        from dlatool.runtime.stages.dla import open_dla

        return open_dla(
            model, target.core, target.device, target.timeout or DEFAULT_TIMEOUT_SECONDS
        )
    if target.core:
        raise UnavailableError(
            f"there is no DLA core {target.core}: the {target.backend} backend emulates one core",
            "Remove --core, or run it on a Jetson.",
        )
    graph = _graph(model, target)
    if target.backend == "gpu":
        from dlatool.runtime.stages.gpu.session import open_gpu

        timeout = target.timeout or DEFAULT_TIMEOUT_SECONDS
        return open_gpu(graph, target.device, target.allocator, timeout, target.is_streaming)
    from dlatool.runtime.stages.cpu.session import open_cpu

    return open_cpu(graph, target.timeout)


def _graph(model: Model, target: Target) -> Graph:
    loadable = model.require_loadable()
    with about(model.path, DAMAGED_HINT):
        graph = lower(loadable, target.nvdla_config, target.every_layer)
    for caveat in graph.caveats:
        messages.warn(f"{model.path} uses {caveat}; no hardware result confirms that emulation")
    return graph
