"""How long jobs report their progress without printing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a step, the work done so far, and the step's total."""


def silent(step: str, done: int, total: int) -> None:
    """Report nothing."""
