"""The result of comparing one output with its reference."""

from dataclasses import dataclass, field

from dlatool.reports import Checked
from dlatool.units import format_share


@dataclass(frozen=True, slots=True)
class SampleError:
    index: int
    file: str | None
    max_abs_error: float
    cosine: float

    def __str__(self) -> str:
        return f"sample {self.index}" + (f" ({self.file})" if self.file else "")


@dataclass(frozen=True, slots=True)
class Comparison(Checked):
    name: str
    passed: bool
    hints: list[str] = field(default_factory=list)
    atol: float | None = None
    smallest_atol: float | None = None  # of the channels that the default holds to less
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
    lost_signal: list[str] = field(default_factory=list)  # each part that has lost it, in words

    @property
    def least_similar(self) -> SampleError:
        return min(self.worst_samples, key=lambda sample: sample.cosine)

    def tolerance(self) -> str:
        """How far an element may be off, in words."""
        if self.max_steps is not None:
            return f"{self.max_steps:g} step{'s' * (self.max_steps != 1)}"
        words = f"atol {self.atol:.3g}" + (f" and rtol {self.rtol:g}" if self.rtol else "")
        if self.smallest_atol is not None:
            words += f" (down to {self.smallest_atol:.3g} for small channels)"
        return words

    def limits(self) -> str:
        """All that it was held to, in words."""
        limits = [] if self.atol is None else [self.tolerance()]
        if self.max_outside is not None:
            limits.append(f"at most {100 * self.max_outside:g}% outside")
        if self.min_cosine is not None:
            limits.append(f"a cosine of {self.min_cosine:g}")
        if self.min_sample_cosine is not None:
            limits.append(f"a cosine of {self.min_sample_cosine:g} for each sample")
        return ", ".join(limits)

    def explanation(self) -> list[str]:
        """Why it failed."""
        lines = list(self.lost_signal)
        if self.outside_share and self.outside_share > (self.max_outside or 0):
            share = format_share(self.outside_share)
            lines.append(f"{share} is outside {self.tolerance()}, worst at {self.worst_index}")
        if self.passing_atol and self.max_steps is None:
            lines.append(f"--atol {self.passing_atol:g} would pass")
        if is_below(self.cosine, self.min_cosine):
            lines.append(f"the cosine is {self.cosine:.6f}, below {self.min_cosine}")
        if self.worst_samples and is_below(self.least_similar.cosine, self.min_sample_cosine):
            sample, least = self.least_similar, self.min_sample_cosine
            lines.append(f"the cosine of {sample} is {sample.cosine:.6f}, below {least:g}")
        return [f"'{self.name}': {line}" for line in (*lines, *self.hints)]


def is_below(value: float | None, least: float | None) -> bool:
    return value is not None and least is not None and not value >= least
