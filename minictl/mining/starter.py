"""The starter detector: frozen proposals, a head that scores each, and a second look at those it keeps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from minictl.mining.candidates import co_mined
from minictl.mining.examples import describe
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.refining import refined
from minictl.mining.second_look import Glance
from minictl.mining.views import View


@dataclass(frozen=True)
class StarterDetector:
    prototypes: Prototypes
    co_mining: bool = True

    def __call__(self, view: View) -> tuple[Tensor, Tensor]:
        glance = self.glance(view)
        boxes, scores, refiner = glance.boxes, self.scores(glance), self.prototypes.refiner
        return refined(refiner, view, boxes, scores) if refiner else (boxes, scores)

    def glance(self, view: View, descriptors: Tensor | None = None) -> Glance:
        """The head's scores. `descriptors` are the view's, if they are at hand."""
        head = self.prototypes.head
        assert head
        descriptors = describe(view, head) if descriptors is None else descriptors
        chances = head(descriptors)
        # The floor is on the head's score: Eq. 4's root would lift the background over it.
        scores = chances * (chances >= RECIPE.score_floor)
        if self.co_mining:
            scores = co_mined(scores, head.patch_part(descriptors), self.prototypes)
        live = scores.any(dim=1).nonzero()[:, 0]
        return Glance(view, live, descriptors[live], chances[live], scores[live])

    def scores(self, glance: Glance) -> Tensor:
        """(L, C) after the second look."""
        look, head = self.prototypes.look, self.prototypes.head
        if not (look and head and len(glance.places)):
            return glance.scores
        second = look.scores(look.cues(glance, head), glance)
        return torch.where((glance.scores > 0) & (second >= RECIPE.least_score), second, 0)
