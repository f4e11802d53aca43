"""Watts while idle and under a benchmark's load, and the energy of a sample."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from dlatool import messages
from dlatool.checks.gates import Baseline
from dlatool.errors import UnavailableError
from dlatool.native.board.facts import read_board
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.power.meter import Meter, NoMeter
from dlatool.native.power.nvml import Card
from dlatool.native.power.rails import Rails
from dlatool.process.resources import Resources
from dlatool.runtime.stages.base import StageSpec
from dlatool.service.bench.report import Power, RailPower
from dlatool.service.bench.request import WINDOW_SECONDS, BenchRequest
from dlatool.service.bench.sampling import SamplingWindow

# After a run a core stays powered for half a second, and then the sensor's filter must decay.
RESTING_SECONDS = 3.0
IDLE_SECONDS = 2.0
_SHORT_WINDOW = 0.95 * WINDOW_SECONDS
_MIN_STEPS = 2


class PowerMeter:
    def __init__(self, meter: Meter, is_gated: bool, rate: float | None) -> None:
        self._meter, self._is_gated, self._rate = meter, is_gated, rate
        self._idle, self._loaded = SamplingWindow(meter), SamplingWindow(meter)
        self._warming_since = 0.0
        watts = meter.watts_patiently()
        self._has_rails = bool(watts)
        if meter.total(watts) is None:
            self._why_unknown()

    def measure_idle(self) -> None:
        """The warm-up follows at once."""
        if self._has_rails:
            messages.note(f"resting for {RESTING_SECONDS + IDLE_SECONDS:g} s, to read idle power")
            time.sleep(RESTING_SECONDS)
            with self._idle.open():
                time.sleep(IDLE_SECONDS)
        self._warming_since = time.monotonic()

    @contextlib.contextmanager
    def under_load(self) -> Iterator[None]:
        self._finish_the_period(self._warming_since)
        with self._loaded.open():
            began = time.monotonic()
            yield
            self._finish_the_period(began)

    def result(self) -> tuple[Power, list[str]]:
        """With any warnings about it."""
        meter, window = self._meter, self._loaded
        idle, loaded = self._idle.mean_watts(), window.mean_watts()
        rails = [
            RailPower(it, loaded.get(it), idle.get(it), it in meter.summed, it == meter.dla_rail)
            for it in meter.rails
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
        """The signs of it that were seen under load."""
        return self._loaded.throttling

    def _finish_the_period(self, began: float) -> None:
        """At a rate, the pause after the last iteration is part of the load, and of its mean."""
        if self._rate:
            time.sleep((began - time.monotonic()) % (1 / self._rate))

    def _why_unknown(self) -> UnavailableError:
        """Raised, if a gate depends on the answer."""
        cause = self._meter.why_no_total()
        if self._is_gated:
            raise UnavailableError(f"--max-power cannot be judged: {cause.message}", cause.hint)
        return cause

    def _warnings(self, loaded_w: float, idle_w: float | None) -> Iterator[str]:
        if (seconds := self._loaded.seconds) < _SHORT_WINDOW:
            yield f"the power window is short: {seconds:.2g} s, where {WINDOW_SECONDS:g} s is sound"
        if idle_w is None:
            yield "idle power could not be read, so the net energy is unknown"
            return
        rise, step = loaded_w - idle_w, self._meter.step_w()
        if abs(rise) < _MIN_STEPS * step:
            yield (
                f"the rise over idle, {rise:.2f} W, is within two of the sensor's "
                f"steps of {step:.2g} W, so the net energy means little"
            )
        elif rise < 0:
            yield (
                f"idle took {-rise:.2f} W more than the load, so the net energy means little; "
                "was something else running?"
            )


@contextlib.contextmanager
def power_meter(
    request: BenchRequest, spec: StageSpec, root: Sysroot
) -> Iterator[PowerMeter | None]:
    if not request.power:
        yield None
        return
    with Resources() as resources:
        is_gated = request.gates.max_power is not None
        yield PowerMeter(_meter(spec, root, resources), is_gated, request.timing.rate)


def per_sample(power: Power, per_second: float, baseline: Baseline | None) -> Power:
    """The throughput is that of the very window in which the watts were read."""
    if power.module_w is None:
        return power
    rise = None if power.idle_w is None else power.module_w - power.idle_w
    return replace(
        power,
        energy_per_sample_mj=1000 * power.module_w / per_second,
        net_energy_per_sample_mj=None if rise is None else 1000 * rise / per_second,
        baseline_module_w=baseline.module_w if baseline else None,
        baseline_energy_per_sample_mj=baseline.energy_per_sample_mj if baseline else None,
    )


def _meter(spec: StageSpec, root: Sysroot, resources: Resources) -> Meter:
    board, backend = read_board(root), spec.target.backend
    # On a Jetson, NVML tells no power.
    if board or backend.is_dla:
        return Rails(root, has_a_dla=not board or board.dla_cores_fitted != 0)
    if not backend.is_on_gpu:
        problem = "it runs on a PC's processor, which has no sensor that dlatool reads"
        return NoMeter(UnavailableError(problem, "Measure on a Jetson, or with --backend gpu."))
    try:
        return Card(spec.target.device, resources)
    except UnavailableError as error:
        return NoMeter(error)
