"""Li et al.'s parts, each against values worked by hand."""

import math

import pytest
import torch
from torch import nn

from minictl.models.architecture import Correction
from minictl.models.correction import CorrectionNetwork, NonLocalBlock
from minictl.models.losses import class_errors, may_be_unlabelled
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.correction_step import right_answers
from minictl.training.imprinting import imprint
from minictl.training.purifying import suspicion

LABELLED = torch.tensor([[0.0, 0, 10, 10]])
MOSTLY_OUT, MOSTLY_IN, APART = [6.1, 0, 16.1, 10], [5.9, 0, 15.9, 10], [20.0, 0, 30, 10]


def test_cgnl_begins_as_nothing_and_then_relates_each_group_as_a_whole():
    block = NonLocalBlock(4, groups=2)
    features = torch.tensor([[1.0, 3], [2, 0], [1, 1], [-1, 5]]).view(1, 4, 1, 2)
    assert block(features).equal(features)

    block.requires_grad_(False)
    picks = torch.eye(4)[..., None, None]
    for layer, channels in ((block.theta, [0, 1]), (block.phi, [2, 2]), (block.g, [0, 3])):
        layer.weight.copy_(picks[channels])
    block.g.weight[1] *= -1
    block.widen.weight.copy_(torch.tensor([1.0, -1, 1, -1]).view(4, 1, 1, 1))
    block.norm.weight.fill_(1)
    # <phi, g> is 1 + 3 = 4 in the first group and 1 - 5 = -4 in the second, so y is (4, 12) and (-8, 0).
    widened = torch.tensor([[4.0, 12], [-4, -12], [-8, 0], [8, 0]])
    deviations = torch.tensor([80.0, 80, 32, 32]).sqrt()[:, None]
    torch.testing.assert_close(block(features) - features, (widened / deviations).view(1, 4, 1, 2))


def test_an_imprinted_row_is_the_centred_mean_at_the_length_of_the_others():
    classifier = nn.Linear(2, 4, bias=False).requires_grad_(False)
    classifier.weight.copy_(torch.tensor([[-9.0, 0], [0, 1], [3, 0], [9, 9]]))
    imprint(classifier, torch.tensor([[30.0, 40], [-3, 4], [0, -7]]), torch.tensor([3, 3, 0]))
    # The means are (0, 0.8) and (0, -1). The background turns from (-1, 0) half way to (0, -1).
    expected = [[-math.sqrt(2), -math.sqrt(2)], [0, 1], [3, 0], [0, 2]]
    torch.testing.assert_close(classifier.weight, torch.tensor(expected))


def test_uom_frees_a_box_with_under_four_tenths_inside_a_label():
    around = [0.0, 0, 20, 20]  # it holds the whole label, which is a quarter of it
    boxes = torch.tensor([MOSTLY_OUT, MOSTLY_IN, around, [2, 2, 4, 4]])
    assert may_be_unlabelled(boxes, LABELLED).tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("unlabelled", "uom", "probabilities"),
    [
        ([False, False], True, [0.2, 0.5, 0.5]),  # cross-entropy
        ([False, True], False, [0.2, 0.8, 0.8]),
        ([False, True], True, [0.2, 0.5, 0.8]),
        ([True, True], False, [0.2, 0.5, 1]),  # beside a shot
    ],
)
def test_the_distractor_utilization_loss(unlabelled, uom, probabilities):
    """p(background), p(base) and p(novel) are 0.5, 0.2 and 0.3, for a base object and two backgrounds."""
    one = torch.ones(1, 1, dtype=torch.long)
    targets = Targets(LABELLED[None], one, one * Source.LABEL, one, torch.tensor([unlabelled]))
    boxes = torch.tensor([[LABELLED[0].tolist(), MOSTLY_IN, MOSTLY_OUT]])
    right = right_answers(boxes, torch.tensor([[1, 0, 0]]), targets, uom=uom)[0]
    errors = class_errors(torch.tensor([[0.5, 0.2, 0.3]] * 3).log(), right)
    assert errors.tolist() == pytest.approx([-math.log(p) for p in probabilities], abs=1e-6)


def test_cgdp_suspects_an_image_by_its_best_novel_score_off_the_labels():
    boxes = torch.tensor([MOSTLY_IN, MOSTLY_OUT, APART])[:, None].expand(-1, 2, -1)
    scores = torch.tensor([[0.0, 0.9], [0.7, 0.25], [0.1, 0.125]])
    assert suspicion(boxes, scores, LABELLED, torch.tensor([False, True])) == 0.25


def test_scores_are_corrected_by_the_crop_of_the_best_box_in_their_place(monkeypatch):
    network, crops = CorrectionNetwork(Correction("", "resnet18", 32, cgnl=False), 2), []
    opinions = torch.tensor([[0.1, 0.1, 0.8], [0.5, 0.4, 0.1]]).log()
    monkeypatch.setattr(network, "forward", lambda _, boxes: crops.extend(boxes) or opinions)
    boxes = torch.tensor([MOSTLY_IN, MOSTLY_OUT, APART, [50, 0, 60, 10]])[:, None].expand(-1, 2, -1)
    scores = torch.tensor([[0.4, 0.2], [0.9, 0.05], [0.1, 0.001], [0.01, 0.01]])
    corrected = network.corrected(torch.zeros(1, 3, 9, 9), boxes[None], scores[None])[0]
    torch.testing.assert_close(crops[0], torch.tensor([MOSTLY_OUT, APART]))
    torch.testing.assert_close(corrected, torch.tensor([[0.2, 0.4], [0.3, 0.2], [0.2, 0], [0, 0]]))


def test_every_likely_box_of_a_crowd_gets_a_crop(monkeypatch):
    monkeypatch.setattr("minictl.models.correction.USUAL_CROPS", 2)
    network = CorrectionNetwork(Correction("", "resnet18", 32, cgnl=False), 1)
    boxes = torch.tensor([[[10.0 * n, 0, 10 * n + 9, 9]] for n in range(4)])
    scores = torch.tensor([[0.9], [0.2], [0.8], [0.7]])
    corrected = network.corrected(torch.zeros(1, 3, 9, 40), boxes[None], scores[None])
    assert (corrected > 0).flatten().tolist() == [True, False, True, True]
