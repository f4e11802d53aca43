"""The view of `dlatool calibrate`."""

import shlex

from dlatool.messages import counted
from dlatool.service.calibrate.calibrate import CalibrateReport
from dlatool.service.render.tables import facts, to_text


def render(report: CalibrateReport) -> str:
    method = f"percentile {report.percentile:g}" if report.percentile else report.method
    model, cache = shlex.quote(report.model), shlex.quote(report.output)
    lines = [
        ("Wrote", f"{report.output}: {counted(len(report.scales), 'scale')}, as {report.header}"),
        ("From", f"{counted(report.samples, 'sample')}, by {method}"),
        ("Next", "With the same input flags, see what int8 costs:"),
        ("", f"dlatool run {model} --calib {cache} --expect {model} --layers"),
    ]
    return to_text([facts(lines)])
