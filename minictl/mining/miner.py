"""The frozen networks of one command, and scanning images with them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from minictl.data.boxes import Boxes
from minictl.data.dataset import Category, places
from minictl.data.images import ImageFile
from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.mining.cache import Cache
from minictl.mining.candidates import Detector, find_candidates
from minictl.mining.lesson import Lesson
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.starter import StarterDetector
from minictl.mining.trained import TrainedDetector, TrainedEncoder
from minictl.mining.views import View, Viewer
from minictl.models.device import choose_device
from minictl.models.discriminators import find_discriminator
from minictl.models.encoders import Proposer
from minictl.progress import with_progress
from minictl.run import Model, Run, Settings


class Miner:
    def __init__(self, run: Run, settings: Settings, device: str | None) -> None:
        self.seed, self.co_mining = settings.seed, settings.co_mining
        self.device = choose_device(device)
        self.proposer = (
            TrainedEncoder(Path(settings.detector), self.device)
            if settings.detector
            else Proposer(settings.proposer, self.device)
        )
        encoders = [self.proposer, find_discriminator(settings.discriminator, self.device)]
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
        return Prototypes.load(path, self.device)

    def scan_key(self, lesson: Lesson) -> str:
        """A hash of all that an image's candidates depend on, but the image."""
        digests = [model.digest for model in self.models.values()]
        return fingerprint(lesson.key, RECIPE, digests, self.co_mining, self.viewer.intensities)

    def scan(
        self, images: Sequence[ImageFile], prototypes: Prototypes, classes: Sequence[Category], done: int = 0
    ) -> Iterator[tuple[ImageFile, Boxes]]:
        """The candidates of each image that can be decoded. `done` images came before, for the bar."""
        self.viewer.expect(images)
        for view in with_progress(self.viewer.views(images), "Mining", done + len(images), done):
            if view:
                yield view.image, self.candidates(view, prototypes, classes)

    def candidates(self, view: View, prototypes: Prototypes, classes: Sequence[Category]) -> Boxes:
        detector: Detector
        if isinstance(self.proposer, TrainedEncoder):
            detector = TrainedDetector(places(classes, self.proposer.card.classes))
        else:
            assert prototypes.head
            detector = StarterDetector(prototypes.head)
        return find_candidates(view, detector, prototypes if self.co_mining else None)
