"""The view of `dlatool link --summary`."""

from dlatool.linker.result import LACKS_PTXAS
from dlatool.service.link.report import LinkedInput, LinkReport
from dlatool.service.render.device_code import kernels_table
from dlatool.service.render.tables import facts, to_text
from dlatool.units import format_bytes


def render(report: LinkReport) -> str:
    how = [
        f"nvJitLink {report.nvjitlink}",
        *["LTO"] * report.lto,
        *["as a whole program"] * report.whole_program,
        *["from the cache"] * report.cached,
    ]
    overview = facts(
        [
            ("Output", f"{report.output} ({report.emit}, {format_bytes(report.size_bytes)})"),
            ("Arch", report.arch),
            ("Linked", ", ".join(how)),
            ("Inputs", ", ".join(map(_described, report.inputs))),
            ("Note", LACKS_PTXAS if report.lacks_ptxas else None),
        ]
    )
    return to_text([overview, kernels_table(report.kernels)])


def _described(given: LinkedInput) -> str:
    return f"{given.path} ({given.kind}{f', by {given.compiler}' if given.compiler else ''})"
