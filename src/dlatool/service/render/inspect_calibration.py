"""The view of `dlatool inspect-module` for a calibration cache."""

from dlatool.messages import counted
from dlatool.service.inspect_module.calibration import CalibrationReport
from dlatool.service.render.tables import facts, number, table, to_text


def render(report: CalibrationReport, details: bool = False) -> str:
    overview = facts(
        [
            ("File", report.path),
            ("Kind", f"calibration cache of {counted(len(report.scales), 'scale')}"),
            ("Header", report.header),
        ]
    )
    rows = ([each.name, number(each.scale, 6), number(each.range)] for each in report.scales)
    return to_text([overview, table(["Tensor", ">Scale", ">Range"], rows)])
