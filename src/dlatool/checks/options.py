"""What a run's outputs are to be held to."""

from dataclasses import dataclass

from dlatool.errors import UsageError
from dlatool.tensors.names import NamedFile


@dataclass(frozen=True, slots=True)
class Tolerances:
    atol: float | None = None
    rtol: float | None = None
    exact: bool = False
    min_cosine: float | None = None

    def __post_init__(self) -> None:
        if self.exact and (self.atol is not None or self.rtol is not None):
            raise UsageError("--exact contradicts --atol and --rtol", "Keep one or the other.")


@dataclass(frozen=True, slots=True)
class CheckOptions:
    tolerances: Tolerances
    expect: tuple[NamedFile, ...] = ()
    labels: NamedFile | None = None
    min_accuracy: float | None = None

    def __post_init__(self) -> None:
        # A limit that nothing uses would look like a check that passed.
        if self.tolerances != Tolerances() and not self.expect:
            raise UsageError(
                "there is a tolerance, but nothing to compare with", "Add --expect FILE."
            )
        if self.min_accuracy is not None and self.labels is None:
            raise UsageError("--min-accuracy has no labels to count with", "Add --labels FILE.")
