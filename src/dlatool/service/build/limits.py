"""The accuracy that a build must reach, and the accuracy that a calibrated build aims for."""

from typing import NamedTuple

# The weakest correct build that was measured had 0.94 and 0.87.
_FLOOR_COSINE = 0.9
_FLOOR_SIGNAL_KEPT = 0.8
# Of a model that chooses classes. Its scores can keep their signal, and still choose others.
FLOOR_AGREEMENT = 0.9
# With less, a classifier loses about two points of top-1, and a mask about 5% of its IoU.
CLASS_SCORES_GOAL = 0.95
MASK_GOAL = 0.985


class AccuracyLimit(NamedTuple):
    """What the user asks of a build's accuracy. Where they ask nothing, a low floor applies."""

    min_cosine: float | None = None
    has_task_limit: bool = False  # --max-accuracy-drop or --min-agreement

    @property
    def is_floor(self) -> bool:
        """Whether the user has set no limit, so that only a broken build fails."""
        return self.min_cosine is None and not self.has_task_limit

    @property
    def cosine(self) -> float:
        return _FLOOR_COSINE if self.min_cosine is None else self.min_cosine

    @property
    def signal_kept(self) -> float | None:
        """The least share of each output's signal that must be left, if there is one.

        A limit that is stricter than the floor must not admit a build that the floor refuses.
        """
        if self.min_cosine is None or self.min_cosine > _FLOOR_COSINE:
            return _FLOOR_SIGNAL_KEPT
        return None

    def signal_goal(self, outputs_goal: float) -> float:
        """The share of the signal below which a calibrated build keeps some layers in fp16.

        `outputs_goal` is what the kind of output needs.
        """
        if self.signal_kept is None:
            return 0
        return max(self.signal_kept, outputs_goal)


FLOOR = AccuracyLimit()
