"""Making a model's boxes as large as the user draws theirs.

The miner's boxes of a class are often all too tight or too wide, the model learns that, and a teacher that
feeds on its own boxes drifts further. The shots are too few to teach it otherwise, but enough to measure it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from minictl import ranks
from minictl.data.box_sizing import enough, size_errors
from minictl.data.boxes import Boxes
from minictl.data.images import read_image
from minictl.models.architecture import Scale
from minictl.models.faster_rcnn import FasterRCNN, detections, padded
from minictl.training.examples import TrainingSet

LEAST_SCORE = 0.3


def fit_box_sizes(teacher: FasterRCNN, student: FasterRCNN, data: TrainingSet, scale: Scale) -> None:
    """Measure the teacher's boxes against the shots, and correct both networks."""
    measured = ranks.from_leader(size_errors(_on_the_shots(teacher, data, scale), len(data.classes)))
    for label, errors in enumerate(measured):
        for network in (teacher, student):
            network.roi_heads.stretch(label, *errors)


def _on_the_shots(model: FasterRCNN, data: TrainingSet, scale: Scale) -> Iterator[tuple[Boxes, Boxes]]:
    """Each image's shots and the model's boxes, best first, at the working scale."""
    device = next(model.parameters()).device
    for image, shots in enough(data.shots):
        size = scale.resized(image.size)
        picture = read_image(image, data.intensities).resize(size, Image.Resampling.BICUBIC)
        boxes, scores = model.score(
            *padded([torch.from_numpy(np.array(picture)).to(device).permute(2, 0, 1)])
        )
        found = Boxes.of(
            *(column.cpu().numpy() for column in detections(boxes[0], scores[0], LEAST_SCORE, 1000))
        )
        yield replace(shots, xyxy=shots.xyxy * (size * 2) / (image.size * 2)), found
