"""The view of `dlatool calibrate`."""

from dlatool.messages import counted
from dlatool.service.calibrate.calibrate import CalibrateReport
from dlatool.service.render.tables import captioned, facts, to_text


def render(report: CalibrateReport) -> str:
    method = f"percentile {report.percentile:g}" if report.percentile else report.method
    lines = [
        ("Wrote", f"{report.output}: {counted(len(report.scales), 'scale')}, as {report.header}"),
        ("From", f"{counted(report.samples, 'sample')}, by {method}"),
    ]
    return to_text([facts(lines), captioned("See what int8 costs:", report.check_command)])
