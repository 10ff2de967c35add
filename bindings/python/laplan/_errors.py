"""The exceptions. A file that cannot be read is an OSError, and a plan that does not fit a MemoryError."""

from collections.abc import Sequence
from typing import Any


class Error(Exception):
    """The base of Laplan's own exceptions."""


class PlanError(Error, ValueError):
    """The plan has a mistake, is damaged, or cannot be scheduled."""


class UsageError(Error, ValueError):
    """An argument is wrong, or the call came out of order."""


class CudaError(Error, RuntimeError):
    """CUDA could not be used, or refused a call."""


class ItemFailed(Error, ArithmeticError):
    """The first item of the batch that failed. Its floats are NaN, and the other items' results are good."""

    def __init__(self, message: str, step: str, item: Sequence[int], info: int, replay: int) -> None:
        super().__init__(message, step, item, info, replay)
        self.step = step
        """The step that reported it."""
        self.item = tuple(item)
        """Its index along each batch axis of that step."""
        self.info = info
        """LAPACK's positive `info`, or a negative code for another cause."""
        self.replay = replay
        """How many replays had finished before the one that failed."""
        self.results: dict[str, Any] = {}
        """What the call would have returned."""

    def __str__(self) -> str:
        return str(self.args[0])
