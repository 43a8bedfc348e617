"""Learning from the shots and the review: the prototypes, the starter's head, and their `Lesson`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.data.crops import crop_jpeg
from minictl.data.folders import no_readable_image
from minictl.data.images import ImageFile, intensity_range, read_image
from minictl.data.labels import Labels
from minictl.hashing import fingerprint
from minictl.mining import starter
from minictl.mining.comining import box_features, class_prototypes
from minictl.mining.examples import BoxExample, Evidence, box_examples, in_unit_square, rejections
from minictl.mining.lesson import HeldOut, Lesson, Shot
from minictl.mining.miner import Miner
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.shot_checks import compare_shots
from minictl.mining.trained import TrainedEncoder, best_boxes
from minictl.mining.views import View
from minictl.models.encoders import Proposer
from minictl.models.geometry import iou
from minictl.models.starter_head import Whitening
from minictl.progress import in_workers, with_progress
from minictl.review.decisions import REJECTED_IOU, Decision, Reviewed, by_image

MOST_CROPS = 1000  # they lie in the header of the prototypes file, which safetensors limits to 100 MB


def learn(
    miner: Miner, shots: Labels, review: Sequence[Decision], shuffled: Sequence[ImageFile], to_mine: int
) -> tuple[Lesson, Prototypes]:
    """The sample of the pool is the start of `shuffled`, of which `to_mine` images will be mined."""
    viewer, shot_images = miner.viewer, [shot.image for shot in shots.images]
    decided = by_image(review, shots.classes)
    reviewed = list({i.digest: i for i in (*shuffled, *shot_images) if i.digest in decided}.values())
    trained = miner.proposer.card if isinstance(miner.proposer, TrainedEncoder) else None
    # Not cut to `to_mine`, so that a trial on a few images scales them as the full run will.
    viewer.intensities = (trained and trained.intensities) or intensity_range(
        [*shot_images, *shuffled[: RECIPE.fit_images]]
    )
    viewer.expect([*shot_images, *reviewed, *shuffled[:to_mine]])
    drawn = shuffled[: min(RECIPE.fit_images, to_mine)]
    at_hand = {image.digest for image in reviewed}
    key = fingerprint(
        RECIPE,
        miner.seed,
        viewer.intensities,
        [model.digest for model in miner.models.values()],
        [image.digest for image in drawn],
        shots.classes,
        [(s.image.digest, s.boxes.xyxy.tolist(), s.boxes.labels.tolist()) for s in shots.images],
        [(d.image, d.category, d.box, d.verdict) for d in review if d.image in at_hand],
    )

    images = [*drawn, *shot_images, *reviewed]
    stream = iter(with_progress(viewer.views(images), "Learning", len(images)))
    sample = [view for view in islice(stream, len(drawn)) if view]
    if not sample:
        raise no_readable_image({image.name: viewer.broken[image.digest] for image in drawn})

    def shot_views() -> Iterator[tuple[View, Boxes]]:
        for shot, view in zip(shots.images, stream, strict=False):
            if view is None:
                raise no_readable_image({shot.image.name: viewer.broken[shot.image.digest]})
            yield view, shot.boxes

    reviewed_views = ((view, decided[view.image.digest]) for view in stream if view)
    held_out: list[HeldOut] = []
    if isinstance(miner.proposer, Proposer):
        head = starter.whitened_head(sample, miner.proposer.class_embedding(), len(shots.classes))
        evidence = Evidence([one for view, boxes in shot_views() for one in box_examples(view, boxes, head)])
        for view, decisions in reviewed_views:
            evidence.accepted += box_examples(view, decisions.accepted, head)
            evidence.rejected += rejections(view, decisions, head)
        fit = starter.Fit(head, evidence, sample, decided, miner.seed)
        prototypes, examples = fit.prototypes, evidence.shots
        held_out = list(_held_out(miner, fit, shots, reviewed, decided))
    else:
        prototypes, examples = _for_a_model(sample, shot_views(), reviewed_views, len(shots.classes))

    descriptors = torch.stack([example.descriptor for example in examples]).cpu()
    resembles, alike = compare_shots(descriptors, torch.tensor([example.label for example in examples]))
    records = _shot_records(miner, shots, [example.best_iou for example in examples], resembles)
    return Lesson(
        key, list(shots.classes), records, alike, miner.models, viewer.intensities, held_out
    ), prototypes


def _for_a_model(
    sample: Sequence[View],
    shots: Iterator[tuple[View, Boxes]],
    reviewed: Iterator[tuple[View, Reviewed]],
    classes: int,
) -> tuple[Prototypes, list[BoxExample]]:
    """A trained detector needs the prototypes alone."""
    pooled = torch.cat([box_features(view.outputs["patches"], best_boxes(view)[:150]) for view in sample])
    whitening = Whitening(pooled.shape[1]).to(pooled.device)
    whitening.fit(pooled, RECIPE.ridge)

    def examples(view: View, boxes: Boxes) -> list[BoxExample]:
        corners = in_unit_square(view, boxes)
        features: Tensor = whitening(box_features(view.outputs["patches"], corners))
        fits = iou(corners, best_boxes(view)).amax(dim=1).tolist()
        return [
            BoxExample(label, feature, features[:0], view.image.digest, feature, fit)
            for label, feature, fit in zip(boxes.labels.tolist(), features, fits, strict=True)
        ]

    given = [one for view, boxes in shots for one in examples(view, boxes)]
    taught = given + [one for view, decisions in reviewed for one in examples(view, decisions.accepted)]
    labels = torch.tensor([one.label for one in taught], device=pooled.device)
    vectors = class_prototypes(torch.stack([one.feature for one in taught]), labels, classes)
    return Prototypes(vectors, whitening, None), given


def _held_out(
    miner: Miner, fit: starter.Fit, shots: Labels, reviewed: Sequence[ImageFile], decided: dict[str, Reviewed]
) -> Iterator[HeldOut]:
    """Score each reviewed box with a head that was not told of its image. Its own head flatters it."""
    for fold in range(min(RECIPE.folds, len(reviewed))):
        images = reviewed[fold :: RECIPE.folds]
        prototypes = fit.without({image.digest for image in images})
        for view in filter(None, miner.viewer.views(images)):
            found, decisions = miner.candidates(view, prototypes, shots.classes), decided[view.image.digest]
            for accepted, boxes in ((True, decisions.accepted), (False, decisions.rejected)):
                scores = boxes.scores_among(found, REJECTED_IOU).tolist()
                for label, box, score in zip(boxes.labels.tolist(), boxes.xyxy.tolist(), scores, strict=True):
                    yield HeldOut(view.image.digest, label, tuple(box), accepted, score)


def _shot_records(
    miner: Miner, shots: Labels, best_ious: Sequence[float], resembles: Sequence[int | None]
) -> list[Shot]:
    checks = zip(best_ious, resembles, strict=True)
    pictures = in_workers(lambda shot: read_image(shot.image, miner.viewer.intensities), shots.images)
    records, seen = [], Counter[int]()
    for shot, picture in zip(shots.images, pictures, strict=True):
        for label, box in zip(shot.boxes.labels.tolist(), shot.boxes.xyxy.tolist(), strict=True):
            seen[label] += 1
            crop = crop_jpeg(picture, box) if seen[label] <= max(1, MOST_CROPS // len(shots.classes)) else b""
            image = shot.image
            records.append(
                Shot(image.digest, label, tuple(box), image.name, str(image.path), crop, *next(checks))
            )
    return records
