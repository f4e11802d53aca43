"""What follows when a device slowed itself down during a benchmark."""

from dataclasses import replace

from dlatool.errors import UnavailableError
from dlatool.native.power.meter import TOO_HOT
from dlatool.service.bench.report import BenchReport
from dlatool.service.bench.request import BenchRequest

_COOL_IT = "Let the device cool or improve its cooling, and run the benchmark again."


def apply_throttling(report: BenchReport, request: BenchRequest, signs: set[str]) -> BenchReport:
    """Warn of throttling, or refuse a result that only heat would let pass.

    A limit on current or power is the same in every run, and so is part of what is measured.
    Heat is not: it lowers the watts that are gated, and slows a baseline.
    """
    if not signs:
        return report
    device = "GPU" if report.power and report.power.of == "gpu" else "board"
    throttled = f"the {device} throttled: {', and '.join(sorted(signs))}"
    if report.passed is not False and any(sign.endswith(TOO_HOT) for sign in signs):
        if request.gates.max_power is not None:
            raise UnavailableError(f"--max-power cannot be checked, since {throttled}", _COOL_IT)
        if path := request.save_baseline or request.new_baseline:
            raise UnavailableError(f"{path} is not saved, since {throttled}", _COOL_IT)
    return replace(report, warnings=[*report.warnings, throttled])
