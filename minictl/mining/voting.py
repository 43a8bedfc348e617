"""What NMS would throw away: the proposals around a box have a say in its edges and its score.

P: proposals.  N: the survivors of NMS.  Boxes are corners.
"""

from torch import Tensor

from minictl.mining.recipe import RECIPE
from minictl.models.geometry import iou


def voted(survivors: Tensor, proposals: Tensor, scores: Tensor) -> Tensor:
    """(N, 4): for each survivor, the mean of the proposals on it, by their (N, P) scores as its class."""
    overlaps = iou(survivors, proposals)
    votes = overlaps * (overlaps > RECIPE.vote_iou) * scores**RECIPE.vote_power
    total = votes.sum(dim=1, keepdim=True)
    return (votes @ proposals / total).where(total > 0, survivors)


def against_rivals(survivors: Tensor, scores: Tensor) -> Tensor:
    """(N,): each score times 1 - d, where the same box scores higher by d as another class."""
    if not len(survivors):
        return scores
    best = ((iou(survivors, survivors) > RECIPE.rival_iou) * scores).amax(dim=1)
    return scores * (1 - (best - scores).relu())
