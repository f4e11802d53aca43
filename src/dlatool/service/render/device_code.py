"""The view of `dlatool inspect-module` for device code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from dlatool.native.toolchain.demangle import demangle
from dlatool.service.kernels import KernelFacts
from dlatool.service.render.tables import facts, number, table, text, to_text
from dlatool.units import format_bytes

if TYPE_CHECKING:
    from dlatool.service.inspect_module.device_code import DeviceCodeReport, Violation


def render(report: "DeviceCodeReport", details: bool = False) -> str:
    state = "relocatable" if report.relocatable else "fully linked"
    overview = facts(
        [
            ("File", f"{report.path} ({format_bytes(report.size_bytes)})"),
            (
                "Kind",
                f"{report.kind}, {state}" if report.arch else f"{report.kind}, with no device code",
            ),
            ("SHA-256", report.sha256),
            ("Arch", report.arch),
            ("Constants", format_bytes(report.constant_bytes) if report.constant_bytes else None),
            ("Undefined", ", ".join(map(demangle, report.undefined_symbols)) or None),
        ]
    )
    members = table(
        ["Member", "Kind", "Arch", ">Bytes", ">Kernels"],
        (
            [each.name, each.kind, each.arch, number(each.size_bytes), str(len(each.kernels))]
            for each in report.members or ()
        ),
    )
    return to_text([overview, members, kernels_table(report.kernels), _verdict(report.violations)])


def kernels_table(kernels: Sequence[KernelFacts]) -> RenderableType | None:
    several_archs = len({kernel.arch for kernel in kernels}) > 1
    rows = []
    for kernel in kernels:
        figures = kernel.registers, kernel.shared_bytes, kernel.constant_bytes, kernel.stack_bytes
        sizes = " ".join(str(parameter.size_bytes) for parameter in kernel.parameters)
        arch = kernel.arch if several_archs else None
        rows.append([kernel.demangled, arch, *map(number, figures), sizes])
    headers = ["Kernel", "Arch", ">Registers", ">Shared", ">Constant", ">Stack", "Parameter bytes"]
    return table(headers, rows)


def _verdict(violations: "list[Violation] | None") -> Text | None:
    if violations is None:
        return None
    lines = [
        text(
            f"FAILED: {each.kernel} ({each.arch}) has {number(each.value) or 'unbounded'} "
            f"{each.resource.replace('_', ' ')}; the limit is {each.limit:,}",
            "red",
        )
        for each in violations
    ]
    return Text("\n").join(lines) or text("Every kernel is within the limits.", "green")
