"""The training set: each image with its base labels, shots, mined boxes and ignore regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from minictl.data.boxes import Boxes, Floats
from minictl.data.coco_writer import join_classes
from minictl.data.dataset import Category, places
from minictl.data.folders import refuse_changed
from minictl.data.given import Given, given_by_image
from minictl.data.images import ImageFile, IntensityRange
from minictl.hashing import fingerprint
from minictl.mining.lesson import shot_images
from minictl.mining.selection import Selection, Verdicts
from minictl.models.sources import Source

DOUBT_FROM = 0.7  # a candidate is doubtful from this share of its class's threshold
WEAK_FROM, SURE_FROM = 0.4, 2.0  # the shares of the threshold between which trust grows from none to all
HIGHEST_USUAL_CUT = 0.4  # a stricter threshold makes no box less likely
SAME_BOX_IOU = 0.7  # two mined boxes this close are one object, whatever their classes
PART_IOU = 0.25  # a doubtful box this close to an object of its class is a bad box of that object


@dataclass(frozen=True, slots=True)
class Example:
    image: ImageFile
    boxes: Boxes  # their scores say how far to trust them
    sources: NDArray[np.int64]  # (N,) the `Source` of each box
    unlabelled: NDArray[np.bool_]  # (C,) the classes that the image may hold without a box

    @property
    def objects(self) -> Boxes:
        return self.boxes[self.sources <= Source.OFFLINE]


@dataclass(frozen=True)
class TrainingSet:
    classes: Sequence[Category]
    novel: NDArray[np.bool_]  # (C,)
    examples: Sequence[Example]
    given: list[Given]
    intensities: IntensityRange | None
    shots: Sequence[tuple[ImageFile, Boxes]] = ()

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """(C,) the objects of each class."""
        return np.bincount(
            np.concatenate([e.objects.labels for e in self.examples]), minlength=len(self.classes)
        )

    @property
    def key(self) -> str:
        """A hash of all that it teaches."""
        images = [
            fingerprint(
                e.image.digest,
                [a.tolist() for a in (e.boxes.xyxy, e.boxes.labels, e.boxes.scores, e.sources, e.unlabelled)],
            )
            for e in self.examples
        ]
        return fingerprint(self.classes, self.novel.tolist(), self.intensities, images)


def training_set(selection: Selection, *, shots_only: bool, careful: bool) -> TrainingSet:
    """Unless `careful`, all that has no box is background, as in the paper."""
    about = selection.result.about
    lesson = about.lesson
    used = {
        int(label) for mined in selection.result.images for label in mined.labels.labels[~mined.labels.crowd]
    }
    classes = join_classes([about.base_classes[label] for label in sorted(used)], lesson.classes)
    from_base, from_novel = places(about.base_classes, classes), places(lesson.classes, classes)
    novel = np.isin(np.arange(len(classes)), from_novel)
    cuts = np.array([np.inf if cut is None else cut for cut in selection.thresholds])
    shots = given_by_image(lesson.shots)

    def example(image: ImageFile, groups: dict[Source, Boxes], unlabelled: NDArray[np.bool_]) -> Example:
        groups = {source: boxes for source, boxes in groups.items() if careful or source not in _IGNORED}
        sources = np.repeat(list(groups), [len(boxes) for boxes in groups.values()])
        return Example(image, Boxes.join(groups.values()), sources, unlabelled & careful)

    examples, given = [], dict(shots)
    for mined, verdicts in selection.by_image():
        labels = mined.labels.relabelled(from_base)
        own = given[mined.image.digest] = _union(shots.get(mined.image.digest, Boxes.of()), verdicts.accepted)
        groups = {
            Source.LABEL: _union(labels[~labels.crowd], own.relabelled(from_novel)),
            Source.CROWD: labels[labels.crowd],
        }
        if not shots_only:
            by_source = _mined(verdicts, own, cuts, careful)
            groups |= {source: boxes.relabelled(from_novel) for source, boxes in by_source.items()}
        if not shots_only or len(groups[Source.LABEL]):
            examples.append(example(mined.image, groups, np.where(novel, shots_only, not mined.listed)))
    refuse_changed([one.image for one in examples])

    in_pool = {mined.image.digest for mined in selection.result.images}
    for image in shot_images(lesson, skip=in_pool):
        groups = {Source.LABEL: shots[image.digest].relabelled(from_novel)}
        examples.append(example(image, groups, np.ones(len(classes), bool)))
    records = [
        Given(digest, from_novel[label], tuple(box))
        for digest, boxes in given.items()
        for label, box in zip(boxes.labels.tolist(), boxes.xyxy.tolist(), strict=True)
    ]
    with_shots = {one.image.digest: one.image for one in examples if one.image.digest in shots}
    drawn = [(image, shots[digest].relabelled(from_novel)) for digest, image in with_shots.items()]
    return TrainingSet(classes, novel, examples, records, lesson.intensities, drawn)


_IGNORED = (Source.DOUBTFUL, Source.REJECTED, Source.WEAK)


def _union(first: Boxes, second: Boxes) -> Boxes:
    return Boxes.join([first, second[~second.repeats(first)]])


def miner_trust(scores: Floats, cuts: Floats) -> Floats:
    """About how likely each candidate is to be right. Just over its threshold, it is often wrong."""
    shares = scores / cuts.clip(1e-6, HIGHEST_USUAL_CUT)
    return np.interp(shares, (WEAK_FROM, SURE_FROM), (0, 1)) ** 1.5


def _mined(verdicts: Verdicts, given: Boxes, cuts: NDArray[np.float64], careful: bool) -> dict[Source, Boxes]:
    """One image's candidates, sorted by how their scores stand to their class's threshold."""

    def share(boxes: Boxes) -> Floats:
        return boxes.scores / np.maximum(cuts[boxes.labels], 1e-6)

    def trusted(boxes: Boxes) -> Boxes:
        trust = miner_trust(boxes.scores, cuts[boxes.labels]) if careful else np.ones(len(boxes))
        return replace(boxes, scores=trust)

    # An object that was kept as two classes is the one in which it stands further over the threshold.
    kept = verdicts.kept[np.argsort(-share(verdicts.kept), kind="stable")]
    kept = kept[~np.tril(kept.iou(kept) >= SAME_BOX_IOU, -1).any(axis=1)]
    rest = verdicts.left_out[~verdicts.left_out.repeats(Boxes.join([kept, given]), PART_IOU)]
    shares = share(rest)
    return {
        Source.OFFLINE: trusted(kept),
        Source.DOUBTFUL: trusted(rest[shares >= DOUBT_FROM]),
        Source.WEAK: trusted(rest[(shares >= WEAK_FROM) & (shares < DOUBT_FROM)]),
        Source.REJECTED: verdicts.rejected,
    }
