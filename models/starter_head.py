"""The part of the starter detector that is fitted: whitening, and a softmax regression.

N: boxes.  C: classes.  Background is row 0 of the classifier, and class c is row c + 1.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Whitening(nn.Module):
    """Damps what all the boxes of a pool have in common, so that what tells them apart stands out."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.matrix = nn.Buffer(torch.eye(width))

    def fit(self, features: Tensor, ridge: float) -> None:
        """`ridge` times the mean variance is added in every direction, or noise would be blown up too."""
        features = normalize(features)
        variances, directions = torch.linalg.eigh(features.T.cov())
        self.mean.copy_(features.mean(dim=0))
        self.matrix.copy_(directions / (variances + ridge * variances.mean()).clamp(min=1e-8).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        """(N, D) to (N, D) of unit length."""
        return normalize((normalize(features) - self.mean) @ self.matrix)


class StarterHead(nn.Module):
    """Scores a proposal from its token, the token's class embedding, and the patches inside its box."""

    def __init__(self, *, token_width: int, embedding_width: int, patch_width: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Linear(token_width, embedding_width)
        self.token = Whitening(token_width)
        self.embedding = Whitening(embedding_width)
        self.patch = Whitening(patch_width)
        self.classifier = nn.Linear(token_width + embedding_width + patch_width, 1 + classes)
        self.requires_grad_(False)

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> StarterHead:
        embedding_width, token_width = state["embed.weight"].shape
        head = cls(
            token_width=token_width,
            embedding_width=embedding_width,
            patch_width=len(state["patch.mean"]),
            classes=len(state["classifier.bias"]) - 1,
        )
        head.load_state_dict(state)
        return head

    def fit_whitening(self, tokens: Tensor, pooled: Tensor, ridge: float) -> None:
        self.token.fit(tokens, ridge)
        self.embedding.fit(self.embed(tokens), ridge)
        self.patch.fit(pooled, ridge)

    def describe(self, tokens: Tensor, pooled: Tensor) -> Tensor:
        """(N, D): three unit vectors side by side."""
        return torch.cat([self.token(tokens), self.embedding(self.embed(tokens)), self.patch(pooled)], dim=1)

    def patch_part(self, descriptors: Tensor) -> Tensor:
        return descriptors[:, -len(self.patch.mean) :]

    def set_classifier(self, layer: Tensor) -> None:
        """(1 + C, D + 1), with the bias last."""
        self.classifier.load_state_dict({"weight": layer[:, :-1], "bias": layer[:, -1]})

    def forward(self, descriptors: Tensor) -> Tensor:
        """(N, C) class scores in 0..1. What they leave of 1 is background."""
        scores: Tensor = self.classifier(descriptors).softmax(dim=1)[:, 1:]
        return scores
