"""Training sets of a person's boxes alone: all base labels, or TFA's balanced few of every class."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_high

import numpy as np
from numpy.typing import NDArray

from minictl.data.boxes import Boxes
from minictl.data.coco_writer import join_classes
from minictl.data.dataset import Category, places
from minictl.data.given import Given
from minictl.data.images import ImageFile, IntensityRange
from minictl.data.labels import Labels
from minictl.models.sources import Source
from minictl.training.examples import Example, TrainingSet


def base_set(annotations: Labels, intensities: IntensityRange | None) -> TrainingSet:
    """The listed images. All that has no box in them is background."""
    classes = _with_a_box(annotations)
    relabel, none = places(annotations.classes, classes), np.zeros(len(classes), bool)
    boxes = (listed.boxes.relabelled(relabel) for listed in annotations.images)
    examples = [
        Example(listed.image, own, np.where(own.crowd, Source.CROWD, Source.LABEL), none)
        for listed, own in zip(annotations.images, boxes, strict=True)
    ]
    return TrainingSet(classes, none, examples, [], intensities)


def shuffled(base: TrainingSet, seed: int) -> TrainingSet:
    order = np.random.default_rng(seed).permutation(len(base.examples))
    return replace(base, examples=[base.examples[place] for place in order.tolist()])


def balanced_set(
    base: TrainingSet, shots: Labels, seed: int, *, careful: bool, labels_a_shot: int = 1
) -> TrainingSet:
    """Every shot, and from the first base images as many boxes of each class as a novel class has.

    In TFA all else is background. If `careful`, the other labels are ignore regions, and a shot's image may
    hold more than what was boxed in it.
    """
    classes = join_classes(base.classes, shots.classes)
    from_novel = places(shots.classes, classes)
    novel = np.isin(np.arange(len(classes)), from_novel)
    drawn = [(shot.image, shot.boxes.relabelled(from_novel)) for shot in shots.images]
    count = median_high(np.bincount(Boxes.join(boxes for _, boxes in drawn).labels)[from_novel].tolist())

    examples, wanted, random = [], np.where(novel, 0, labels_a_shot * count), np.random.default_rng(seed)
    for example in base.examples:
        sources = np.where(example.sources == Source.LABEL, Source.DOUBTFUL, example.sources)
        for label in np.unique(example.objects.labels):
            if wanted[label]:  # one box of a class from an image, for the most variety
                sources[
                    random.choice(np.flatnonzero((example.boxes.labels == label) & ~example.boxes.crowd))
                ] = Source.LABEL
                wanted[label] -= 1
        if (sources == Source.LABEL).any():
            examples.append(replace(example, sources=sources, unlabelled=np.zeros_like(novel)))
    examples += _of_shots(drawn, np.full_like(novel, careful))
    if not careful:
        taught = ((example, example.sources != Source.DOUBTFUL) for example in examples)
        examples = [replace(one, boxes=one.boxes[own], sources=one.sources[own]) for one, own in taught]
    given = [
        Given(image.digest, label, tuple(box))
        for image, boxes in drawn
        for label, box in zip(boxes.labels.tolist(), boxes.xyxy.tolist(), strict=True)
    ]
    return TrainingSet(classes, novel, examples, given, base.intensities, drawn)


def full_set(base: TrainingSet, balanced: TrainingSet, *, distractors: bool) -> TrainingSet:
    """All base images, which with `distractors` may hide the novel classes, and the shots."""
    novel = balanced.novel
    hidden = (np.arange(len(novel)) >= len(base.classes)) & distractors
    examples = [replace(example, unlabelled=hidden) for example in base.examples]
    return replace(balanced, examples=examples + _of_shots(balanced.shots, np.ones_like(novel)))


def _of_shots(drawn: Sequence[tuple[ImageFile, Boxes]], unlabelled: NDArray[np.bool_]) -> list[Example]:
    return [Example(image, boxes, np.full(len(boxes), Source.LABEL), unlabelled) for image, boxes in drawn]


def _with_a_box(annotations: Labels) -> list[Category]:
    boxes = Boxes.join(listed.boxes for listed in annotations.images)
    return [annotations.classes[label] for label in np.unique(boxes.labels[~boxes.crowd]).tolist()]
