"""The order in which the starter learns: from the shots, then the sizes of boxes, then from the review."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from minictl.data.box_sizing import SAME_OBJECT_IOU, enough, size_errors
from minictl.data.boxes import Boxes, Floats
from minictl.data.images import ImageFile
from minictl.mining.candidates import find_candidates, resized
from minictl.mining.examples import Evidence, given_objects, rejections
from minictl.mining.lesson import HeldOut
from minictl.mining.look_fitting import Names
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import CUE_BIAS, RECIPE
from minictl.mining.refining import Drill
from minictl.mining.starter import StarterDetector
from minictl.mining.starter_fitting import Fit, Sample
from minictl.mining.taste import Shown, as_shown, fit_taste
from minictl.mining.tiles import Pane, homes
from minictl.mining.views import View, Viewer
from minictl.review.decisions import REJECTED_IOU, Reviewed


@dataclass(frozen=True)
class _Judged:
    """The reviewed boxes that one pane shows best."""

    pane: Pane
    given: Boxes  # as in the review
    proposed: Boxes  # as the proposer would draw them
    accepted: NDArray[np.bool_]  # (N,)
    teaches: NDArray[
        np.bool_
    ]  # (N,) a rejected duplicate of an accepted box shows a true object, and does not


def from_shots(
    viewer: Viewer, sample: Sample, shots: Sequence[tuple[Pane, Boxes]], evidence: Evidence, names: Names
) -> Prototypes:
    """The starter before any review, with its scores and its boxes measured against the shots."""
    prototypes = Fit(sample, evidence, names, {}).prototypes()
    detector, measured = StarterDetector(prototypes), list(enough(shots))
    found = [
        (boxes, find_candidates(view.pane, *detector(view)))
        for (_, boxes), view in zip(measured, viewer.views(pane for pane, _ in measured), strict=True)
        if view
    ]
    shifts, stretch = _shifts(found, sample.classes), np.exp(size_errors(found, sample.classes))
    return _calibrated(prototypes, *map(prototypes.vectors.new_tensor, (shifts, stretch)))


def _shifts(shots_and_found: Sequence[tuple[Boxes, Boxes]], classes: int) -> Floats:
    """(C,): less for a class whose shots score very high, so that its lookalikes stay under the threshold."""
    labels = np.concatenate([shots.labels for shots, _ in shots_and_found])
    scores = np.concatenate([shots.scores_among(found, SAME_OBJECT_IOU) for shots, found in shots_and_found])
    usual = np.array([np.median(scores[labels == label]) for label in range(classes)]).clip(1e-3, 1 - 1e-3)
    shifts = RECIPE.anchoring * (RECIPE.usual_shot_logit - RECIPE.temperature * np.log(usual / (1 - usual)))
    return shifts.clip(-RECIPE.most_shift, RECIPE.most_shift)


def from_review(
    viewer: Viewer,
    sample: Sample,
    given: Evidence,
    names: Names,
    unreviewed: Prototypes,
    review: Sequence[tuple[ImageFile, Reviewed]],
) -> tuple[Prototypes, list[HeldOut]]:
    """The starter after the review, and each reviewed box's score by one that was not told of its image.

    Shifts and stretch stay those of the shots. The held-out scores lack the refiner, which saw all images.
    """
    assert unreviewed.look
    shifts, stretch = unreviewed.look.bias - CUE_BIAS, unreviewed.look.stretch
    evidence, decided, shown = Evidence(given.shots, given.mirrored), {}, list[Shown]()
    folds: list[list[_Judged]] = [[] for _ in range(min(RECIPE.folds, len(review)))]
    for index, (image, reviewed) in enumerate(review):
        folds[index % len(folds)] += _judged(image, reviewed, stretch, viewer.tile)
        decided[image.digest] = Reviewed(
            *(resized(boxes, 1 / stretch, image.size) for boxes in (reviewed.accepted, reviewed.rejected))
        )
    for judged, view in _views(viewer, [judged for fold in folds for judged in fold]):
        evidence.accepted += given_objects(view, judged.proposed[judged.accepted], sample.head)
        evidence.rejected += rejections(view, judged.proposed[~judged.accepted & judged.teaches], sample.head)
        shown += as_shown(view, unreviewed, judged.proposed[judged.teaches], judged.accepted[judged.teaches])

    fit = Fit(sample, evidence, names, decided)

    def learnt(unseen: Container[str] = ()) -> Prototypes:
        taste = fit_taste([box for box in shown if box.image not in unseen], sample.classes)
        return _calibrated(fit.prototypes(unseen), shifts, stretch, taste)

    held_out, drill = list[HeldOut](), Drill(sample.head.patch, decided, sample.seed)
    for fold in folds:
        detector = StarterDetector(learnt({judged.pane.image.digest for judged in fold}))
        for judged, view in _views(viewer, fold):
            found = find_candidates(view.pane, *detector(view))
            held_out += _held_out(judged, found)
            drill.add(view, found, judged.proposed[judged.accepted])

    prototypes = learnt()
    if len(evidence.accepted) < RECIPE.refine_from:
        return prototypes, held_out
    for view in sample.views:
        if drill.wants(view):
            drill.add(view, find_candidates(view.pane, *StarterDetector(prototypes)(view)), Boxes.of())
    return replace(prototypes, refiner=drill.trained(sample.classes)), held_out


def _judged(image: ImageFile, reviewed: Reviewed, stretch: Tensor, tile: int | None) -> Iterator[_Judged]:
    given = Boxes.join([reviewed.accepted, reviewed.rejected])
    accepted = np.arange(len(given)) < len(reviewed.accepted)
    proposed, teaches = resized(given, 1 / stretch, image.size), accepted | ~given.repeats(reviewed.accepted)
    for pane, own in homes(image, given, tile):
        yield _Judged(pane, given[own], proposed[own], accepted[own], teaches[own])


def _views(viewer: Viewer, panes: Sequence[_Judged]) -> Iterator[tuple[_Judged, View]]:
    views = viewer.views(judged.pane for judged in panes)
    return ((judged, view) for judged, view in zip(panes, views, strict=True) if view)


def _held_out(judged: _Judged, found: Boxes) -> Iterator[HeldOut]:
    scores = judged.proposed.scores_among(found, REJECTED_IOU)
    columns = (judged.given.labels, judged.given.xyxy, judged.accepted, scores)
    for label, box, accepted, score in zip(*(column.tolist() for column in columns), strict=True):
        yield HeldOut(judged.pane.image.digest, label, tuple(box), accepted, score)


def _calibrated(
    prototypes: Prototypes, shifts: Tensor, stretch: Tensor, taste: Tensor | None = None
) -> Prototypes:
    assert prototypes.look
    return replace(
        prototypes,
        look=replace(prototypes.look, bias=prototypes.look.bias + shifts, stretch=stretch, taste=taste),
    )
