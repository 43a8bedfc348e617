"""Muon (Jordan et al., 2024): each step of a layer's weights is its momentum, made orthogonal.

A few directions hold most of a gradient, and AdamW spends a short schedule on them. Muon moves along all.
torch's own takes no convolutions, and computes in bf16, which many CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
USUAL_STEP = 0.2  # AdamW's root mean square at a learning rate of 1, so that one rate serves both
ITERATIONS, POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)  # Newton-Schulz's, with Jordan's coefficients
FAINT = 1e-7  # a matrix of less than this norm is not brought to full size
NOTHING = 1e-12  # a dead unit's momentum fades towards denormal numbers, which stall some CPUs


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                rows = ahead.hardshrink(NOTHING).movedim(1, -1)  # as a kernel lies in memory
                step = orthogonal(rows.flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    step.view(rows.shape).movedim(-1, 1),
                    alpha=group["lr"] * USUAL_STEP * max(step.shape) ** 0.5,
                )


def orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, but for those under a 500th of its norm.

    The iteration runs on the small Gram matrix, so the long side enters only two products.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T
    gram = matrix @ matrix.T
    norm = gram.norm().clamp(min=FAINT**2)
    gram, factors = gram / norm, list[Tensor]()
    for _ in range(ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.addmm(gram, gram, gram, beta=POLYNOMIAL[1], alpha=POLYNOMIAL[2]))
        factors[-1].diagonal().add_(POLYNOMIAL[0])
    factors[0] /= norm.sqrt()
    whole: Tensor = torch.linalg.multi_dot([*reversed(factors), matrix])
    return whole
