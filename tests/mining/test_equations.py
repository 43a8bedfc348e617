"""MINI's Eq. 2 to 5, worked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from minictl.mining.candidates import find_candidates, suppress
from minictl.mining.comining import box_features, calibrate, class_prototypes, cosine_similarity
from minictl.mining.recipe import PAPER_RECIPE
from minictl.mining.selection import adaptive_threshold, default_threshold
from minictl.mining.tiles import Pane
from minictl.mining.voting import against_rivals


def test_a_box_pools_the_patches_by_how_much_of_each_it_covers():
    patches = torch.tensor([[[0.0], [3.0]], [[6.0], [9.0]]])
    boxes = torch.tensor([[0, 0, 1, 1], [0.25, 0, 1, 0.5]])
    assert_close(box_features(patches, boxes), torch.tensor([[4.5], [2.0]]))  # (0 + 2 * 3) / 3


def test_eq_2_a_prototype_is_the_mean_of_its_shots():
    features = torch.tensor([[1.0, 0], [0, 4], [3, 2]])
    assert_close(class_prototypes(features, torch.tensor([0, 1, 0]), 2), torch.tensor([[2.0, 1], [0, 4]]))


def test_eq_3_is_the_cosine_clamped_at_zero():
    cosines = cosine_similarity(torch.tensor([[3.0, 4]]), torch.tensor([[2.0, 0], [0, 7], [-1, 0]]))
    assert_close(cosines, torch.tensor([[0.6, 0.8, 0]]))


def test_eq_4_is_the_geometric_mean_and_can_change_the_label():
    scores = calibrate(torch.tensor([[0.5, 0.4]]), torch.tensor([[0.18, 0.9]]))
    assert_close(scores, torch.tensor([[0.3, 0.6]]))


def test_eq_5_is_the_mean_plus_alpha_deviations():
    scores = np.array([2, 4, 4, 4, 5, 5, 7, 9]) / 10  # mean 0.5, deviation 0.2
    assert adaptive_threshold(scores, 1.5) == pytest.approx(0.8)
    assert adaptive_threshold(scores, 0) == pytest.approx(0.5)


def test_the_default_threshold_is_higher_for_a_rare_class_and_keeps_no_noise():
    scores = np.full(300, 0.6)
    assert default_threshold(scores, 30, 5) < default_threshold(scores, 3000, 5) < 0.6
    assert default_threshold(np.linspace(0.1, 0.3, 500), 100, 5) > 0.3


def test_proposals_vote_on_a_kept_box_but_not_by_the_paper():
    pane = Pane.of_all(SimpleNamespace(size=(100, 100)))
    boxes = torch.tensor([[0, 0, 0.4, 0.4], [0, 0, 0.2, 0.4], [0.6, 0.6, 1, 1]])
    scores = torch.tensor([[0.8], [0.4], [0.5]])
    # The second has an IoU of 1/2 and half the score: 1/2 x (1/2)^4 of the first one's vote.
    right = (40 + 20 / 32) / (1 + 1 / 32)
    assert find_candidates(pane, boxes, scores).xyxy.tolist() == [
        [0, 0, round(right, 2), 40],
        [60, 60, 100, 100],
    ]
    assert find_candidates(pane, boxes, scores, PAPER_RECIPE).xyxy[0].tolist() == [0, 0, 40, 40]
    assert not len(find_candidates(pane, boxes, 0 * scores))


def test_a_box_loses_score_to_its_lead_as_another_class():
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 10.0]])
    assert_close(against_rivals(boxes, torch.tensor([0.9, 0.5, 0.3])), torch.tensor([0.9, 0.5 * 0.6, 0.3]))


def test_nms_is_by_class_and_a_nested_box_loses_score():
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 9], [8, 0, 12, 4.0]])  # half of the last is in the first
    places, labels, scores = suppress(boxes, torch.tensor([[0.9, 0], [0.8, 0.7], [0.6, 0]]))
    assert (places.tolist(), labels.tolist()) == ([0, 1, 2], [0, 1, 0])
    assert_close(scores, torch.tensor([0.9, 0.7, 0.6 * (1 - 8 / 16) ** 0.15 * (1 - 8 / 100) ** 0.15]))
