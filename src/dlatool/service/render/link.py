"""The view of `dlatool link --summary`."""

from collections.abc import Iterator

from dlatool.linker.result import LACKS_PTXAS
from dlatool.service.link.report import LinkedInput, LinkReport
from dlatool.service.render.device_code import kernels_table
from dlatool.service.render.tables import facts, to_text
from dlatool.units import format_bytes


def render(report: LinkReport) -> str:
    """Show what was linked, how, and the kernels in the result."""
    overview = [
        ("Wrote", f"{report.output} ({report.emit}, {format_bytes(report.size_bytes)})"),
        ("Arch", report.arch),
        ("Linked", ", ".join(_how_linked(report))),
        ("Inputs", ", ".join(map(_describe, report.inputs))),
    ]
    if report.lacks_ptxas:
        overview.append(("Note", LACKS_PTXAS))
    return to_text([facts(overview), kernels_table(report.kernels)])


def _how_linked(report: LinkReport) -> Iterator[str]:
    yield f"by nvJitLink {report.nvjitlink}"
    if report.lto:
        yield "with LTO"
    if report.whole_program:
        yield "as a whole program"
    if report.cached:
        yield "from the cache"


def _describe(linked: LinkedInput) -> str:
    if linked.compiler:
        return f"{linked.path} ({linked.kind}, by {linked.compiler})"
    return f"{linked.path} ({linked.kind})"
