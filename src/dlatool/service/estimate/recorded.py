"""The estimate that a build folder records, for a board that has no ONNX to make one with."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

from dlatool.errors import UsageError
from dlatool.options.yaml_tree import YamlNode, mapping_of, text_of
from dlatool.service.estimate.report import Estimate, LayerShare

# Up to 800 MHz, memory keeps up with the core, so time is linear in the clock's period.
RECORDED_CLOCKS_MHZ = (400, 800, 1000, 1200, 1400, 1600)
_MAX_LAYERS = 5
_DIGITS = 4


@dataclass(frozen=True, slots=True)
class RecordedSpeed:
    """A folder's estimate at a few clocks, from which it follows at any other."""

    latency_ms: dict[int, float]  # by the clock in MHz
    fp16_time_share: float  # at the fastest clock, as `layers` are
    layers: dict[str, float]  # the shares of the costliest

    @classmethod
    def of(cls, estimates: Sequence[Estimate]) -> "RecordedSpeed":
        """Keep what a board needs of these estimates, whose clocks rise."""
        fastest = estimates[-1]
        latencies = {}
        for estimate in estimates:
            latencies[estimate.dla_clock_mhz] = _shorten(estimate.latency_ms)
        layers = {layer.node: _shorten(layer.time_share) for layer in fastest.layers[:_MAX_LAYERS]}
        return cls(latencies, _shorten(fastest.fp16_time_share), layers)

    def at(self, clock_mhz: int) -> Estimate:
        """Estimate at a clock, along the line through the periods of the two nearest."""
        clocks = sorted(self.latency_ms)
        index = bisect.bisect(clocks, clock_mhz, 1, len(clocks) - 1)
        slower = clocks[index - 1]
        faster = clocks[index]
        weight = (1 / clock_mhz - 1 / faster) / (1 / slower - 1 / faster)
        latency = weight * self.latency_ms[slower] + (1 - weight) * self.latency_ms[faster]
        layers = [LayerShare(node, share) for node, share in self.layers.items()]
        return Estimate.around(latency, clock_mhz, self.fp16_time_share, layers)


def read_speed(node: YamlNode) -> RecordedSpeed | None:
    """Read a record's estimate. A damaged one is None, since an estimate never stops a command."""
    try:
        written = mapping_of(node, "the estimate")
        latencies = {int(clock): time for clock, time in _numbers(written["latency_ms"]).items()}
        fp16_time_share = float(text_of(written["fp16_time_share"]))
        layers = _numbers(written["layers"])
    except (KeyError, ValueError, UsageError):
        return None
    has_times = all(0 < figure < math.inf for figure in (*latencies, *latencies.values()))
    has_shares = all(0 <= share <= 1 for share in (fp16_time_share, *layers.values()))
    if len(latencies) < 2 or not has_times or not has_shares:
        return None
    return RecordedSpeed(latencies, fp16_time_share, layers)


def _numbers(node: YamlNode) -> dict[str, float]:
    return {key: float(text_of(value)) for key, value in mapping_of(node, "the value").items()}


def _shorten(figure: float) -> float:
    return float(f"{figure:.{_DIGITS}g}")
