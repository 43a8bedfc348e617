"""The frozen networks of one command, and scanning images with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from minictl.data.boxes import Boxes
from minictl.data.dataset import places
from minictl.data.images import ImageFile, IntensityRange
from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.mining.cache import Cache
from minictl.mining.candidates import Detector, find_candidates, merged, resized
from minictl.mining.lesson import Lesson
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import EFFORTS, PAPER_RECIPE, RECIPE, Recipe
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
        self._made_from = run, settings, device
        self.settings, self.effort = settings, EFFORTS[settings.quality]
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

    def __reduce__(self) -> tuple[type[Miner], tuple[Run, Settings, str | None]]:
        """Another rank loads its own networks."""
        return Miner, self._made_from

    def read(self, path: Path, lesson: Lesson) -> bytes:
        """A prototypes file, which would mean nothing on the features of other weights."""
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
        if lesson.quality != self.settings.quality:
            raise MinictlError(
                f"{path} was made with --quality {lesson.quality}. Give that too, or learn from --shots."
            )
        Prototypes.from_bytes(content := path.read_bytes(), self.device, path)
        return content


@dataclass(frozen=True)
class Search:
    """The `Scanner` that gives candidates."""

    miner: Miner
    lesson: Lesson
    prototypes: bytes  # as in their file, which ties them to no device
    intensities: IntensityRange | None

    @property
    def viewer(self) -> Viewer:
        return self.miner.viewer

    @property
    def key(self) -> str:
        digests = [model.digest for model in self.miner.models.values()]
        settings = self.miner.settings
        switches = ["after-nms"] if settings.calibrate == "after-nms" else []
        return fingerprint(
            self.lesson.key, self.recipe, digests, settings.co_mining, self.intensities, *switches
        )

    @property
    def recipe(self) -> Recipe:
        return PAPER_RECIPE if self.miner.settings.preset and self.miner.settings.detector else RECIPE

    def __call__(self, images: Sequence[ImageFile]) -> Iterator[tuple[ImageFile, Boxes]]:
        viewer, proposer, settings = self.viewer, self.miner.proposer, self.miner.settings
        prototypes = Prototypes.from_bytes(self.prototypes, viewer.device)
        detector: Detector
        if isinstance(proposer, Proposer):
            detector = StarterDetector(prototypes, settings.co_mining)
            tile, look = self.lesson.tile, prototypes.look
        else:
            columns = places(self.lesson.classes, proposer.card.classes)
            calibrating = prototypes if settings.co_mining else None
            detector = TrainedDetector(columns, calibrating, self.recipe, settings.calibrate == "after-nms")
            tile, look = None, None
        viewer.tile, viewer.intensities = tile, self.intensities
        viewer.expect(pane for image in images for pane in panes(image, tile))
        views = viewer.views(pane for image in images for pane in panes(image, tile))
        for image in with_progress(images, "Mining", len(images)):
            own = filter(None, islice(views, len(panes(image, tile))))
            found = merged([find_candidates(view.pane, *detector(view), self.recipe) for view in own])
            if image.digest not in viewer.broken:
                yield image, resized(found, look.stretch, image.size) if look else found
