"""The frozen networks of one command, and scanning images with them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from minictl.data.boxes import Boxes
from minictl.data.dataset import Category, places
from minictl.data.images import ImageFile
from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.mining.cache import Cache
from minictl.mining.candidates import Detector, find_candidates, merged, resized
from minictl.mining.lesson import Lesson
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import EFFORTS, RECIPE
from minictl.mining.starter import StarterDetector
from minictl.mining.tiles import panes
from minictl.mining.trained import TrainedDetector, TrainedEncoder
from minictl.mining.views import Viewer
from minictl.models.device import choose_device
from minictl.models.discriminators import find_discriminator
from minictl.models.encoders import Proposer
from minictl.progress import with_progress
from minictl.run import Model, Run, Settings


class Miner:
    def __init__(self, run: Run, settings: Settings, device: str | None) -> None:
        self.seed, self.co_mining = settings.seed, settings.co_mining
        self.quality, self.effort = settings.quality, EFFORTS[settings.quality]
        self.device = choose_device(device)
        self.proposer = (
            TrainedEncoder(Path(settings.detector), self.device)
            if settings.detector
            else Proposer(settings.proposer, self.device, self.effort.detail)
        )
        encoders = [
            self.proposer,
            find_discriminator(settings.discriminator, self.device, self.effort.detail),
        ]
        self.models = {e.role: Model(e.weights.name, e.weights.revision, e.weights.digest) for e in encoders}
        self.viewer = Viewer(encoders, Cache(run.cache, settings.cache_gb * 1e9))

    def load(self, path: Path, lesson: Lesson) -> Prototypes:
        """Saved prototypes, which would mean nothing on the features of other weights."""
        if "proposer" in self.models and "proposer" not in lesson.models:
            raise MinictlError(
                f"{path} was made for the model {lesson.models['detector'].name}, and holds no starter. "
                "Give that model as --detector, or learn again with --shots."
            )
        for role in self.models.keys() - {"detector"}:
            if lesson.models[role].digest != self.models[role].digest:
                raise MinictlError(
                    f"{path} was made with the {role} {lesson.models[role].name}, and "
                    f"{self.models[role].name} has other weights. Give --{role} those weights, or learn "
                    "again with --shots."
                )
        if lesson.quality != self.quality:
            raise MinictlError(
                f"{path} was made with --quality {lesson.quality}. Give that too, or learn from --shots."
            )
        self.viewer.tile = lesson.tile if isinstance(self.proposer, Proposer) else None
        return Prototypes.load(path, self.device)

    def scan_key(self, lesson: Lesson) -> str:
        """A hash of all that an image's candidates depend on, but the image."""
        digests = [model.digest for model in self.models.values()]
        return fingerprint(lesson.key, RECIPE, digests, self.co_mining, self.viewer.intensities)

    def scan(
        self, images: Sequence[ImageFile], prototypes: Prototypes, classes: Sequence[Category], done: int = 0
    ) -> Iterator[tuple[ImageFile, Boxes]]:
        """The candidates of each image that can be decoded. `done` images came before, for the bar."""
        tile, detector = self.viewer.tile, self._detector(prototypes, classes)
        self.viewer.expect(pane for image in images for pane in panes(image, tile))
        views = self.viewer.views(pane for image in images for pane in panes(image, tile))
        for image in with_progress(images, "Mining", done + len(images), done):
            own = filter(None, islice(views, len(panes(image, tile))))
            found = [find_candidates(view.pane, *detector(view)) for view in own]
            if image.digest in self.viewer.broken:
                continue
            if isinstance(detector, StarterDetector) and prototypes.look:
                yield image, resized(merged(found), prototypes.look.stretch, image.size)
            else:
                yield image, merged(found)

    def _detector(self, prototypes: Prototypes, classes: Sequence[Category]) -> Detector:
        if isinstance(self.proposer, Proposer):
            return StarterDetector(prototypes, self.co_mining)
        return TrainedDetector(
            places(classes, self.proposer.card.classes), prototypes if self.co_mining else None
        )
