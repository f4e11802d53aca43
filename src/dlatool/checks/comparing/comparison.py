"""Defines the result of comparing one output with its reference."""

from dataclasses import dataclass, field

from dlatool.reports import Checked, ShortRepr
from dlatool.units import format_share


@dataclass(frozen=True, slots=True)
class SampleError:
    """Says how far one sample is from its reference."""

    index: int
    file: str | None
    max_abs_error: float
    cosine: float

    def __str__(self) -> str:
        if self.file:
            return f"sample {self.index} ({self.file})"
        return f"sample {self.index}"


@dataclass(frozen=True, slots=True)
class Comparison(Checked, ShortRepr):
    """Holds one output's verdict, its limits and its measured errors.

    If the values could not be compared at all, it has only `hints`, which say why.
    """

    name: str
    passed: bool
    hints: list[str] = field(default_factory=list)
    atol: float | None = None
    smallest_atol: float | None = None  # of the small channels, whose default is tighter
    rtol: float | None = None
    max_steps: float | None = None
    max_outside: float | None = None
    min_cosine: float | None = None
    min_sample_cosine: float | None = None
    max_abs_error: float | None = None
    mean_abs_error: float | None = None
    outside_share: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    worst_index: list[int] | None = None
    worst_samples: list[SampleError] = field(default_factory=list)
    nan_count: int | None = None
    inf_count: int | None = None
    max_error_steps: float | None = None
    saturated_share: float | None = None
    passing_atol: float | None = None
    signal_kept: float | None = None  # in the worst group of channels
    lost_signal: list[str] = field(default_factory=list)  # a sentence for each part that lost it

    @property
    def least_similar(self) -> SampleError:
        return min(self.worst_samples, key=lambda sample: sample.cosine)

    def tolerance(self) -> str:
        """Describes how far an element may be off."""
        if self.max_steps == 1:
            return "1 step"
        if self.max_steps is not None:
            return f"{self.max_steps:g} steps"
        words = f"atol {self.atol:.3g}"
        if self.rtol:
            words += f" and rtol {self.rtol:g}"
        if self.smallest_atol is not None:
            words += f" (down to {self.smallest_atol:.3g} for small channels)"
        return words

    def requirement(self) -> str:
        """Describes the limits that the output had to meet. It is empty if there were none."""
        clauses = []
        if self.atol is not None:
            clause = f"'{self.name}' is within {self.tolerance()}"
            if self.max_outside is not None:
                clause += f", with at most {100 * self.max_outside:g}% outside"
            clauses.append(clause)
        if self.min_cosine is not None:
            clauses.append(f"cosine of '{self.name}' is at least {self.min_cosine:g}")
        if self.min_sample_cosine is not None:
            clauses.append(
                f"cosine of each sample of '{self.name}' is at least {self.min_sample_cosine:g}"
            )
        return "; ".join(clauses)

    def explanation(self) -> list[str]:
        """Says why the comparison failed, with a line for each reason and hint."""
        lines = list(self.lost_signal)
        if self.outside_share and self.outside_share > (self.max_outside or 0):
            share = format_share(self.outside_share)
            lines.append(f"{share} is outside {self.tolerance()}, worst at {self.worst_index}")
        if self.passing_atol and self.max_steps is None:
            lines.append(f"--atol {self.passing_atol:g} would pass")
        if is_below(self.cosine, self.min_cosine):
            lines.append(f"the cosine is {self.cosine:.6f}, below {self.min_cosine}")
        if self.worst_samples and is_below(self.least_similar.cosine, self.min_sample_cosine):
            sample = self.least_similar
            lines.append(
                f"the cosine of {sample} is {sample.cosine:.6f}, below {self.min_sample_cosine:g}"
            )
        return [f"'{self.name}': {line}" for line in (*lines, *self.hints)]


def is_below(value: float | None, minimum: float | None) -> bool:
    """Says whether a value misses its minimum, if it has one. NaN misses every minimum."""
    return value is not None and minimum is not None and not value >= minimum
