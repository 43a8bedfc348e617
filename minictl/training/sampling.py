"""Which images a step learns from. It follows from the step's number, so resuming needs no state."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from minictl.data.boxes import Floats
from minictl.training.examples import Example

GOLDEN, SILVER = (5**0.5 - 1) / 2, 2**0.5 - 1
LEAST_SHARE = 1 / 3  # of the images drawn, for each class; less where there are many


def repeat_factors(examples: Sequence[Example], classes: int) -> Floats:
    """(images,) how often to draw each, so that its rarest class reaches the batches.

    LVIS takes the square root, with which five shots among 100,000 images would still hardly be seen.
    """
    present = [np.unique(example.objects.labels) for example in examples]
    shares = np.bincount(np.concatenate(present), minlength=classes) / len(examples)
    return np.array([(min(LEAST_SHARE, 1 / classes) / shares[labels]).max(initial=1) for labels in present])


class Sampler:
    def __init__(
        self,
        weights: Floats,
        batch: int,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
        groups: NDArray[np.bool_] | None = None,
    ) -> None:
        """All the images of a step come from one of the two `groups`."""
        order = np.random.default_rng(seed).permutation(len(weights))
        second = np.zeros(len(weights), bool) if groups is None else groups
        self._order = order[np.argsort(second[order], kind="stable")]
        self._starts = np.cumsum([0, *weights[self._order][:-1]]) / weights.sum()
        self._border = weights[~second].sum() / weights.sum()
        self._batch, self._rank, self._ranks = batch, rank, ranks

    def draws(self, step: int) -> list[tuple[int, int]]:
        """This rank's share of a step: each draw's number in the run, and its image.

        Irrational strides visit the groups and the images more evenly than chance does.
        """
        numbers = step * self._batch + np.arange(self._rank, self._batch, self._ranks)
        low, high = (0, self._border) if step * SILVER % 1 < self._border else (self._border, 1)
        places = self._starts.searchsorted(low + (high - low) * (numbers * GOLDEN % 1), side="right") - 1
        return list(zip(numbers.tolist(), self._order[places].tolist(), strict=True))
