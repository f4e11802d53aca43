"""The options of `bench`."""

import os
from dataclasses import dataclass, replace

from dlatool import messages
from dlatool.checks.gates import GateOptions
from dlatool.errors import UsageError
from dlatool.files.io_paths import IoPaths
from dlatool.options.option import Given, record
from dlatool.runtime.stages.base import StageSpec
from dlatool.service.bench.sampling import SETTLING_SECONDS, WINDOW_SECONDS
from dlatool.service.bench.statistics import MIN_ITERATIONS_FOR
from dlatool.service.bench.timing import TimingOptions
from dlatool.service.planning.model_options import ModelOptions
from dlatool.service.planning.plan import paths_of
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import Ports


@dataclass(frozen=True, slots=True)
class BenchRequest:
    model_options: ModelOptions
    timing: TimingOptions
    gates: GateOptions
    layers: bool = False
    power: bool = False
    dla_clock: int | None = None
    sysroot: str | None = None
    save_baseline: str | None = None
    export_samples: str | None = None
    # A suite's `baseline` under --update-baselines. Its folder is made if need be.
    new_baseline: str | None = None

    @property
    def reads(self) -> list[NamedFile]:
        baselines = [NamedFile(self.gates.baseline, ())] if self.gates.baseline else []
        return [*self.model_options.reads, *baselines]

    def io_paths(self, spec: StageSpec | None = None, _: Ports | None = None) -> IoPaths:
        reads = paths_of(self.reads) + (spec.reads if spec else [])
        writes = [
            path for path in (self.save_baseline, self.new_baseline, self.export_samples) if path
        ]
        folder = os.path.dirname(self.new_baseline or "")
        return IoPaths(reads, writes, [folder] if folder else [])


def bench_request(model: str, given: Given) -> BenchRequest:
    model_options = ModelOptions.of(model, given)
    if "iterations" in given and "duration" in given:
        raise UsageError(
            "--iterations fixes the count, so --duration would be ignored", "Keep one of them."
        )
    if "layers" not in given:
        model_options.refuse(["dla_clock"], "only --layers needs the clock")
    else:
        model_options.refuse(["noop"], "--layers times the very network that it skips")
    timing, gates = record(TimingOptions, given), record(GateOptions, given)
    needed = [MIN_ITERATIONS_FOR.get(statistic, 0) for statistic, _ in gates.max_latency]
    timing = replace(timing, fewest=max([timing.fewest, *needed]))
    if has_power := bool(given.get("power")) or gates.max_power is not None:
        if given.get("warmup", SETTLING_SECONDS) < SETTLING_SECONDS:
            messages.note(f"warming up for {SETTLING_SECONDS:g} s, since power readings lag")
        timing = replace(
            timing,
            warmup=max(timing.warmup, SETTLING_SECONDS),
            duration=given.get("duration", WINDOW_SECONDS),
        )
    return record(
        BenchRequest,
        given,
        model_options=model_options,
        timing=timing,
        gates=gates,
        power=has_power,
    )
