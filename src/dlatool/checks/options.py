"""What a run's outputs are to be held to."""

import os
from dataclasses import dataclass, field

from dlatool.errors import UsageError
from dlatool.tensors.names import NamedFile

BY_FOLDERS = "folders"

# An output's name, or None for every other, and a number.
ByOutput = tuple[tuple[str | None, float], ...]


@dataclass(frozen=True, slots=True)
class Tolerances:
    atol: ByOutput = ()
    rtol: ByOutput = ()
    exact: bool = False
    max_steps: float | None = None
    max_outside: float | None = None
    min_cosine: float | None = None
    min_sample_cosine: float | None = None
    # Those that a case took from its suite's defaults, which need not suit every model.
    inherited: frozenset[str] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        if self.exact and (self.has_general or self.max_steps is not None):
            raise UsageError(
                "--exact contradicts --atol, --rtol and --max-steps", "Keep one or the other."
            )

    @property
    def has_general(self) -> bool:
        return any(name is None for name, _ in (*self.atol, *self.rtol))


@dataclass(frozen=True, slots=True)
class CheckOptions:
    tolerances: Tolerances
    expect: tuple[NamedFile, ...] = ()
    labels: NamedFile | None = None
    allow_missing: bool = False
    limit: int | None = None
    classes: str | None = None
    min_accuracy: float | None = None
    min_miou: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    top: int | None = None
    predictions: str | None = None

    def __post_init__(self) -> None:
        # A limit that nothing uses would look like a check that passed.
        if self.tolerances != Tolerances() and not self.expect:
            raise UsageError(
                "there is a tolerance, but nothing to compare with", "Add --expect FILE."
            )
        if self.min_accuracy is not None and self.labels is None:
            raise UsageError("--min-accuracy has no labels to count with", "Add --labels FILE.")
        if self.allow_missing and self.labels is None:
            raise UsageError("--allow-missing does not apply without labels", "Add --labels FILE.")
        if self.min_miou is not None and self.labels is None:
            raise UsageError("--min-miou has no masks to count with", "Add --labels DIR.")
        if self.gates_agreement and not self.expect:
            raise UsageError(
                "--min-agreement and --max-accuracy-drop need a reference", "Add --expect MODEL."
            )
        if self.max_accuracy_drop is not None and self.labels is None:
            raise UsageError(
                "--max-accuracy-drop has no labels to count with", "Add --labels FILE."
            )

    @property
    def gates_agreement(self) -> bool:
        return self.min_agreement is not None or self.max_accuracy_drop is not None

    @property
    def labels_are_folders(self) -> bool:
        """A file of that name wins."""
        return (
            self.labels is not None
            and self.labels.paths[-1] == BY_FOLDERS
            and not os.path.isfile(BY_FOLDERS)
        )

    @property
    def reads(self) -> list[NamedFile]:
        labels = None if self.labels_are_folders else self.labels
        classes = NamedFile(self.classes, ()) if self.classes else None
        return [*self.expect, *filter(None, (labels, classes))]
