"""Making a model's boxes as large as the user draws theirs.

The miner's boxes of a class are often all too tight or too wide, the model learns that, and a teacher that
feeds on its own boxes drifts further. The shots are too few to teach it otherwise, but enough to measure it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from minictl.data.boxes import Boxes, Floats
from minictl.data.images import read_image
from minictl.models.architecture import Scale
from minictl.models.faster_rcnn import FasterRCNN, detections, padded
from minictl.training.examples import TrainingSet

SHOTS_A_CLASS = 10
LEAST_SCORE = 0.3
SAME_OBJECT_IOU = 0.3
USUAL_ERROR = 0.15  # in the logarithm of a side. It stands in for the spread of a few shots


def fit_box_sizes(teacher: FasterRCNN, student: FasterRCNN, data: TrainingSet, scale: Scale) -> None:
    """Measure the teacher's boxes against the shots, and correct both networks."""
    errors = defaultdict(list)
    for shots, found in _on_the_shots(teacher, data, scale):
        for shot in (shots[index : index + 1] for index in range(len(shots))):
            if best := found[found.repeats(shot, SAME_OBJECT_IOU)][:1]:
                errors[int(shot.labels[0])].append(np.log(_sides(shot) / _sides(best)))
    for label, its_errors in errors.items():
        for network in (teacher, student):
            network.roi_heads.stretch(label, *certain_part(its_errors))


def certain_part(errors: Sequence[Floats]) -> Floats:
    """The mean error less its standard error, so that chance among a few shots moves nothing."""
    mean, count = np.mean(errors, axis=0), len(errors)
    standard_error = np.sqrt(count * np.var(errors, axis=0) + USUAL_ERROR**2) / count
    return np.sign(mean) * np.maximum(0, np.abs(mean) - standard_error)


def _on_the_shots(model: FasterRCNN, data: TrainingSet, scale: Scale) -> Iterator[tuple[Boxes, Boxes]]:
    """Each image's shots and the model's boxes, best first, at the working scale."""
    device, seen = next(model.parameters()).device, Counter[int]()
    for image, shots in data.shots:
        if all(seen[label] >= SHOTS_A_CLASS for label in shots.labels.tolist()):
            continue
        seen.update(shots.labels.tolist())
        size = scale.resized(image.size)
        picture = read_image(image, data.intensities).resize(size, Image.Resampling.BICUBIC)
        boxes, scores = model.score(
            *padded([torch.from_numpy(np.array(picture)).to(device).permute(2, 0, 1)])
        )
        found = Boxes.of(
            *(column.cpu().numpy() for column in detections(boxes[0], scores[0], LEAST_SCORE, 1000))
        )
        yield replace(shots, xyxy=shots.xyxy * (size * 2) / (image.size * 2)), found


def _sides(box: Boxes) -> Floats:
    return box.xyxy[0, 2:] - box.xyxy[0, :2]
