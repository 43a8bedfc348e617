"""The softmax regression of the starter. It begins at zero, and so needs no seed.

N: rows.  C: classes.  D: features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from minictl.models.losses import class_errors

type Group = tuple[Tensor, Tensor, float]  # (N, D) rows, a (C,) mask of their right classes, and their weight


def softmax_regression(groups: Sequence[Group], l2: float) -> Tensor:
    """(C, D + 1), with the bias last."""
    rows, classes, group_weights = zip(*groups, strict=True)
    features = torch.cat(rows)
    sizes = torch.tensor([len(group) for group in rows], device=features.device)
    right = torch.stack(classes).repeat_interleave(sizes, dim=0)
    weights = features.new_tensor(group_weights).repeat_interleave(sizes)
    layer = features.new_zeros(right.shape[1], features.shape[1] + 1, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [layer], max_iter=60, history_size=10, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        errors = class_errors((layer[:, :-1] @ features.T).T + layer[:, -1], right)
        total = (errors @ weights + l2 * layer[:, :-1].square().sum()) / weights.sum()
        total.backward()
        return total

    optimiser.step(loss)
    return layer.detach()
