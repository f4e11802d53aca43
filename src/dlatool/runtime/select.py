"""Choosing where a loadable runs."""

from dlatool import messages
from dlatool.native import libraries
from dlatool.native.board.tegra import sign_of_tegra
from dlatool.runtime.loadable_file import LoadableFile
from dlatool.runtime.stages.base import ExecutionTarget, StageSpec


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


def loadable_spec(model: LoadableFile, target: ExecutionTarget) -> StageSpec:
    if target.backend == "dla":
        from dlatool.runtime.stages.dla import DlaSpec

        return DlaSpec(model, target)
    if target.backend == "gpu":
        from dlatool.runtime.stages.gpu.gpu_stage import GpuSpec

        return GpuSpec(model, target)
    from dlatool.runtime.stages.cpu.cpu_stage import CpuSpec

    return CpuSpec(model, target)
