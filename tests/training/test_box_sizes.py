from dataclasses import replace

import numpy as np
import pytest
import torch

from minictl.data.box_sizing import certain_part
from minictl.mining.publishing import current_selection
from minictl.model_file import load_model
from minictl.models.faster_rcnn import padded
from minictl.run import Run
from minictl.training.box_sizes import _on_the_shots, fit_box_sizes
from minictl.training.examples import training_set
from scenes import scene


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([[0.1, -0.1]], [0, 0]),  # one shot may be that far off by chance
        ([[0.25, -0.25]] * 5, [0.22, -0.22]),  # less 0.15 / 5
        ([[0.4, 0.5], [-0.2, 0.5]], [0, 0.425]),  # two widths that disagree
    ],
)
def test_only_what_the_shots_agree_on_is_corrected(errors, expected):
    assert certain_part(np.array(errors)) == pytest.approx(expected)


@pytest.fixture
def data(trained):
    run = Run(trained)
    return training_set(current_selection(run, run.record()), shots_only=False, careful=True)


def test_a_user_who_draws_one_class_wider_gets_wider_boxes_of_it(trained, data):
    run = Run(trained)
    model, other = load_model(run.model("retrained")), load_model(run.model("retrained"))
    teacher, student, card = model.detector, other.detector, model.card
    pixels = torch.from_numpy(np.array(scene(20)[0].resize(card.scale.resized((320, 240))))).permute(2, 0, 1)

    def best_sides(model):
        boxes, scores = (tensor[0] for tensor in model.score(*padded([pixels])))
        best = boxes[scores.argmax(dim=0), [0, 1]]
        return best[:, 2:] - best[:, :2]

    def wider_coins(shots):
        widths = (shots.xyxy[:, 2:3] - shots.xyxy[:, :1]) * (shots.labels[:, None] == 0)
        return replace(shots, xyxy=shots.xyxy + widths * [-0.2, 0, 0.2, 0])

    before = best_sides(teacher)
    drawn_wider = replace(data, shots=[(image, wider_coins(shots)) for image, shots in data.shots])
    fit_box_sizes(teacher, student, drawn_wider, card.scale)
    for model in (teacher, student):
        assert (best_sides(model) / before).ravel().tolist() == pytest.approx([1.4, 1, 1, 1], abs=0.1)


def test_every_shot_is_measured_in_an_image_with_more_objects_than_proposals(cramped, data):
    measured = _on_the_shots(cramped.detector, data, cramped.card.scale)
    assert [shots.repeats(found, 0.5).sum() for shots, found in measured] == [3, 3]
