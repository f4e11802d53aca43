"""The views of `dlatool bench`."""

from collections.abc import Iterator
from dataclasses import astuple

from rich.console import RenderableType

from dlatool.messages import counted
from dlatool.service.bench.memory import MemoryReport
from dlatool.service.bench.report import BenchConditions, BenchReport, Bin
from dlatool.service.render.power import power_views
from dlatool.service.render.stages import stage_table
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.units import format_bytes, format_milliseconds, format_shape

_BAR_WIDTH = 40


def render(report: BenchReport | MemoryReport) -> str:
    if isinstance(report, MemoryReport):
        return _memory(report)
    verdicts = [
        ("PASSED" if gate.passed else "FAILED", text(str(gate), "green" if gate.passed else "red"))
        for gate in report.gates or ()
    ]
    return to_text(
        [
            facts(_overview(report)),
            _latencies(report),
            _histogram(report.histogram),
            stage_table(report.stages, [each.core for each in report.cores]),
            _layers(report),
            *(
                power_views(report.power, "launch" if report.kernel else "sample")
                if report.power
                else ()
            ),
            facts(verdicts) if verdicts else None,
        ]
    )


def _overview(report: BenchReport) -> Iterator[tuple[str, Cell]]:
    conditions = report.conditions
    if report.emulated:
        yield "Where", f"the {report.backend} emulator, on {conditions.device}"
        yield "", text("These are an emulator's times, not the DLA's.", "yellow")
    elif report.backend == "onnx":
        simulating = f", simulating {report.simulated}" if report.simulated else ""
        yield "Where", f"ONNX Runtime{simulating}, on {conditions.device}"
        yield "", text("These are the processor's times, not the DLA's.", "yellow")
    elif report.backend == "dla":
        used = {*(each.core for each in report.cores), *(each.core for each in report.stages or ())}
        cores = " and ".join(sorted(str(core) for core in used if core is not None))
        yield "Where", f"DLA core {cores}, in {report.mode} mode"
        if conditions.noop:
            yield "", text("These are the times of submitting, not the network's.", "yellow")
    else:
        yield "Where", conditions.device
    yield (
        "Board",
        ", ".join(filter(None, (conditions.module or conditions.board, conditions.power_mode)))
        or None,
    )
    yield "State", _state(conditions)
    if kernel := report.kernel:
        yield "Kernel", kernel.demangled
        yield (
            "",
            (
                f"grid {format_shape(kernel.grid)}, block {format_shape(kernel.block)}, "
                f"{kernel.registers} registers, {kernel.occupancy:.0%} occupancy"
            ),
        )
    yield "Timed", report.interval
    yield (
        "Start",
        f"load {format_milliseconds(report.load_ms)}, first run "
        f"{format_milliseconds(report.first_ms)}",
    )
    yield "Then", f"{counted(report.iterations, 'iteration')} in {report.duration_s:.3g} s"
    rates = [f"{number(report.throughput_per_s)} {'launches' if kernel else 'samples'}/s"]
    if report.bandwidth_bytes_per_s:
        rates.append(f"{number(report.bandwidth_bytes_per_s / 1e9)} GB/s of arguments")
    yield "Throughput", ", ".join(rates)


def _state(conditions: BenchConditions) -> str | None:
    before, after = conditions.before, conditions.after or conditions.before
    parts = [
        f"{name} {_change(hertz / 1e6, after.clocks_hz.get(name, hertz) / 1e6)} MHz"
        for name, hertz in before.clocks_hz.items()
    ]
    if before.temperatures_c and after.temperatures_c:
        parts.append(
            f"{_change(max(before.temperatures_c.values()), max(after.temperatures_c.values()))} C"
        )
    return ", ".join(parts) or None


def _change(before: float, after: float) -> str:
    return " to ".join(dict.fromkeys(f"{value:.0f}" for value in (before, after)))


def _latencies(report: BenchReport) -> RenderableType | None:
    unit, factor = ("us", 1000) if report.latency_ms.median < 0.1 else ("ms", 1)
    cores = report.cores if len(report.cores) > 1 else []
    rows = [(f"core {each.core}", each.latency_ms, number(each.throughput_per_s)) for each in cores]
    rows.append(
        (
            "together" if cores else "",
            report.latency_ms,
            number(report.throughput_per_s) if cores else None,
        )
    )
    return table(
        [f"Latency, {unit}", ">Min", ">Median", ">Mean", ">p90", ">p95", ">p99", ">Max", ">Per s"],
        (
            [name, *(number(value * factor) for value in astuple(latency)), rate]
            for name, latency, rate in rows
        ),
    )


def _histogram(bins: list[Bin]) -> RenderableType:
    tallest = max(each.share for each in bins)
    labels = [f"up to {format_milliseconds(each.to_ms)}" for each in bins]
    return facts(
        (label, f"{each.share:6.1%} {'#' * round(_BAR_WIDTH * each.share / tallest)}")
        for label, each in zip(labels, bins, strict=True)
    )


def _layers(report: BenchReport) -> RenderableType | None:
    layers = report.layers or []
    total = sum(layer.duration_ms for layer in layers) or 1
    title = (
        f"Layer, at {report.dla_clock_mhz:,} MHz"
        if report.dla_clock_mhz
        else "Layer, in the emulator"
    )
    return table(
        [title, ">Start ms", ">Time ms", ">Share"],
        (
            [
                each.name,
                f"{each.start_ms:.3f}",
                f"{each.duration_ms:.3f}",
                f"{each.duration_ms / total:.1%}",
            ]
            for each in layers
        ),
    )


def _memory(report: MemoryReport) -> str:
    overview = facts(
        [
            ("Device", f"{report.device}, {format_bytes(report.free_memory_bytes)} free"),
            (
                "Launch",
                f"{report.launch_latency_us:.3g} us with a wait, "
                f"{report.queued_launch_us:.3g} us queued",
            ),
        ]
    )
    rates: dict[int, list[Cell]] = {}
    for copy in report.copies:
        rates.setdefault(copy.size_bytes, []).append(number(copy.bandwidth_bytes_per_s / 1e9, 3))
    copies = table(
        [">Copy, GB/s", ">To GPU", ">pinned", ">From GPU", ">pinned", ">Within GPU"],
        ([format_bytes(size), *row] for size, row in rates.items()),
    )
    allocations = table(
        [">Allocate and free, us", ">Plain", ">Pool"],
        (
            [format_bytes(each.size_bytes), number(each.plain_us, 3), number(each.pool_us, 3)]
            for each in report.allocations
        ),
    )
    return to_text([overview, copies, allocations])
