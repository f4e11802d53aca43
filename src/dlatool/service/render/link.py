"""The view of `dlatool link --summary`."""

from dlatool.service.link.report import LinkReport
from dlatool.service.render.device_code import kernels_table
from dlatool.service.render.tables import facts, to_text
from dlatool.units import format_bytes


def render(report: LinkReport) -> str:
    how = [
        f"nvJitLink {report.nvjitlink}",
        *["LTO"] * report.lto,
        *["from the cache"] * report.cached,
    ]
    overview = facts(
        [
            ("Output", f"{report.output} ({report.emit}, {format_bytes(report.size_bytes)})"),
            ("Arch", report.arch),
            ("Linked", ", ".join(how)),
            ("Inputs", ", ".join(f"{each.path} ({each.kind})" for each in report.inputs)),
        ]
    )
    return to_text([overview, kernels_table(report.kernels)])
