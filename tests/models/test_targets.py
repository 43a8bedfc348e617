"""Ignore regions and partly labelled images, worked by hand."""

import math

import pytest
import torch

from minictl.models.architecture import Architecture
from minictl.models.losses import class_errors
from minictl.models.rpn import ProposalNetwork
from minictl.models.sources import Source
from minictl.models.targets import Targets, match, sample


def targets(unlabelled=False):
    boxes = torch.tensor([[[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 80, 40], [0, 0, 0, 0.0]]])
    sources = torch.tensor([[Source.LABEL, Source.DOUBTFUL, Source.CROWD, Source.PADDING]])
    return Targets(
        boxes, torch.ones(1, 4, dtype=torch.long), sources, torch.ones(1, 4), torch.tensor([[unlabelled]])
    )


def test_a_box_on_an_ignore_region_is_neither_object_nor_background():
    cases = {
        (0, 0, 10, 9): "positive",
        (0, 0, 10, 3): "negative",
        (20, 0, 30, 6): "ignored",  # IoU 0.6 with the doubtful box
        (20, 0, 30, 4): "negative",  # it would be, were that box an object
        (50, 10, 55, 15): "ignored",  # inside the crowd
        (100, 0, 110, 10): "negative",
    }
    found = match(
        torch.tensor([list(cases)]).float(), targets(), background=0.5, foreground=0.5, rescue=False
    )
    kinds = [
        "positive" if p else "negative" if n else "ignored"
        for p, n in zip(found.positive[0], found.negative[0], strict=True)
    ]
    assert kinds == list(cases.values())


@pytest.mark.parametrize(("unlabelled", "taught"), [(False, [True, True, True]), (True, [True, True, False])])
def test_beside_a_shot_only_its_own_bad_boxes_are_background(unlabelled, taught):
    boxes = torch.tensor(
        [[0, 0, 10, 10], [0, 0, 5, 5], [100, 0, 110, 10.0]]
    )  # the shot, a quarter of it, a neighbour
    places, real, _, _ = ProposalNetwork(Architecture(channels=4)).lessons(boxes, targets(unlabelled))
    assert [place in places[real] for place in range(3)] == taught


def test_an_unlabelled_class_counts_as_background_does():
    logits = torch.tensor([[0.2, 0.5, 0.3]] * 2).log()
    errors = class_errors(logits, torch.tensor([[True, False, False], [True, True, False]]))
    assert errors.tolist() == pytest.approx([-math.log(0.2), -math.log(0.7)])


def test_a_sample_has_its_positives_first_and_no_more_than_their_quota():
    positive = torch.tensor([[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 1]]).bool()
    negative = torch.tensor([[0, 0, 0, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0, 0]]).bool()
    places, real = sample(positive, negative, 4, 2)
    assert positive[0, places[0]].tolist() == [True, True, False, False]
    assert negative[0, places[0, 2:]].all()
    assert places[1, real[1]].tolist() == [6, 0]
