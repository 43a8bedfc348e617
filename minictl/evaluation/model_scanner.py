"""The `Scanner` that gives a trained model's own detections."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile, IntensityRange
from minictl.hashing import fingerprint
from minictl.mining.cache import Cache
from minictl.mining.candidates import in_pixels
from minictl.mining.tiles import Pane
from minictl.mining.trained import TrainedEncoder
from minictl.mining.views import Viewer
from minictl.models.device import choose_device
from minictl.models.faster_rcnn import detections
from minictl.progress import with_progress

LEAST_SCORE = 0.05
MOST_BOXES = 300


class ModelScanner:
    def __init__(self, file: Path, device: str | None, intensities: IntensityRange | None) -> None:
        self._made_from = file.absolute(), device, intensities
        self.encoder = TrainedEncoder(file, choose_device(device))
        self.key = fingerprint(self.encoder.weights.digest, intensities, LEAST_SCORE, MOST_BOXES)
        self.viewer = Viewer([self.encoder], Cache(None))
        self.viewer.intensities = intensities

    def __reduce__(self) -> tuple[type["ModelScanner"], tuple[object, ...]]:
        return ModelScanner, self._made_from

    def __call__(self, images: Sequence[ImageFile]) -> Iterator[tuple[ImageFile, Boxes]]:
        self.encoder.model.detector.compile_if_long(len(images))
        panes = map(Pane.of_all, images)
        for view in filter(None, with_progress(self.viewer.views(panes), "Predicting", len(images))):
            boxes = view.outputs["class_boxes"] * max(view.image.size)  # NMS has a least size, in pixels
            boxes, labels, scores = detections(boxes, view.outputs["class_scores"], LEAST_SCORE, MOST_BOXES)
            yield view.image, in_pixels(view.pane, boxes / max(view.image.size), labels, scores)
