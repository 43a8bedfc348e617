"""Co-mining with the offline discriminator: MINI's Eq. 2, 3 and 4.

N: boxes.  C: classes.  D: channels.  h, w: patches.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot


def box_features(patches: Tensor, boxes: Tensor) -> Tensor:
    """(N, D) from an (h, w, D) map and (N, 4) corners in 0..1: the RoIAlign of Eq. 2 and 3, to one cell.

    It is the exact mean over the box, as one matrix product.
    """
    return cell_shares(boxes, *patches.shape[:2]) @ patches.flatten(0, 1)


def cell_shares(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """(N, h * w): the share of each box that lies in each cell of a grid."""

    def shares(start: Tensor, end: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=boxes.device)
        covered = (end[:, None].minimum(edges[1:]) - start[:, None].maximum(edges[:-1])).clamp(min=0)
        return normalize(covered, p=1)

    x1, y1, x2, y2 = boxes.T
    return (shares(y1, y2, rows)[:, :, None] * shares(x1, x2, columns)[:, None]).flatten(1)


def class_prototypes(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(C, D): the mean feature of each class's shots (MINI, Eq. 2)."""
    members = one_hot(labels, classes).T.to(features.dtype)
    return members @ features / members.sum(dim=1, keepdim=True)


def cosine_similarity(features: Tensor, prototypes: Tensor, temperature: float = 1) -> Tensor:
    """(N, C): how much each box looks like each prototype (MINI, Eq. 3), clamped at 0 for Eq. 4's root."""
    return temperature * (normalize(features) @ normalize(prototypes).T).clamp(min=0)


def calibrate(scores: Tensor, cosines: Tensor) -> Tensor:
    """(N, C): the geometric mean of the detector's score and the discriminator's (MINI, Eq. 4)."""
    return (scores * cosines).sqrt()
