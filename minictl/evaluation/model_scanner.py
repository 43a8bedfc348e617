"""The `Scanner` that gives a trained model's own detections."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile, IntensityRange
from minictl.hashing import fingerprint
from minictl.mining.cache import Cache
from minictl.mining.candidates import in_pixels
from minictl.mining.tiles import Pane
from minictl.mining.trained import TrainedEncoder
from minictl.mining.views import Viewer
from minictl.models.device import choose_device
from minictl.models.suppression import LIKELY, detections
from minictl.progress import with_progress

LEAST_SCORE = 0.05
USUAL_BOXES = 300  # at most, unless an image is crowded
BOXES_AN_OBJECT = 4


class _Detecting(TrainedEncoder):
    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """The `detections` of a batch, with corners in 0..1. Those that score 0 are none."""
        outputs, side = super().encode(pixels), max(pixels.shape[1:3])  # NMS has a least size, in pixels
        boxes, scores = outputs["class_boxes"] * side, outputs["class_scores"]
        boxes, labels, scores = detections(boxes, scores, LEAST_SCORE)
        most = (BOXES_AN_OBJECT * (scores > LIKELY).sum(dim=1, keepdim=True)).clamp(min=USUAL_BOXES)
        wanted = torch.arange(scores.shape[1], device=self.device) < most
        return {"boxes": boxes / side, "labels": labels, "scores": scores * wanted}


class ModelScanner:
    def __init__(self, file: Path, device: str | None, intensities: IntensityRange | None) -> None:
        self._made_from = file.absolute(), device, intensities
        self.encoder = _Detecting(file, choose_device(device))
        self.key = fingerprint(
            self.encoder.weights.digest, intensities, LEAST_SCORE, USUAL_BOXES, BOXES_AN_OBJECT
        )
        self.viewer = Viewer([self.encoder], Cache(None))
        self.viewer.intensities = intensities

    def __reduce__(self) -> tuple[type[ModelScanner], tuple[object, ...]]:
        return ModelScanner, self._made_from

    def __call__(self, images: Sequence[ImageFile]) -> Iterator[tuple[ImageFile, Boxes]]:
        panes = map(Pane.of_all, images)
        for view in filter(None, with_progress(self.viewer.views(panes), "Predicting", len(images))):
            yield view.image, in_pixels(view.pane, **view.outputs)
