"""Making a model's boxes as large as the user draws theirs.

The miner's boxes of a class are often all too tight or too wide, the model learns that, and a teacher that
feeds on its own boxes drifts further. The shots are too few to teach it otherwise, but enough to measure it.
"""

from collections.abc import Iterator
from dataclasses import replace

from minictl import ranks
from minictl.data.box_sizing import enough, size_errors
from minictl.data.boxes import Boxes
from minictl.models.architecture import Scale
from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.suppression import detections
from minictl.training.batches import plain_view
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
        pixels, sizes, corners = plain_view(image, shots, data, scale, device)
        columns = detections(*model.search(pixels, sizes), LEAST_SCORE)
        found = Boxes.of(*(column[0].cpu().numpy() for column in columns))
        yield replace(shots, xyxy=corners.double().cpu().numpy()), found
