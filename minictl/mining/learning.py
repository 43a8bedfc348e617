"""Learning from the shots and the review: the prototypes, the starter's head, and their `Lesson`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from logging import getLogger

import numpy as np
import torch
from numpy.typing import NDArray

from minictl.data.boxes import Boxes
from minictl.data.crops import crop_jpeg
from minictl.data.folders import no_readable_image
from minictl.data.images import ImageFile, intensity_range, read_image
from minictl.data.labels import Labels
from minictl.hashing import fingerprint
from minictl.mining.examples import Evidence, given_objects
from minictl.mining.lesson import HeldOut, Lesson, Shot
from minictl.mining.look_fitting import Names
from minictl.mining.miner import Miner
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import CUE_BIAS, CUE_WEIGHTS, RECIPE, REVIEWED_WEIGHTS
from minictl.mining.scarce import agreeing, scarce_classes
from minictl.mining.shot_checks import compare_shots
from minictl.mining.starter_fitting import Sample
from minictl.mining.starter_learning import from_review, from_shots
from minictl.mining.tiles import Pane, homes, panes, sample_panes, tile_side
from minictl.mining.trained import TrainedEncoder
from minictl.mining.trained_learning import for_a_model
from minictl.mining.views import View, Viewer
from minictl.models.encoders import Proposer
from minictl.progress import in_workers, with_progress
from minictl.review.decisions import Decision, by_image

log = getLogger(__name__)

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
    all_shots = Boxes.join(shot.boxes for shot in shots.images)
    viewer.tile = tile = None if trained else tile_side(all_shots, miner.effort)
    drawn = sample_panes(shuffled[:to_mine], tile, RECIPE.fit_images)
    placed = _placed(shots, tile)
    shot_panes = [(pane, all_shots[own]) for pane, own in placed]
    scarce = [] if trained else sorted(scarce_classes(all_shots.labels.tolist()))
    mirrors = [
        (replace(pane, mirrored=True), own)
        for pane, boxes in shot_panes
        if len(own := boxes[np.isin(boxes.labels, scarce)])
    ]
    _announce(viewer, [pane for pane, _ in shot_panes + mirrors], shuffled[:to_mine])
    at_hand = {image.digest for image in reviewed}
    key = fingerprint(
        [
            RECIPE,
            CUE_WEIGHTS,
            CUE_BIAS,
            REVIEWED_WEIGHTS,
            miner.effort,
            *filter(None, [miner.settings.preset]),
        ],
        miner.settings.seed,
        viewer.intensities,
        [model.digest for model in miner.models.values()],
        [(pane.image.digest, pane.window) for pane in drawn],
        shots.classes,
        scarce,
        [(s.image.digest, s.boxes.xyxy.tolist(), s.boxes.labels.tolist()) for s in shots.images],
        [(d.image, d.category, d.box, d.verdict) for d in review if d.image in at_hand],
    )

    wanted = [*drawn, *(pane for pane, _ in mirrors + shot_panes)]
    stream = iter(with_progress(viewer.views(wanted), "Learning", len(wanted)))
    views = [view for view in islice(stream, len(drawn)) if view]
    if not views:
        raise no_readable_image({pane.image.name: viewer.broken[pane.image.digest] for pane in drawn})

    def shown(panes: Sequence[tuple[Pane, Boxes]]) -> Iterator[tuple[View, Boxes]]:
        for (pane, boxes), view in zip(panes, stream, strict=False):
            if view is None:
                raise no_readable_image({pane.image.name: viewer.broken[pane.image.digest]})
            yield view, boxes

    judged, held_out = [(image, decided[image.digest]) for image in reviewed], list[HeldOut]()
    if isinstance(proposer := miner.proposer, Proposer):
        sample = Sample(views, proposer.class_embedding(), len(shots.classes), miner.settings.seed)
        mirrored, objects = (
            [one for view, boxes in shown(own) for one in given_objects(view, boxes, sample.head)]
            for own in (mirrors, shot_panes)
        )
        evidence = Evidence(objects, agreeing(mirrored, objects))
        words = [category.name for category in shots.classes]
        vectors = viewer.kept(fingerprint(words), proposer, partial(proposer.read_names, words))
        names = Names.tried(vectors, proposer.text_scaling(), sample.head, objects, views)
        prototypes = from_shots(viewer, sample, shot_panes, evidence, names)
        if judged:
            prototypes, held_out = from_review(viewer, sample, evidence, names, prototypes, judged)
        descriptors = torch.stack([one.descriptor for one in objects])
        fits = [one.best_iou for one in objects]
    else:
        seen = filter(None, viewer.views(map(Pane.of_all, reviewed)))
        accepted = ((view, decided[view.image.digest].accepted) for view in seen)
        prototypes, descriptors, fits = for_a_model(
            views, shown(shot_panes), accepted, len(shots.classes), whitened=not miner.settings.preset
        )

    as_given = np.argsort(np.concatenate([own for _, own in placed]))
    resembles, alike = compare_shots(descriptors.cpu()[as_given], torch.from_numpy(all_shots.labels))
    records = _shot_records(miner, shots, [fits[place] for place in as_given], resembles)
    lesson = Lesson(
        key, list(shots.classes), records, alike, miner.models, viewer.intensities, held_out,
        quality=miner.settings.quality, tile=tile,
    )  # fmt: skip
    return lesson, prototypes


def _announce(viewer: Viewer, of_shots: Sequence[Pane], images: Sequence[ImageFile]) -> None:
    viewer.expect(chain(of_shots, (pane for image in images for pane in panes(image, viewer.tile))))
    if tiled := [count for image in images if (count := len(panes(image, viewer.tile))) > 1]:
        log.info(
            f"Objects of the shots' size would be lost in {len(tiled):,} image(s), which are therefore also "
            f"seen in tiles of about {viewer.tile} px: {sum(tiled):,} views in all."
        )


def _placed(shots: Labels, tile: int | None) -> list[tuple[Pane, NDArray[np.int64]]]:
    """The panes that show the shots best, each with the places of its own among all the shots."""
    starts = accumulate((len(shot.boxes) for shot in shots.images), initial=0)
    return [
        (pane, start + own)
        for shot, start in zip(shots.images, starts, strict=False)
        for pane, own in homes(shot.image, shot.boxes, tile)
    ]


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
