"""The networks at work for one command: learning from the shots, and scanning images."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch

from minictl.data.boxes import Boxes
from minictl.data.crops import crop_jpeg
from minictl.data.folders import no_readable_image
from minictl.data.images import ImageFile, intensity_range, read_image
from minictl.data.labels import Labels
from minictl.errors import MinictlError
from minictl.mining import starter
from minictl.mining.cache import Cache
from minictl.mining.candidates import find_candidates
from minictl.mining.lesson import Lesson, Shot
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.shot_checks import compare_shots
from minictl.mining.views import Viewer
from minictl.models.device import choose_device
from minictl.models.encoders import Discriminator, Proposer
from minictl.progress import with_progress
from minictl.run import Model, Run, Settings, fingerprint


class Miner:
    def __init__(self, run: Run, settings: Settings, device: str | None) -> None:
        self.run, self.seed = run, settings.seed
        self.device = choose_device(device)
        self.proposer = Proposer(settings.proposer, self.device)
        encoders = [self.proposer, Discriminator(settings.discriminator, self.device)]
        self.models = {e.role: Model(e.weights.name, e.weights.revision, e.weights.digest) for e in encoders}
        self.viewer = Viewer(encoders, Cache(run.cache, settings.cache_gb * 1e9))

    def load(self, path: Path, lesson: Lesson) -> Prototypes:
        """Saved prototypes, which would mean nothing on the features of other weights."""
        for role, model in lesson.models.items():
            if model.digest != self.models[role].digest:
                raise MinictlError(
                    f"{path} was made with the {role} {model.name}, and {self.models[role].name} has other "
                    f"weights. Give --{role} those weights, or learn again with --shots."
                )
        return Prototypes.load(path, self.device)

    def learn(self, shots: Labels, shuffled: Sequence[ImageFile], to_mine: int) -> tuple[Lesson, Prototypes]:
        """Fit the starter. The sample is the start of `shuffled`, of which `to_mine` images will be mined."""
        shot_images = [shot.image for shot in shots.images]
        # Not cut to `to_mine`, so that a trial on a few images scales them as the full run will.
        self.viewer.intensities = intensity_range([*shot_images, *shuffled[: RECIPE.fit_images]])
        self.viewer.expect([*shot_images, *shuffled[:to_mine]])
        drawn = shuffled[: min(RECIPE.fit_images, to_mine)]
        key = fingerprint(
            RECIPE,
            self.seed,
            self.viewer.intensities,
            [model.digest for model in self.models.values()],
            [image.digest for image in drawn],
            shots.classes,
            [(s.image.digest, s.boxes.xyxy.tolist(), s.boxes.labels.tolist()) for s in shots.images],
        )

        views = self.viewer.views([*drawn, *shot_images])
        stream = iter(with_progress(views, "Learning", len(drawn) + len(shot_images)))
        sample = [view for view in islice(stream, len(drawn)) if view]
        if not sample:
            raise no_readable_image({image.name: self.viewer.broken[image.digest] for image in drawn})
        head = starter.whitened_head(sample, self.proposer.class_embedding(), len(shots.classes))
        examples = []
        for view, shot in zip(stream, shots.images, strict=True):
            if view is None:
                raise no_readable_image({shot.image.name: self.viewer.broken[shot.image.digest]})
            boxes = torch.tensor(
                shot.boxes.xyxy / (shot.image.size * 2), dtype=torch.float32, device=self.device
            )
            examples += starter.shot_examples(view, boxes, shot.boxes.labels.tolist(), head)
        return self._lesson(key, shots, examples), starter.fit(head, examples, sample, self.seed)

    def scan(
        self, images: Sequence[ImageFile], prototypes: Prototypes, done: int = 0
    ) -> Iterator[tuple[ImageFile, Boxes]]:
        """The candidates of each image that can be decoded. `done` images came before, for the bar."""
        self.viewer.expect(images)
        detector = starter.StarterDetector(prototypes.head)
        for view in with_progress(self.viewer.views(images), "Mining", done + len(images), done):
            if view:
                yield view.image, find_candidates(view, detector, prototypes)

    def _lesson(self, key: str, shots: Labels, examples: Sequence[starter.ShotExample]) -> Lesson:
        descriptors = torch.stack([example.descriptor for example in examples]).cpu()
        resembles, alike = compare_shots(descriptors, torch.tensor([example.label for example in examples]))
        checked = zip(examples, resembles, strict=True)
        records = []
        for shot in shots.images:
            image, picture = shot.image, read_image(shot.image, self.viewer.intensities)
            for box, (example, rival) in zip(shot.boxes.xyxy.tolist(), checked, strict=False):
                crop = crop_jpeg(picture, box)
                records.append(
                    Shot(example.label, image.name, image.digest, tuple(box), crop, example.best_iou, rival)
                )
        return Lesson(key, list(shots.classes), records, alike, self.models, self.viewer.intensities)
