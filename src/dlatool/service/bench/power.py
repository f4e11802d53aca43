"""Watts while idle and under a benchmark's load, and the energy of a sample."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.native.board.facts import read_board
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.power.meter import Meter, NoMeter
from dlatool.native.power.nvml import Card
from dlatool.native.power.rails import Rails
from dlatool.process.resources import Resources
from dlatool.runtime.stages.base import StageSpec
from dlatool.service.bench.gates import Baseline
from dlatool.service.bench.report import Power, RailPower
from dlatool.service.bench.request import WINDOW_SECONDS, BenchRequest
from dlatool.service.bench.sampling import SamplingWindow

# After a run a core stays powered for half a second, and then the sensor's filter must decay.
RESTING_SECONDS = 3.0
IDLE_SECONDS = 2.0
_SHORT_WINDOW = 0.95 * WINDOW_SECONDS
_MIN_STEPS = 2


class PowerMeter:
    """Measures a benchmark's power: first while idle, and then under its load."""

    def __init__(self, meter: Meter, is_gated: bool, rate: float | None) -> None:
        self._meter = meter
        self._is_gated = is_gated
        self._rate = rate
        self._idle = SamplingWindow(meter)
        self._loaded = SamplingWindow(meter)
        self._warming_since = 0.0
        watts = meter.watts_patiently()
        self._has_rails = bool(watts)
        if meter.total(watts) is None:
            self._why_unknown()

    def measure_idle(self) -> None:
        """Rest, and read the idle power. The warm-up must follow at once."""
        if self._has_rails:
            messages.note(f"resting for {RESTING_SECONDS + IDLE_SECONDS:g} s, to read idle power")
            time.sleep(RESTING_SECONDS)
            with self._idle.open():
                time.sleep(IDLE_SECONDS)
        self._warming_since = time.monotonic()

    @contextlib.contextmanager
    def under_load(self) -> Iterator[None]:
        """Read the power until the block ends."""
        self._finish_the_period(self._warming_since)
        with self._loaded.open():
            began = time.monotonic()
            yield
            self._finish_the_period(began)

    def result(self) -> tuple[Power, list[str]]:
        """Return the power, with any warnings about it."""
        meter = self._meter
        window = self._loaded
        idle = self._idle.mean_watts()
        loaded = window.mean_watts()
        rails = [
            RailPower(
                name, loaded.get(name), idle.get(name), name in meter.summed, name == meter.dla_rail
            )
            for name in meter.rails
        ]
        power = Power(meter.subject, meter.total(loaded), meter.total(idle), rails=rails)
        if loaded:
            power = replace(power, window_s=window.seconds, readings=window.readings)
        if power.module_w is None:
            cause = self._why_unknown()
            power = replace(power, reason=cause.message, hint=cause.hint)
            warnings = [f"power is unknown: {cause.message}. {cause.hint}"]
        else:
            warnings = list(self._warnings(power.module_w, power.idle_w))
        return power, warnings

    @property
    def throttling(self) -> set[str]:
        """The signs of throttling that were seen under load."""
        return self._loaded.throttling

    def _finish_the_period(self, began: float) -> None:
        """At a rate, the pause after the last iteration is part of the load, and of its mean."""
        if self._rate:
            time.sleep((began - time.monotonic()) % (1 / self._rate))

    def _why_unknown(self) -> UnavailableError:
        """Say why the power is unknown. If a gate depends on the power, raise instead."""
        cause = self._meter.why_no_total()
        if self._is_gated:
            raise UnavailableError(f"--max-power cannot be checked: {cause.message}", cause.hint)
        return cause

    def _warnings(self, loaded_w: float, idle_w: float | None) -> Iterator[str]:
        seconds = self._loaded.seconds
        if seconds < _SHORT_WINDOW:
            yield (
                f"the power window is short, at {seconds:.2g} s; "
                f"use --duration {WINDOW_SECONDS:g}s or more"
            )
        if idle_w is None:
            yield "idle power could not be read, so the net energy is unknown"
            return
        rise = loaded_w - idle_w
        step = self._meter.step_w()
        if abs(rise) < _MIN_STEPS * step:
            yield (
                f"the rise over idle, {rise:.2f} W, is too small for the sensor's "
                f"steps of {step:.2g} W, so the net energy is unreliable"
            )
        elif rise < 0:
            yield (
                f"idle took {-rise:.2f} W more than the load, so the net energy is unreliable; "
                "was something else running?"
            )


@contextlib.contextmanager
def power_meter(
    request: BenchRequest, spec: StageSpec, root: Sysroot
) -> Iterator[PowerMeter | None]:
    """Open the meter for a benchmark. It is None unless power was asked for."""
    if not request.power:
        yield None
        return
    with Resources() as resources:
        is_gated = request.gates.max_power is not None
        yield PowerMeter(_meter(spec, root, resources), is_gated, request.timing.rate)


def per_sample(power: Power, per_second: float, baseline: Baseline | None) -> Power:
    """Add the energy of a sample. `per_second` must come from the window that gave the watts."""
    watts = power.module_w
    if watts is None:
        return power
    power = replace(power, energy_per_sample_mj=1000 * watts / per_second)
    if power.idle_w is not None:
        rise = watts - power.idle_w
        power = replace(power, net_energy_per_sample_mj=1000 * rise / per_second)
    if baseline:
        power = replace(
            power,
            baseline_module_w=baseline.module_w,
            baseline_energy_per_sample_mj=baseline.energy_per_sample_mj,
        )
    return power


def _meter(spec: StageSpec, root: Sysroot, resources: Resources) -> Meter:
    board = read_board(root)
    backend = spec.target.backend
    # On a Jetson, NVML reports no power.
    if board or backend.is_dla:
        return Rails(root, has_a_dla=not board or board.dla_cores_fitted != 0)
    if not backend.is_on_gpu:
        problem = "the model runs on a PC's processor, which has no sensor that dlatool reads"
        return NoMeter(UnavailableError(problem, "Measure on a Jetson, or with --backend gpu."))
    try:
        return Card(spec.target.device, resources)
    except UnavailableError as error:
        return NoMeter(error)
