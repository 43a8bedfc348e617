"""Choosing which candidates to keep: MINI's Eq. 5, and the default that serves rare and common classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from minictl.data.boxes import Boxes, Floats
from minictl.data.dataset import Category
from minictl.errors import MinictlError, some
from minictl.mining.recipe import RECIPE
from minictl.mining.store import MinedImage, Result
from minictl.run import Rule


def adaptive_threshold(scores: Floats, alpha: float) -> float:
    """The lowest score to keep for one class: mean + alpha * deviation (MINI, Eq. 5)."""
    return float(scores.mean() + alpha * scores.std())


def default_threshold(scores: Floats, images: int, shots: int) -> float:
    """The lowest score to keep for one class: higher the rarer the class is among the images.

    The head weighs every class alike, so its scores know nothing of how common each is, and the same
    score is likelier right in a common class. All scores run lower when there are few shots.
    """
    scale = 1 - RECIPE.cut_relief / shots
    per_image = (np.count_nonzero(scores > scale * RECIPE.confident) + 1) / images
    return round(float(scale * min(RECIPE.highest_cut, RECIPE.cut / per_image**RECIPE.rarity_exponent)), 3)


@dataclass(frozen=True)
class Selection:
    """A result's candidates in one array, image after image, and which of them a rule keeps."""

    result: Result
    boxes: Boxes
    starts: NDArray[np.int64]  # (images + 1,) where each image's candidates begin
    kept: NDArray[np.bool_]
    thresholds: list[float | None]  # by class; Eq. 5 gives none for a class without candidates

    def by_image(self) -> Iterator[tuple[MinedImage, Boxes]]:
        """Each image with its kept boxes."""
        for mined, start, end in zip(self.result.images, self.starts, self.starts[1:], strict=False):
            yield mined, mined.candidates[self.kept[start:end]]

    def ranked(self, label: int) -> NDArray[np.int64]:
        """The places of a class's candidates, best first."""
        own = np.flatnonzero(self.boxes.labels == label)
        return own[np.argsort(-self.boxes.scores[own], kind="stable")]


def select(result: Result, rule: Rule) -> Selection:
    lesson = result.about.lesson
    _check_names(rule, lesson.classes)
    boxes = Boxes.join(mined.candidates for mined in result.images)
    starts = np.cumsum([0, *(len(mined.candidates) for mined in result.images)])
    selection = Selection(result, boxes, starts, np.zeros(len(boxes), bool), [])
    for label, (category, shots) in enumerate(zip(lesson.classes, lesson.shot_counts, strict=True)):
        ranked = selection.ranked(label)
        scores = boxes.scores[ranked]
        cut = rule.scores.get(category.name, rule.scores.get(""))
        if cut is None and rule.alpha is None:
            cut = default_threshold(scores, len(result.images), shots)
        elif cut is None and rule.alpha is not None and len(scores):
            cut = adaptive_threshold(scores, rule.alpha)
        passed = ranked[
            scores >= (cut or 0) - 1e-12
        ]  # the mean of equal scores can exceed them by a rounding
        if rule.max_per_class and len(passed) > rule.max_per_class:
            passed = passed[: rule.max_per_class]
            cut = float(boxes.scores[passed[-1]])
        selection.kept[passed] = True
        selection.thresholds.append(cut)
    return selection


def describe(rule: Rule) -> str:
    """A rule in a few words."""
    parts = [f"{name or 'any class'} from score {score:g}" for name, score in rule.scores.items()]
    if "" not in rule.scores:
        parts.append("the default threshold" if rule.alpha is None else f"Eq. 5 with alpha {rule.alpha:g}")
    if rule.max_per_class:
        parts.append(f"at most {rule.max_per_class} a class")
    return "; ".join(parts)


def _check_names(rule: Rule, classes: Sequence[Category]) -> None:
    names = [category.name for category in classes]
    if unknown := rule.scores.keys() - {"", *names}:
        raise MinictlError(
            f"--score names {some(sorted(unknown))}, but the run's classes are {some(names, 20)}."
        )
