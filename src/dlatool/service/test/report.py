"""The report of `dlatool test`."""

from dataclasses import dataclass, field

from dlatool.errors import EXIT_CHECK_FAILED, DlatoolError
from dlatool.service.bench.report import BenchReport
from dlatool.service.run.report import RunReport


@dataclass(frozen=True, slots=True)
class CaseResult:
    name: str
    status: str  # "passed", "failed" (a check), "error" (anything else), or "valid" under --check
    exit_code: int = 0
    message: str | None = None
    hint: str | None = None
    duration_s: float = 0.0
    log: list[str] = field(default_factory=list)
    run: RunReport | None = None
    bench: BenchReport | None = None

    @classmethod
    def of_error(cls, name: str, error: DlatoolError) -> "CaseResult":
        return cls(name, "error", error.exit_code, error.message, error.hint)

    @classmethod
    def of_reports(
        cls, name: str, run: RunReport | None, bench: BenchReport | None
    ) -> "CaseResult":
        failures = run.failures() if run else []
        failures += [
            str(gate) for gate in (bench.gates if bench else None) or () if not gate.passed
        ]
        if failures:
            return cls(name, "failed", EXIT_CHECK_FAILED, "\n".join(failures), run=run, bench=bench)
        return cls(name, "passed", run=run, bench=bench)


@dataclass(frozen=True, slots=True)
class SuiteReport:
    suite: str
    passed: bool
    exit_code: int
    cases: list[CaseResult]

    @classmethod
    def of(cls, suite: str, cases: list[CaseResult]) -> "SuiteReport":
        # The higher a code, the less the board's other results can be trusted.
        exit_code = max((case.exit_code for case in cases), default=0)
        return cls(suite, not exit_code, exit_code, cases)
