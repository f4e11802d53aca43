"""A pipeline's stages, in the views of `run` and `bench`."""

from rich.console import RenderableType

from dlatool.service.render.tables import Cell, table
from dlatool.service.stages import StageFacts
from dlatool.units import format_milliseconds


def stage_table(stages: list[StageFacts] | None, cores: list[int]) -> RenderableType | None:
    """The stages are those of the first copy, where each of `cores` ran one."""
    has_every_core = not set(cores) <= {each.core for each in stages or ()}
    return table(
        ["Stage", "Where", ">Median", ">p99", ">Converting its inputs"],
        ([each.name, _place(each, has_every_core), *_times(each)] for each in stages or ()),
    )


def _place(stage: StageFacts, has_every_core: bool) -> str:
    if stage.kernel:
        return stage.kernel.device
    if stage.backend == "onnx":
        return "ONNX Runtime" + (f", simulating {stage.simulated}" if stage.simulated else "")
    if stage.emulated:
        return f"the {stage.backend} emulator"
    return "each DLA core" if has_every_core else f"DLA core {stage.core}"


def _times(stage: StageFacts) -> list[Cell]:
    if stage.latency_ms is None:
        return [None] * 3
    times = (stage.latency_ms.median, stage.latency_ms.p99, stage.conversion_ms)
    return [None if each is None else format_milliseconds(each) for each in times]
