"""Choosing which candidates to keep: MINI's Eq. 5, and the default that serves rare and common classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from minictl import paper
from minictl.data.boxes import Boxes, Floats
from minictl.data.dataset import Category
from minictl.errors import MinictlError, some
from minictl.hashing import fingerprint
from minictl.mining.recipe import RECIPE
from minictl.mining.store import MinedImage, Result
from minictl.mining.tiles import levels
from minictl.review.decisions import UNREVIEWED, Decision, Reviewed, by_image
from minictl.review.precision import Estimate, cut_for_precision, judged_scores
from minictl.run import Rule


def adaptive_threshold(scores: Floats, alpha: float) -> float:
    """The lowest score to keep for one class: mean + alpha * deviation (MINI, Eq. 5)."""
    return float(scores.mean() + alpha * scores.std())


def default_threshold(scores: Floats, views: int, shots: int) -> float:
    """The lowest score to keep for one class: higher the rarer the class is among the images, or their tiles.

    The head weighs every class alike, so its scores know nothing of how common each is, and the same
    score is likelier right in a common class. All scores run lower when there are few shots.
    """
    scale = 1 - RECIPE.cut_relief / shots
    per_view = (np.count_nonzero(scores > scale * RECIPE.confident) + 1) / views
    return round(float(scale * min(RECIPE.highest_cut, RECIPE.cut / per_view**RECIPE.rarity_exponent)), 3)


@dataclass(frozen=True)
class Verdicts:
    """One image's candidates under the rule, but for those that the review settles; and its review."""

    kept: Boxes
    left_out: Boxes
    accepted: Boxes
    rejected: Boxes

    @property
    def mined(self) -> Boxes:
        """What mined.json holds."""
        return Boxes.join([self.accepted, self.kept])


@dataclass(frozen=True)
class Selection:
    """A result's candidates in one array, image after image, and which of them a rule keeps."""

    result: Result
    rule: Rule
    review: dict[str, Reviewed]  # by digest
    boxes: Boxes
    starts: NDArray[np.int64]  # (images + 1,) where each image's candidates begin
    open: NDArray[np.bool_]  # not settled by the review
    kept: NDArray[np.bool_]  # of the open ones
    ranked: list[NDArray[np.int64]]  # by class: the places of the open ones, best first
    thresholds: list[float | None]  # by class; Eq. 5 gives none for a class without candidates
    precisions: list[Estimate | None]  # by class, under --precision

    def verdicts(self, index: int) -> Verdicts:
        mined, own = self.result.images[index], slice(*self.starts[index : index + 2])
        kept, reviewed = self.kept[own], self.review.get(mined.image.digest, UNREVIEWED)
        left_out, accepted = mined.candidates[self.open[own] & ~kept], reviewed.accepted
        if len(accepted):  # it may have been made a shot since
            accepted = accepted[~accepted.repeats(mined.known)]
        return Verdicts(mined.candidates[kept], left_out, accepted, reviewed.rejected)

    def by_image(self) -> Iterator[tuple[MinedImage, Verdicts]]:
        return ((mined, self.verdicts(index)) for index, mined in enumerate(self.result.images))

    @cached_property
    def reviewed(self) -> list[int]:
        """The places of the images that have a decision."""
        return [index for index, mined in enumerate(self.result.images) if mined.image.digest in self.review]

    @cached_property
    def mined(self) -> list[Boxes]:
        """Each image's boxes in mined.json."""
        places = np.flatnonzero(self.kept)
        kept = self.boxes[places]
        mined = [kept[start:end] for start, end in pairwise(places.searchsorted(self.starts).tolist())]
        for index in self.reviewed:
            mined[index] = self.verdicts(index).mined
        return mined

    @property
    def key(self) -> str:
        """A hash of the mined boxes."""
        mined = Boxes.join(self.mined)
        return fingerprint(mined.xyxy.tobytes(), mined.labels.tobytes())


def select(result: Result, rule: Rule, decisions: Sequence[Decision] = ()) -> Selection:
    lesson = result.about.lesson
    _check_names(rule, lesson.classes)
    if preset := result.about.preset:
        alpha = paper.ALPHA if rule.alpha is None else rule.alpha
        rule = replace(rule, alpha=alpha, max_per_class=rule.max_per_class or paper.MOST_A_CLASS[preset])
    review = by_image(decisions, lesson.classes)
    boxes = Boxes.join(mined.candidates for mined in result.images)
    starts = np.cumsum([0, *(len(mined.candidates) for mined in result.images)])
    selection = Selection(
        result, rule, review, boxes, starts, np.ones(len(boxes), bool), np.zeros(len(boxes), bool), [], [], []
    )
    for index in selection.reviewed:
        mined = result.images[index]
        selection.open[starts[index] : starts[index + 1]] = ~review[mined.image.digest].settles(
            mined.candidates
        )
    judged = judged_scores(result, review) if rule.precision else {}
    views = sum(len(levels(mined.image.size, lesson.tile)[0]) for mined in result.images)
    by_class = np.split(
        boxes.labels.astype(np.int16).argsort(kind="stable"),  # a radix sort
        np.bincount(boxes.labels, minlength=len(lesson.classes)).cumsum()[:-1],
    )

    for label, (category, shots) in enumerate(zip(lesson.classes, lesson.shot_counts, strict=True)):
        every_score = boxes.scores[by_class[label]]
        ranked = by_class[label][np.argsort(-every_score, kind="stable")]
        ranked = ranked[selection.open[ranked]]
        scores = boxes.scores[ranked]
        cut, estimate = rule.scores.get(category.name, rule.scores.get("")), None
        if cut is None and rule.precision:
            estimate = cut_for_precision(rule.precision, judged.get(label, []), scores)
            cut = estimate.cut
        if cut is None and rule.alpha is None:
            cut = result.about.default_cut or default_threshold(every_score, views, shots)
        elif cut is None and rule.alpha is not None and len(every_score):
            cut = adaptive_threshold(every_score, rule.alpha)
        # The mean of equal scores can exceed them by a rounding.
        passed = ranked[scores >= (cut or 0) - 1e-12]
        if rule.max_per_class and len(passed) > rule.max_per_class:
            passed = passed[: rule.max_per_class]
            cut = float(boxes.scores[passed[-1]])
        selection.kept[passed] = True
        selection.ranked.append(ranked)
        selection.thresholds.append(cut)
        selection.precisions.append(estimate)
    return selection


def describe(rule: Rule) -> str:
    """A rule in a few words."""
    parts = [f"{name or 'any class'} from score {score:g}" for name, score in rule.scores.items()]
    if "" not in rule.scores:
        usual = "the default threshold" if rule.alpha is None else f"Eq. 5 with alpha {rule.alpha:g}"
        parts.append(
            f"precision {rule.precision:g} where the review can tell, else {usual}"
            if rule.precision
            else usual
        )
    if rule.max_per_class:
        parts.append(f"at most {rule.max_per_class} a class")
    return "; ".join(parts)


def announce_rule(selection: Selection) -> None:
    """Under a paper preset, where the selection is not the paper's."""
    if preset := selection.result.about.preset:
        papers = Rule(paper.ALPHA, paper.MOST_A_CLASS[preset])
        paper.announce_departures(selection_by=(describe(selection.rule), describe(papers)))


def _check_names(rule: Rule, classes: Sequence[Category]) -> None:
    names = [category.name for category in classes]
    if unknown := rule.scores.keys() - {"", *names}:
        raise MinictlError(
            f"--score names {some(sorted(unknown))}, but the run's classes are {some(names, 20)}."
        )
