"""What `dlatool calibrate` reports."""

from dataclasses import dataclass

from dlatool.reports import ShortRepr


@dataclass(frozen=True, slots=True)
class CalibrateReport(ShortRepr):
    """The cache that `calibrate` wrote, and how its scales were chosen."""

    model: str
    sha256: str
    output: str
    method: str
    percentile: float | None
    samples: int
    header: str
    scales: dict[str, float]
    check_command: str
