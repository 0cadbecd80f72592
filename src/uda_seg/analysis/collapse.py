"""Noticing, without labels, that a model has stopped predicting a class."""

from collections.abc import Mapping, Sequence

LEAST_SHARE = 0.001  # below it, a class was never really there
KEPT = 0.1


def collapsed(shares: Mapping[int, Sequence[float]]) -> dict[int, int]:
    """From each class's share of the target by step: the classes that have collapsed, and the last step before.

    A class has collapsed if its latest share is under a tenth of its largest. It was healthy while it had half.
    """
    steps = sorted(shares)
    found = {}
    for index, history in enumerate(zip(*(shares[step] for step in steps), strict=True)):
        peak = max(history)
        if peak >= LEAST_SHARE and history[-1] < KEPT * peak:
            found[index] = max(step for step, share in zip(steps, history, strict=True) if share >= peak / 2)
    return found
