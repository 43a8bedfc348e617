"""The starter's second look: the head judges a proposal alone, and this judges it in its surroundings.

Each cue is a number for each proposal and class. Their weighted sum is the logit of the final score.
L: live proposals.  C: classes.  K: cues.  D: channels.  M: finds.  S: numbers of a shape.
Boxes are corners in 0..1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import elu, normalize

from minictl.mining.comining import box_features
from minictl.mining.recipe import CUE_WEIGHTS, RECIPE
from minictl.mining.views import View
from minictl.models.geometry import iou, share_inside, sides, stretched
from minictl.models.starter_head import StarterHead

# Bands beside a box's four sides, as corners in units of the box.
_BANDS = ((-0.3, 0, 0, 1), (1, 0, 1.3, 1), (0, -0.3, 1, 0), (0, 1, 1, 1.3))
_SIDES = [step / 2 for step in range(-9, 3)]  # logarithms, in units of the finest view


@dataclass(frozen=True)
class Glance:
    """What the head made of one view: the proposals that have any score."""

    view: View
    places: Tensor  # (L,) among the view's proposals
    descriptors: Tensor  # (L, D)
    probabilities: Tensor  # (L, C) the head's own
    scores: Tensor  # (L, C) after Eq. 4; 0 under the floor

    @property
    def boxes(self) -> Tensor:
        return self.view.outputs["boxes"][self.places]


@dataclass(frozen=True)
class SecondLook:
    """What each class's objects are like, as learnt from its examples and the sample of the pool."""

    patch_classifier: Tensor  # (1 + C, D + 1) with the bias last
    size: Tensor  # (C,) the mean of `log_size`
    size_spread: Tensor  # (C,)
    tokens: Tensor  # (C, D) the examples' mean token
    names: Tensor  # (C, D) in the proposer's space of text
    name_scaling: Tensor  # (2, D + 1) from a token to the shift and the scale of its match with a text
    name_level: Tensor  # (C,) how well the shots match their name
    name_trust: Tensor  # (C,) 0 for a name that does not find its own shots
    finds: Tensor  # (M, D) descriptors of the sample's best candidates
    find_scores: Tensor  # (M, C)
    find_images: Tensor  # (M,) by `image_number`
    weights: Tensor  # (K,)
    bias: Tensor  # (C,)
    stretch: Tensor  # (C, 2) from the width and height of a proposal to those that the user would draw
    taste: Tensor | None = None  # (C, K + S + 1) what a review adds, from the cues and the `shapes`

    def scores(self, cues: Tensor, glance: Glance) -> Tensor:
        """(L, C) from (L, C, K)."""
        return (self.logits(cues, glance) / RECIPE.temperature).sigmoid()

    def logits(self, cues: Tensor, glance: Glance) -> Tensor:
        logits = cues @ self.weights + self.bias
        if self.taste is None:
            return logits
        in_cues, in_shapes = self.taste.tensor_split([cues.shape[2]], dim=1)
        return logits + (cues * in_cues).sum(dim=2) + _affine(shapes(glance.view, glance.boxes), in_shapes)

    def cues(self, glance: Glance, head: StarterHead) -> Tensor:
        """(L, C, K), in the order of `CUE_WEIGHTS`."""
        scores = glance.scores
        cues = {
            "score": scores.clamp(min=1e-4).log(),
            "logit": glance.probabilities.logit(1e-4),
            "best_in_view": scores.amax(dim=0).expand_as(scores),
            **self._cover(glance, head),
            **self._sizes(glance),
            **self._likeness(glance, head),
            **_neighbours(glance),
        }
        return torch.stack([cues[name] for name in CUE_WEIGHTS], dim=-1)

    def _cover(self, glance: Glance, head: StarterHead) -> dict[str, Tensor]:
        """Each patch is classified alone. An object fills its box, and a part goes on beyond it."""
        patches, boxes = glance.view.outputs["patches"], glance.boxes
        logits = _affine(head.patch(patches.flatten(0, 1)), self.patch_classifier)
        chances = logits.softmax(dim=1)[:, 1:].unflatten(0, patches.shape[:2])
        bands = (boxes[:, :2].repeat(1, 2) + sides(boxes) * boxes.new_tensor(_BANDS)[:, None]).clamp(0, 1)
        beside = box_features(chances, bands.flatten(0, 1)).unflatten(0, (len(_BANDS), -1)).mean(dim=0)
        inside = box_features(chances, boxes)
        return {
            "cover": inside,
            "log_cover": (inside + 0.02).log(),
            "cover_of_centre": box_features(chances, stretched(boxes, 0.5)),
            "spill": beside / (inside + 0.05),
        }

    def _sizes(self, glance: Glance) -> dict[str, Tensor]:
        deviations = (log_size(glance.view, glance.boxes)[:, None] - self.size) / self.size_spread
        return {
            "too_small": deviations.clamp(max=0).square().log1p(),
            "too_large": deviations.clamp(min=0).square().log1p(),
        }

    def _likeness(self, glance: Glance, head: StarterHead) -> dict[str, Tensor]:
        """To the name, to the finds in other images, and to the examples, which the head overrates."""
        tokens = glance.view.outputs["tokens"][glance.places]
        match = name_match(tokens, head.embed, self.names, self.name_scaling)
        elsewhere = self.find_images != image_number(glance.view.image.digest)
        likeness = (glance.descriptors @ self.finds.T).where(elsewhere, -torch.inf)
        nearest = likeness.topk(min(RECIPE.nearest_finds, len(self.finds)), dim=1).indices
        votes = (self.find_scores * elsewhere[:, None])[nearest].sum(dim=1)
        return {
            "name": self.name_trust * (match - self.name_level).clamp(-6, 3),
            "like_finds": votes / RECIPE.nearest_finds,
            "like_examples": glance.descriptors[:, : self.tokens.shape[1]] @ self.tokens.T,
        }


