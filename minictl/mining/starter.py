"""The starter detector: frozen proposals, and a head fitted in seconds to the shots and a sample of the pool.

Boxes here are corners in 0..1.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.mining.candidates import co_mine
from minictl.mining.comining import box_features, class_prototypes
from minictl.mining.examples import Evidence, Example, describe, in_unit_square, parts
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.views import View
from minictl.models.geometry import iou
from minictl.models.starter_head import StarterHead
from minictl.review.decisions import UNREVIEWED, Reviewed

MOST_PARTS = 15_000  # of all objects together, which thins them out from about 600 objects on


@dataclass(frozen=True)
class StarterDetector:
    head: StarterHead

    def __call__(self, view: View) -> tuple[Tensor, Tensor]:
        return view.outputs["boxes"], self.head(describe(view, self.head))


def whitened_head(sample: Sequence[View], class_embedding: dict[str, Tensor], classes: int) -> StarterHead:
    """A head whose whitening fits the sample, and whose classifier is still to be fitted."""
    outputs = [view.outputs for view in sample]
    stride = 1 + 3 * len(sample) // (RECIPE.fit_images + 1)  # neighbouring proposals say much the same
    tokens = torch.cat([output["tokens"][::stride] for output in outputs])
    pooled = torch.cat([box_features(output["patches"], output["boxes"][::stride]) for output in outputs])
    embedding_width, token_width = class_embedding["weight"].shape
    head = StarterHead(
        token_width=token_width, embedding_width=embedding_width, patch_width=pooled.shape[1], classes=classes
    )
    head.embed.load_state_dict(class_embedding)
    head.to(tokens.device).fit_whitening(tokens, pooled, RECIPE.ridge)
    return head


class Fit:
    """Fit the classifier to the evidence against random proposals, then again with its own best guesses."""

    def __init__(
        self,
        head: StarterHead,
        evidence: Evidence,
        sample: Sequence[View],
        decided: dict[str, Reviewed],
        seed: int,
    ) -> None:
        self._evidence, self._classes = evidence, head.classifier.out_features - 1
        self._shot_counts = Counter(shot.label for shot in evidence.shots)
        self._guesses: list[Example] = []

        descriptors = torch.stack([describe(view, head) for view in sample])
        pool = descriptors.flatten(0, 1)
        order = torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed))
        drawn = order[: RECIPE.background_boxes].to(pool.device)
        self._background_each = RECIPE.background_weight * self._classes / len(drawn)
        # A rejected box may be a loose one, or of another class: what lies under it is no background either.
        reviewed = torch.stack(
            [_on_reviewed(view, decided.get(view.image.digest, UNREVIEWED)) for view in sample]
        )
        self._background = pool[drawn[~reviewed.flatten()[drawn]]]
        self.prototypes = self._fitted(head, evidence)

        on_an_object = self._guess(sample, descriptors, reviewed)
        if self._guesses:
            self._background = pool[drawn[~on_an_object.flatten()[drawn]]]
            self.prototypes = self._fitted(head, evidence)

    def without(self, images: Container[str]) -> Prototypes:
        """The fit as it would be, had these images not been reviewed."""
        assert self.prototypes.head
        evidence = Evidence(
            self._evidence.shots,
            [example for example in self._evidence.accepted if example.image not in images],
            [example for example in self._evidence.rejected if example.image not in images],
        )
        return self._fitted(copy.deepcopy(self.prototypes.head), evidence)

    def _fitted(self, head: StarterHead, evidence: Evidence) -> Prototypes:
        device = self._background.device
        rows = torch.eye(1 + self._classes, dtype=torch.bool, device=device)
        objects: list[tuple[Example, float]] = [
            *((shot, 1 / self._shot_counts[shot.label]) for shot in evidence.shots),
            *((guess, 1 / RECIPE.guesses_per_class) for guess in self._guesses),
        ]
        unreviewed_weight = (
            2 * sum(weight for _, weight in objects) + len(self._background) * self._background_each
        )
        objects += [(example, RECIPE.accepted_weight) for example in evidence.accepted]
        groups = [(self._background, rows[0], self._background_each)]
        parts_each = max(1, MOST_PARTS // len(objects))
        for example, weight in objects:
            own = example.parts[:: 1 + len(example.parts) // (parts_each + 1)]
            groups.append((example.descriptor[None], rows[1 + example.label], weight))
            groups.append((own, rows[0], weight / max(1, len(own))))
        groups += [
            (no.descriptor[None], ~rows[1 + no.label], RECIPE.rejected_weight) for no in evidence.rejected
        ]

        descriptors, right, weights = zip(*groups, strict=True)
        sizes = torch.tensor([len(group) for group in descriptors], device=device)
        row_weights = torch.tensor(weights, device=device).repeat_interleave(sizes)
        # The L2 grows more slowly than the weight of the review, so more decisions are followed more closely.
        growth = 1 + (2 * RECIPE.accepted_weight * len(evidence.accepted)) / unreviewed_weight
        head.fit_classifier(
            torch.cat(descriptors),
            torch.stack(right).repeat_interleave(sizes, dim=0),
            row_weights,
            RECIPE.l2 / self._classes * unreviewed_weight * growth**0.5,
        )
        vouched = [*evidence.shots, *evidence.accepted]
        labels = torch.tensor([example.label for example in vouched], device=device)
        vectors = class_prototypes(
            torch.stack([example.feature for example in vouched]), labels, self._classes
        )
        return Prototypes(vectors, head.patch, head)

    def _guess(self, sample: Sequence[View], descriptors: Tensor, reviewed: Tensor) -> Tensor:
        """Note the sample's surest objects. Gives an (images, P) mask of the proposals on any likely one."""
        assert self.prototypes.head
        found: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
        for image, view in enumerate(sample):
            class_scores = self.prototypes.head(descriptors[image])
            places, labels, scores = co_mine(view, view.outputs["boxes"], class_scores, self.prototypes)
            fit = (class_scores[places].argmax(dim=1) == labels) & ~reviewed[image, places]
            for place, label, score in zip(*(t[fit].tolist() for t in (places, labels, scores)), strict=True):
                found[label].append((score, image, place))

        on_an_object, accepted = reviewed.clone(), Counter(one.label for one in self._evidence.accepted)
        for label in sorted(found):
            ranked = sorted(found[label], reverse=True)
            floor = RECIPE.guess_floor * (1 - RECIPE.guess_floor_relief / self._shot_counts[label])
            for rank, (score, image, place) in enumerate(ranked):
                if score < max(floor, RECIPE.guess_share_of_best * ranked[0][0]):
                    break
                proposals = sample[image].outputs["boxes"]
                on_an_object[image] |= iou(proposals[place][None], proposals)[0] > 0.5
                if rank < RECIPE.guesses_per_class + accepted[label]:
                    own = descriptors[image, parts(proposals[place], proposals, ~on_an_object[image])]
                    self._guesses.append(
                        Example(label, descriptors[image, place], own, sample[image].image.digest)
                    )
        return on_an_object


def _on_reviewed(view: View, reviewed: Reviewed) -> Tensor:
    """(P,): the proposals that lie on a box that a person has judged."""
    boxes = in_unit_square(view, Boxes.join([reviewed.accepted, reviewed.rejected]))
    return (iou(view.outputs["boxes"], boxes) > 0.5).any(dim=1)
