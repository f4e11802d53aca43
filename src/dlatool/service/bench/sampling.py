"""Reading a power meter through a stretch of time."""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from dlatool.native.power.meter import Meter

# Each read is an I2C transfer, and the processor's own work shows on the DLA's rail.
_SECONDS_BETWEEN_READINGS = 0.1
# Throttling lasts, or is counted, and its files are many.
_READINGS_BETWEEN_SIGNS = 5
# An energy counter moves in steps of up to a tenth of a second.
_SHORTEST_COUNTED_SECONDS = 1.9
# A gap as short as the sensor's own lag hides nothing, and a tenth of the window hides little.
_READINGS_ALWAYS_BRIDGED = 5
_SHARE_BRIDGED = 0.1


class SamplingWindow:
    """Averages each rail over a stretch of time, interpolating across failed readings."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.seconds = 0.0
        self.readings = 0
        self.throttling: set[str] = set()
        self._counted_w: float | None = None
        self._last: dict[str, tuple[float, float]] = {}  # its time and its watts
        self._joules: dict[str, float] = defaultdict(float)
        self._spans: dict[str, float] = defaultdict(float)
        self._successes: Counter[str] = Counter()
        # In readings that failed in a row.
        self._gaps: Counter[str] = Counter()
        self._longest_gaps: Counter[str] = Counter()

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Sample on a background thread until the block ends."""
        has_ended = threading.Event()
        signs = self._meter.watch_throttling()
        sampler = threading.Thread(target=self._sample, args=[has_ended, signs], daemon=True)
        self._read()
        before = self._meter.joules()
        began = time.monotonic()
        sampler.start()
        try:
            yield
        finally:
            has_ended.set()
            sampler.join()
        after = self._meter.joules()
        self.seconds = time.monotonic() - began
        self._read()
        self.throttling |= signs()
        if before and after and after > before and self.seconds >= _SHORTEST_COUNTED_SECONDS:
            self._counted_w = (after - before) / self.seconds

    def mean_watts(self) -> dict[str, float]:
        """Return the mean of each rail that was mostly readable and had no long gap."""
        if self._counted_w is not None:
            return dict.fromkeys(self._meter.summed, self._counted_w)
        bridged = max(_READINGS_ALWAYS_BRIDGED, _SHARE_BRIDGED * self.readings)
        steady = (
            name
            for name in self._spans
            if 2 * self._successes[name] > self.readings and self._longest_gaps[name] <= bridged
        )
        # To microwatts, so that two steady readings are equal.
        return {name: round(self._joules[name] / self._spans[name], 6) for name in steady}

    def _sample(self, has_ended: threading.Event, signs: Callable[[], set[str]]) -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_READINGS):
            self._read()
            if self.readings % _READINGS_BETWEEN_SIGNS == 0:
                self.throttling |= signs()

    def _read(self) -> None:
        found = self._meter.watts()
        now = time.monotonic()
        self.readings += 1
        self._successes.update(found.keys())
        failed = (name for name in self._meter.rails if name not in found)
        self._gaps = Counter({name: self._gaps[name] + 1 for name in failed})
        self._longest_gaps |= self._gaps
        for name, watts in found.items():
            if name in self._last:
                then, earlier_watts = self._last[name]
                self._joules[name] += (now - then) * (watts + earlier_watts) / 2
                self._spans[name] += now - then
            self._last[name] = now, watts
