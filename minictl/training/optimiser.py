"""Which method moves each weight, and at what share of the learning rate."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from minictl.models.muon import Muon
from minictl.training.presets import Plan

WIDEST_FOR_MUON = 256  # a ResNet-18's wider layers would cost a CPU three times as much as all the others
MUON_IN_BACKBONE = 3  # times AdamW's rate there


class Optimiser:
    """SGD or AdamW. Under Muon, AdamW keeps the biases, the `outputs` and the widest layers."""

    def __init__(
        self, weights: Sequence[nn.Parameter], body: nn.Module, outputs: Collection[nn.Module], plan: Plan
    ) -> None:
        pretrained, last = set(body.parameters()), set(nn.ModuleList(outputs).parameters())
        self._for_muon = {
            weight
            for weight in weights
            if plan.optimiser == "Muon" and weight.ndim > 1 and len(weight) <= WIDEST_FOR_MUON
        } - last

        def groups(muon: bool, backbone_share: float) -> list[dict[str, Any]]:
            own = [weight for weight in weights if (weight in self._for_muon) == muon]
            return [
                {"params": [weight for weight in own if weight in pretrained], "share": backbone_share},
                {"params": [weight for weight in own if weight not in pretrained], "share": 1},
            ]

        self._muon = Muon(groups(True, MUON_IN_BACKBONE * plan.backbone_share), plan.weight_decay)
        others = groups(False, plan.backbone_share)
        self._others = (
            torch.optim.SGD(others, momentum=0.9, weight_decay=plan.weight_decay, fused=True)
            if plan.optimiser == "SGD"
            else torch.optim.AdamW(others, weight_decay=plan.weight_decay, fused=True)
        )

    def step(self, rate: float) -> None:
        for method in (self._muon, self._others):
            for group in method.param_groups:
                group["lr"] = rate * group["share"]
            method.step()

    def moments(self, weight: nn.Parameter) -> dict[str, Tensor]:
        """All that is remembered of a weight's gradients, to read or to fill."""
        method = self._muon if weight in self._for_muon else self._others
        remembered: dict[str, Tensor] = method.state[weight]
        return remembered
