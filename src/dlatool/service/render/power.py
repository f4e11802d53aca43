"""What `bench --power` adds. No rail is the DLA's alone, so no figure is called that."""

from collections.abc import Iterator

from rich.console import RenderableType

from dlatool.service.bench.report import Power, RailPower
from dlatool.service.render.tables import Cell, facts, number, table, text


def power_views(power: Power, unit: str) -> list[RenderableType | None]:
    rows = map(_rail, power.rails if power.of == "module" else ())
    return [facts(_totals(power, unit)), table(["Rail", ">Idle W", ">Loaded W", ">Rise", ""], rows)]


def _totals(power: Power, unit: str) -> Iterator[tuple[str, Cell]]:
    if power.module_w is None:
        yield "Power", text(f"unknown: {power.reason}", "yellow")
        return
    whose = "the whole module" if power.of == "module" else "the whole GPU"
    idle = "" if power.idle_w is None else f", {power.idle_w:.2f} W idle"
    yield "Power", f"{power.module_w:.2f} W{idle}; {whose}, over {power.window_s:,.1f} s"
    net = power.net_energy_per_sample_mj
    above = "" if net is None else f", {number(net)} mJ net of idle"
    yield "Energy", f"{number(power.energy_per_sample_mj)} mJ a {unit}{above}"
    if power.baseline_module_w and power.baseline_energy_per_sample_mj:
        energy = number(power.baseline_energy_per_sample_mj)
        yield "Baseline", f"{power.baseline_module_w:.2f} W, {energy} mJ a {unit}"


def _rail(rail: RailPower) -> list[Cell]:
    rise = None if rail.mean_w is None or rail.idle_w is None else rail.mean_w - rail.idle_w
    figures = ("unknown" if it is None else f"{it:.2f}" for it in (rail.idle_w, rail.mean_w, rise))
    remarks = ["the DLA and others" if rail.has_dla else "", "" if rail.in_total else "not added"]
    return [rail.name, *figures, "; ".join(filter(None, remarks))]
