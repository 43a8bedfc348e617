"""Where a reviewer departs from the second look: in what each class's boxes should be like, and their shape.

The head learns from the review what the objects look like. It cannot learn that this person rejects a box
that the image's edge cuts, or one that is too long for its class.

N: reviewed boxes.  C: classes.  K: cues.  S: the numbers that describe a shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from minictl.data.boxes import Boxes
from minictl.mining.examples import in_unit_square
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.second_look import shapes
from minictl.mining.starter import StarterDetector
from minictl.mining.views import View
from minictl.models.geometry import iou

SHOWN_IOU = 0.6  # voting has moved the box that was shown away from its proposal
OFFSET_SPREAD, SLOPE_SPREAD = 2.0, 0.3  # of a class's logits as a whole, which changes no order


@dataclass(frozen=True)
class Shown:
    """A reviewed box, as the starter saw it before any review."""

    image: str  # its digest
    label: int
    accepted: bool
    logit: Tensor
    cues: Tensor  # (K,)
    shape: Tensor  # (S,)


def as_shown(view: View, starter: Prototypes, boxes: Boxes, accepted: NDArray[np.bool_]) -> list[Shown]:
    """Of a view's reviewed boxes. One that was no candidate says nothing of the starter's scores."""
    glance, look, labels = StarterDetector(starter).glance(view), starter.look, boxes.labels.tolist()
    if not (look and starter.head and len(glance.places)):
        return []
    cues = look.cues(glance, starter.head)
    shown = (iou(in_unit_square(view, boxes), glance.boxes) > SHOWN_IOU) & (glance.scores.T[labels] > 0)
    logits, places = look.logits(cues, glance).T[labels].where(shown, -torch.inf).max(dim=1)
    own = shapes(view, glance.boxes[places])
    return [
        Shown(view.image.digest, label, right, logit, cues[place, label].clone(), shape)
        for label, right, logit, place, shape in zip(
            labels, accepted.tolist(), logits, places, own, strict=True
        )
        if logit.isfinite()
    ]


def fit_taste(judged: Sequence[Shown], classes: int) -> Tensor | None:
    """(C, K + S + 1) with the bias last: what to add to the second look's logit.

    It is a logistic regression on top of the logits that were shown, with a prior that holds it near 0.
    """
    if len(judged) < 2:
        return None
    shown, cues, shape = (
        torch.stack([getattr(one, name) for one in judged]) for name in ("logit", "cues", "shape")
    )
    labels = torch.tensor([one.label for one in judged], device=shown.device)
    right = shown.new_tensor([one.accepted for one in judged])
    features = torch.cat([cues, shape], dim=1)
    deviations = (cues.var(dim=0) + 1 / len(judged)).sqrt()  # a few like boxes say little of a cue's range
    spreads = torch.cat(
        [RECIPE.taste_in_cues / deviations, torch.full_like(shape[0], RECIPE.taste_in_shapes)]
    )
    is_cue = torch.arange(len(spreads), device=shown.device) < cues.shape[1]
    centred = features - features.mean(dim=0)
    own, shared, overall = unknowns = [
        shown.new_zeros(size, requires_grad=True)
        for size in ((classes, len(spreads)), (len(spreads),), (2, classes))
    ]

    def weights() -> Tensor:
        return (own + shared * is_cue) * spreads

    def loss() -> Tensor:
        optimiser.zero_grad()
        offset, slope = overall[:, labels]
        logits = shown * (1 + SLOPE_SPREAD * slope) + OFFSET_SPREAD * offset
        logits += (centred * weights()[labels]).sum(dim=1)
        total = binary_cross_entropy_with_logits(logits, right, reduction="sum")
        total += sum(one.square().sum() for one in unknowns) / 2
        total.backward()
        return total

    optimiser = torch.optim.LBFGS(unknowns, max_iter=100, line_search_fn="strong_wolfe")
    optimiser.step(loss)
    learnt = weights().detach()
    return torch.cat([learnt, -(learnt @ features.mean(dim=0))[:, None]], dim=1)
