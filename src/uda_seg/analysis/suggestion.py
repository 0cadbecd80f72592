"""Choosing the images to label: evenly over the target, and away from those that have labels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from uda_seg.data.domain import Domain
from uda_seg.data.listing import Sample, spread
from uda_seg.errors import UserError
from uda_seg.inference.trained_on import LabelledData, Unseen


class Suggestion(NamedTuple):
    stretches: list[list[Sample]]  # of the candidates, in order; each stands behind one chosen image
    candidates: int
    left_out: list[str]  # the names of those that have labels already

    @property
    def samples(self) -> list[Sample]:
        return [stretch[len(stretch) // 2] for stretch in self.stretches]


def suggest_images(
    domain: Domain, samples: list[Sample], runs: Sequence[LabelledData], count: int, most: int
) -> Suggestion:
    """Considers at most `most` of the samples, so that time and memory do not grow with the target."""
    samples = spread(samples, most)
    unseen = Unseen.of(runs, domain, samples)
    if not unseen.are_left_out:
        raise UserError("All of these images have been trained on with labels. Give others as input=.")
    chosen = unlabelled_stretches([sample not in unseen.samples for sample in samples], count)
    return Suggestion([samples[each] for each in chosen], len(unseen.samples), unseen.trained_on)


def unlabelled_stretches(labelled: Sequence[bool], count: int) -> list[slice]:
    """Cuts a sequence into enough equal stretches for `count` of them to hold nothing labelled, and gives those."""
    parts = min(count + sum(labelled), len(labelled))
    stretches = [slice(*ends) for ends in pairwise(len(labelled) * part // parts for part in range(parts + 1))]
    return spread([each for each in stretches if not any(labelled[each])], count)
