"""Which images a step learns from. It follows from the step's number, so resuming needs no state."""

from collections.abc import Sequence

import numpy as np

from minictl.data.boxes import Floats
from minictl.training.examples import Example

GOLDEN = (5**0.5 - 1) / 2
LEAST_SHARE = 1 / 3  # of the images drawn, for each class; less where there are many


def repeat_factors(examples: Sequence[Example], classes: int) -> Floats:
    """(images,) how often to draw each, so that its rarest class reaches the batches.

    LVIS takes the square root, with which five shots among 100,000 images would still hardly be seen.
    """
    present = [np.unique(example.objects.labels) for example in examples]
    shares = np.bincount(np.concatenate(present), minlength=classes) / len(examples)
    return np.array([(min(LEAST_SHARE, 1 / classes) / shares[labels]).max(initial=1) for labels in present])


class Sampler:
    def __init__(self, weights: Floats, batch: int, seed: int, rank: int = 0, ranks: int = 1) -> None:
        self._order = np.random.default_rng(seed).permutation(len(weights))
        self._starts = np.cumsum([0, *weights[self._order][:-1]]) / weights.sum()
        self._batch, self._rank, self._ranks = batch, rank, ranks

    def draws(self, step: int) -> list[tuple[int, int]]:
        """This rank's share of a step: each draw's number in the run, and its image.

        Strides of the golden ratio visit the images more evenly than chance does.
        """
        numbers = step * self._batch + np.arange(self._rank, self._batch, self._ranks)
        images = self._order[self._starts.searchsorted(numbers * GOLDEN % 1, side="right") - 1]
        return list(zip(numbers.tolist(), images.tolist(), strict=True))
