"""Noticing, without labels, that a model has stopped predicting a class, or that a class has run away."""

from collections.abc import Mapping, Sequence

LEAST_SHARE = 0.001  # below it, a class was never really there
KEPT = 0.1
LEAST_CHANGE = 0.01  # of all pixels, for a class to have run away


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


def runaways(before: Sequence[float], confidences: Sequence[float], now: Sequence[float], factor: float) -> list[int]:
    """The classes whose share has grown or shrunk by more than `factor` / confidence³.

    The less sure the first model was of a class, the further adaptation may rightly move it. A class that it never
    predicted has no confidence, and is free. Growth counts from at least 1%, as finding a class that was nearly missed
    multiplies its share many times.
    """
    found = []
    for index, (old, confidence, new) in enumerate(zip(before, confidences, now, strict=True)):
        larger, smaller = (new, max(old, LEAST_CHANGE)) if new > old else (old, new)
        if abs(new - old) > LEAST_CHANGE and larger * confidence**3 > factor * smaller:
            found.append(index)
    return found
