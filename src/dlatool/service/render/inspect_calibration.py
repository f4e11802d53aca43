"""The view of `dlatool inspect-module` for a calibration cache."""

from collections.abc import Sequence

from dlatool.messages import counted
from dlatool.service.inspect_module.calibration import CalibrationReport, Scale
from dlatool.service.render.screen import Excerpt, to_screen
from dlatool.service.render.tables import Part, facts, number, table


def render(report: CalibrationReport, details: bool = False) -> str:
    """Show what the cache is, and its scales."""
    overview = facts(
        [
            ("Kind", f"calibration cache of {counted(len(report.scales), 'scale')}"),
            ("File", report.path),
            ("Header", report.header),
        ]
    )
    return to_screen([overview, Excerpt("scale", report.scales, _scale_table)], details)


def _scale_table(tensors: Sequence[Scale]) -> Part:
    rows = [[tensor.name, number(tensor.scale, 6), number(tensor.range)] for tensor in tensors]
    return table(["Tensor", ">Scale", ">Range"], rows)
