"""The accuracy that a build must reach."""

from typing import NamedTuple

# The weakest correct build that was measured had 0.94 and 0.87.
_FLOOR_COSINE = 0.9
_FLOOR_SIGNAL_KEPT = 0.8


class AccuracyLimit(NamedTuple):
    """What the user asks of a build's accuracy. Where they ask nothing, a low floor applies."""

    min_cosine: float | None = None

    @property
    def is_floor(self) -> bool:
        """Whether the user has set no limit, so that only a broken build fails."""
        return self.min_cosine is None

    @property
    def cosine(self) -> float:
        return _FLOOR_COSINE if self.min_cosine is None else self.min_cosine

    @property
    def signal_kept(self) -> float | None:
        """The least share of each output's signal that must be left, if there is one.

        A limit that is stricter than the floor must not admit a build that the floor refuses.
        """
        if self.is_floor or self.cosine > _FLOOR_COSINE:
            return _FLOOR_SIGNAL_KEPT
        return None


FLOOR = AccuracyLimit()
