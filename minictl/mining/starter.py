"""The starter detector: frozen proposals, and a head fitted in seconds to the shots and a sample of the pool.

Boxes here are corners in 0..1.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from minictl.mining.candidates import co_mine, share_inside
from minictl.mining.comining import box_features, class_prototypes
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.views import View
from minictl.models.starter_head import StarterHead

BACKGROUND = -1


@dataclass(frozen=True)
class StarterDetector:
    head: StarterHead

    def __call__(self, view: View) -> tuple[Tensor, Tensor]:
        return view.outputs["boxes"], self.head(describe(view, self.head))


@dataclass(frozen=True)
class Example:
    """One object, as the head sees it."""

    label: int
    descriptor: Tensor  # (D,) of the proposal that stands for it
    parts: Tensor  # (N, D) of proposals that are a part of it, or far too wide: it is none of those


@dataclass(frozen=True)
class ShotExample(Example):
    feature: Tensor  # the discriminator's, of the very box that was drawn
    best_iou: float  # of any proposal with that box


def describe(view: View, head: StarterHead) -> Tensor:
    """(P, D) for a view's proposals."""
    return head.describe(view.outputs["tokens"], box_features(view.outputs["patches"], view.outputs["boxes"]))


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


def shot_examples(view: View, boxes: Tensor, labels: Iterable[int], head: StarterHead) -> list[ShotExample]:
    """What the shots of one image teach. The rest of it is not background: people box one object of many."""
    proposals, descriptors = view.outputs["boxes"], describe(view, head)
    features = head.patch(box_features(view.outputs["patches"], boxes))
    overlaps = box_iou(boxes, proposals)
    near_best = overlaps >= RECIPE.near_best_iou * overlaps.amax(dim=1, keepdim=True)
    chosen = view.outputs["objectness"].where(near_best, -torch.inf).argmax(dim=1)
    # A proposal that stands for one shot is no background to another: a helmet is a part of its wearer.
    free = ~near_best.any(dim=0)
    return [
        ShotExample(
            label, descriptors[place].clone(), descriptors[_parts(box, proposals, free)], feature, float(iou)
        )
        for box, label, place, feature, iou in zip(
            boxes, labels, chosen, features, overlaps.amax(dim=1), strict=True
        )
    ]


def fit(head: StarterHead, shots: Sequence[ShotExample], sample: Sequence[View], seed: int) -> Prototypes:
    """Fit the classifier to the shots against random proposals, then again with its own best guesses."""
    features = torch.stack([shot.feature for shot in shots])
    labels = torch.tensor([shot.label for shot in shots], device=features.device)
    counts = labels.bincount().tolist()
    prototypes = Prototypes(class_prototypes(features, labels, len(counts)), head)

    descriptors = torch.stack([describe(view, head) for view in sample])
    pool = descriptors.flatten(0, 1)
    drawn = torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed))[
        : RECIPE.background_boxes
    ]
    drawn = drawn.to(pool.device)
    background_each = RECIPE.background_weight * len(counts) / len(drawn)
    examples: list[tuple[Example, float]] = [(shot, 1 / counts[shot.label]) for shot in shots]
    _fit_classifier(head, examples, pool[drawn], background_each)

    guesses, on_an_object = _guesses(sample, descriptors, prototypes, counts)
    if guesses:
        examples += [(guess, 1 / RECIPE.guesses_per_class) for guess in guesses]
        _fit_classifier(head, examples, pool[drawn[~on_an_object.flatten()[drawn]]], background_each)
    return prototypes


def _fit_classifier(
    head: StarterHead, examples: Sequence[tuple[Example, float]], background: Tensor, background_each: float
) -> None:
    groups = [(background, BACKGROUND, background_each)]
    for example, weight in examples:
        groups.append((example.descriptor[None], example.label, weight))
        groups.append((example.parts, BACKGROUND, weight / max(1, len(example.parts))))
    descriptors, labels, weights = zip(*groups, strict=True)
    sizes = torch.tensor([len(group) for group in descriptors])
    head.fit_classifier(
        torch.cat(descriptors),
        (torch.tensor(labels) + 1).repeat_interleave(sizes).to(background.device),
        torch.tensor(weights).repeat_interleave(sizes).to(background.device),
        RECIPE.l2 / (head.classifier.out_features - 1),
    )


def _guesses(
    sample: Sequence[View], descriptors: Tensor, prototypes: Prototypes, shot_counts: Sequence[int]
) -> tuple[list[Example], Tensor]:
    """The sample's surest objects, and an (images, P) mask of the proposals that are on any likely one."""
    found: list[list[tuple[float, int, int]]] = [[] for _ in shot_counts]
    for image, view in enumerate(sample):
        class_scores = prototypes.head(descriptors[image])
        places, labels, scores = co_mine(view, view.outputs["boxes"], class_scores, prototypes)
        first_choice = class_scores[places].argmax(dim=1) == labels
        for place, label, score in zip(
            *(t[first_choice].tolist() for t in (places, labels, scores)), strict=True
        ):
            found[label].append((score, image, place))

    guesses = []
    on_an_object = torch.zeros_like(descriptors[..., 0], dtype=torch.bool)
    for label, ranked in enumerate(sorted(boxes, reverse=True) for boxes in found):
        floor = RECIPE.guess_floor * (1 - RECIPE.guess_floor_relief / shot_counts[label])
        for rank, (score, image, place) in enumerate(ranked):
            if score < max(floor, RECIPE.guess_share_of_best * ranked[0][0]):
                break
            proposals = sample[image].outputs["boxes"]
            on_an_object[image] |= box_iou(proposals[place][None], proposals)[0] > 0.5
            if rank < RECIPE.guesses_per_class:
                parts = _parts(proposals[place], proposals, ~on_an_object[image])
                guesses.append(Example(label, descriptors[image, place], descriptors[image, parts]))
    return guesses, on_an_object


def _parts(box: Tensor, proposals: Tensor, free: Tensor) -> Tensor:
    """The places of the `free` proposals that are a part of the box, or its surroundings."""
    inside = share_inside(proposals, box[None])[:, 0] > RECIPE.part_inside
    around = share_inside(box[None], proposals)[0] > RECIPE.surrounding_covers
    apart = box_iou(box[None], proposals)[0] < RECIPE.part_iou
    places: Tensor = (free & apart & (inside | around)).nonzero()[:, 0]
    return places[:: 1 + len(places) // (RECIPE.parts_per_object + 1)]
