"""Noticing that accuracy has fallen."""

from typing import Any


class FallDetector:
    """river's ADWIN over right and wrong answers. A rise is only the model learning."""

    def __init__(self) -> None:
        from river.drift import ADWIN  # which takes a second to import

        self._adwin: Any = ADWIN()

    def update(self, right: int) -> float | None:
        """If accuracy has just been found to have fallen, what it was before."""
        before: float = self._adwin.estimation
        self._adwin.update(right)
        return before if self._adwin.drift_detected and self._adwin.estimation < before else None
