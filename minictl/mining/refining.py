"""Tightening the proposer's boxes, with a network that learns from the review and the surest finds.

Those boxes are loose too, but each in its own way, so what the network can learn of them is where such
objects end. N: boxes.  P: proposals.  C: classes.  Tensors of boxes are corners in 0..1.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from minictl.data.boxes import Boxes
from minictl.mining.examples import in_unit_square
from minictl.mining.recipe import RECIPE
from minictl.mining.second_look import on_border
from minictl.mining.tiles import Pane
from minictl.mining.views import View
from minictl.models.box_refiner import MIRRORS, BoxRefiner, moved
from minictl.models.geometry import sides
from minictl.models.muon import Muon
from minictl.models.starter_head import Whitening
from minictl.review.decisions import UNREVIEWED, Reviewed

RAMP, WEIGHT_DECAY = 20, 0.05


def refined(refiner: BoxRefiner, view: View, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """(P, 4) boxes part of the way to where the refiner puts them, and (P, C) scores less for a long way."""
    live = scores.any(dim=1)
    boxes, scores = boxes[live], scores[live]
    offsets = refiner.offsets(view.outputs["patches"], boxes)
    misfits = offsets.abs().mean(dim=1, keepdim=True) - RECIPE.usual_misfit
    # An edge on the view's border stays: a box that a seam cuts must still be known for one.
    return (
        moved(boxes, RECIPE.refiner_share * offsets * ~on_border(boxes)),
        scores ** (RECIPE.misfit_penalty * misfits).exp(),
    )


@dataclass(frozen=True)
class _Exercise:
    """One view's objects."""

    reduced: Tensor  # its patches, by `BoxRefiner.reduced`
    boxes: Tensor  # (N, 4)
    labels: Tensor  # (N,)
    weights: Tensor  # (N,) 1 for an accepted box


class Drill:
    """Gathers objects, and teaches a refiner to bring shaken copies of their boxes back."""

    def __init__(self, whitening: Whitening, decided: Mapping[str, Reviewed], seed: int) -> None:
        self._decided, self._device, self._seed = decided, whitening.mean.device, seed
        self._exercises: dict[Pane, _Exercise] = {}
        with _seeded(self._device, self._seed):
            self._refiner = BoxRefiner.upon(whitening)

    def wants(self, view: View) -> bool:
        return view.pane not in self._exercises and len(self._exercises) < RECIPE.refiner_views

    def add(self, view: View, found: Boxes, accepted: Boxes) -> None:
        found = found[~self._decided.get(view.image.digest, UNREVIEWED).settles(found)]
        objects = Boxes.join([accepted, found[found.scores > RECIPE.weighs_from]])
        if len(objects) and self.wants(view):
            boxes = in_unit_square(view, objects).clamp(0, 1)
            sureness = np.interp(objects.scores, (RECIPE.weighs_from, RECIPE.weighs_fully), (0, 1))
            self._exercises[view.pane] = _Exercise(
                self._refiner.reduced(view.outputs["patches"]),
                boxes,
                torch.as_tensor(objects.labels, device=boxes.device),
                boxes.new_tensor(sureness**4),
            )

    def trained(self, classes: int) -> BoxRefiner:
        with _seeded(self._device, self._seed):
            return _train(self._refiner, list(self._exercises.values()), classes)


@contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    """The same review gives the same boxes, and the caller's random numbers go on as they would have."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def _train(refiner: BoxRefiner, exercises: Sequence[_Exercise], classes: int) -> BoxRefiner:
    # Neither a common class nor a crowded view may take most of the steps.
    totals = torch.stack([one.labels.bincount(one.weights, classes) for one in exercises]).sum(dim=0)
    chances = [one.weights / (1 + totals[one.labels]).sqrt() for one in exercises]
    of_views = torch.stack([own.sum() for own in chances]).sqrt()

    inner = {layer.weight for layer in (refiner.narrow, refiner.mix, refiner.halve, refiner.hidden)}
    optimisers = [
        Muon([{"params": [weight for weight in refiner.parameters() if weight in inner]}], WEIGHT_DECAY),
        torch.optim.AdamW([weight for weight in refiner.parameters() if weight not in inner]),
    ]
    for step in range(RECIPE.refiner_steps):
        drawn = of_views.multinomial(RECIPE.views_a_step, replacement=True).tolist()
        parts = [_shaken(refiner, exercises[index], chances[index]) for index in drawn]
        crops, boxes, wanted = map(torch.cat, zip(*parts, strict=True))
        smooth_l1_loss(refiner(crops, boxes, MIRRORS[step % len(MIRRORS)]), wanted, beta=0.05).backward()
        share = min(1, (step + 1) / RAMP) * (1 - step / RECIPE.refiner_steps)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = share * RECIPE.refiner_rate
            optimiser.step()
            optimiser.zero_grad()
    return refiner.eval().requires_grad_(False)


def _shaken(refiner: BoxRefiner, exercise: _Exercise, chances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The crops of shaken boxes, those boxes, and the offsets that would bring them back."""
    true = exercise.boxes[chances.multinomial(RECIPE.boxes_a_view, replacement=True)]
    boxes = moved(true, RECIPE.shake * torch.randn_like(true))
    return refiner.crops(exercise.reduced, boxes), boxes, (true - boxes) / sides(boxes).clamp(min=1e-3)