def _neighbours(glance: Glance) -> dict[str, Tensor]:
    """Many proposals agree on a true object, and the objects of one image resemble each other."""
    overlaps, inside = iou(glance.boxes, glance.boxes), share_inside(glance.boxes, glance.boxes)
    chances = glance.probabilities * (glance.scores > 0)
    same, near = (overlaps > 0.5).float().fill_diagonal_(0), (overlaps > 0.2).float()
    apart = (inside.maximum(inside.T) < 0.3).float()
    unit, sure = normalize(glance.descriptors), glance.scores**4
    return {
        "support": (same @ chances).log1p(),
        "agreement": (near * overlaps) @ chances**2 / (near @ chances**2).clamp(min=1e-12),
        "like_neighbours": (apart * (unit @ unit.T)) @ sure / (apart @ sure + 0.01),
    }


def log_size(view: View, boxes: Tensor) -> Tensor:
    """(N,) on one scale for all of a run's views."""
    return _log_sides(view, boxes).mean(dim=1)


def shapes(view: View, boxes: Tensor) -> Tensor:
    """(N, S): how near a box is to each width and height of a grid, and whether it touches an edge."""
    logs = _log_sides(view, boxes).clamp(_SIDES[0], _SIDES[-1])
    across, down = normalize(
        (-(((logs[..., None] - logs.new_tensor(_SIDES)) / 0.5) ** 2)).exp(), dim=2
    ).unbind(1)
    at_an_edge = on_border(boxes).any(dim=1, keepdim=True)
    return torch.cat([(across[:, :, None] * down[:, None]).flatten(1), at_an_edge], dim=1)


def on_border(boxes: Tensor) -> Tensor:
    """(N, 4): which edges lie on the view's own."""
    return (boxes - 0.5).abs() > 0.5 - RECIPE.seam_margin


def _log_sides(view: View, boxes: Tensor) -> Tensor:
    return ((boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3) * boxes.new_tensor(view.extent)).log()


def name_match(tokens: Tensor, embed: Callable[[Tensor], Tensor], names: Tensor, scaling: Tensor) -> Tensor:
    """(N, C): OWL-ViT's own logit for each token and text."""
    shift, scale = _affine(tokens, scaling).split(1, dim=1)
    return (normalize(embed(tokens)) @ names.T + shift) * (elu(scale) + 1)


def image_number(digest: str) -> int:
    return int(digest[:15], 16)


def _affine(features: Tensor, layer: Tensor) -> Tensor:
    return features @ layer[:, :-1].T + layer[:, -1]
