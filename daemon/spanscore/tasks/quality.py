"""The one definition of a bad result. The page, the alerts, the webhook, `report` and `export` share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

Better: TypeAlias = Literal["higher", "lower"]

_IS_BAD_BY_LABEL = {"fail": True, "pass": False}


@dataclass(frozen=True, slots=True)
class Quality:
    better: Better = "higher"
    threshold: float = 0.5
    assumed_scale: tuple[float, float] | None = (0.0, 1.0)
    """The scale whose middle is the threshold, where the config gives none."""

    @classmethod
    def of(cls, better: Better, threshold: float | None, buckets: Sequence[float]) -> Self:
        if threshold is not None:
            return cls(better, threshold, None)
        return cls(better, (buckets[0] + buckets[-1]) / 2, (buckets[0], buckets[-1]))

    @property
    def sign(self) -> int:
        """Multiplies a change in the score so that a gain is positive."""
        return 1 if self.better == "higher" else -1

    def is_bad(self, score: float | None, label: str | None = None) -> bool:
        if label and (verdict := _IS_BAD_BY_LABEL.get(label.lower())) is not None:
            return verdict
        if score is None:
            return False
        return score < self.threshold if self.better == "higher" else score > self.threshold

    def needs_threshold(self, lowest: float, highest: float) -> bool:
        """Whether scores lie outside the scale that was assumed, so that its middle means nothing."""
        scale = self.assumed_scale
        return scale is not None and (lowest < scale[0] or highest > scale[1])
