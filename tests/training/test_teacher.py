"""The EMA and Eq. 6, worked by hand."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.batches import Batch
from minictl.training.history import Window, trouble
from minictl.training.teacher import mine_online, mingle, update_ema

LABEL, ONLINE, OFFLINE, DOUBTFUL, REJECTED, _, WEAK, _ = Source


def targets(*rows):
    """Each row is the left edge of a 10 px square, its class and its source."""
    edges, labels, sources = zip(*rows, strict=True)
    boxes = torch.tensor([[[x, 0, x + 10, 10.0] for x in edges]])
    return Targets(
        boxes,
        torch.tensor([labels]),
        torch.tensor([sources]),
        torch.ones(1, len(rows)),
        torch.zeros(1, 2, dtype=torch.bool),
    )


def rows(mingled):
    every = zip(
        mingled.boxes[0, :, 0].tolist(), mingled.labels[0].tolist(), mingled.sources[0].tolist(), strict=True
    )
    return sorted(row for row in every if row[2] != Source.PADDING)


def test_the_teacher_moves_a_little_towards_the_student():
    teacher, student = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    torch.nn.init.constant_(teacher.weight, 1), torch.nn.init.constant_(student.weight, 3)
    update_ema(teacher, student, 0.9)
    assert (teacher.weight.item(), student.weight.item()) == (pytest.approx(1.2), 3)


@pytest.mark.parametrize(
    ("given", "online", "expected"),
    [
        ((0, 1, OFFLINE), (2, 1, ONLINE), [(2, 1, ONLINE)]),  # a better box replaces its twin
        ((0, 1, OFFLINE), (1, 2, ONLINE), [(1, 2, ONLINE)]),  # and so does another class
        ((0, 1, OFFLINE), (3, 2, ONLINE), [(0, 1, OFFLINE), (3, 2, ONLINE)]),  # a rider on a bike
        ((0, 1, OFFLINE), (50, 1, ONLINE), [(0, 1, OFFLINE), (50, 1, ONLINE)]),  # a missed object
        ((0, 1, DOUBTFUL), (2, 1, ONLINE), [(2, 1, ONLINE)]),
        ((0, 1, LABEL), (1, 2, ONLINE), [(0, 1, LABEL)]),
        ((0, 1, REJECTED), (1, 1, ONLINE), [(0, 1, REJECTED)]),
        ((0, 1, REJECTED), (1, 2, ONLINE), [(0, 1, REJECTED), (1, 2, ONLINE)]),
    ],
)
def test_eq_6_after_the_head(given, online, expected):
    assert rows(mingle(targets(given), targets(online))) == expected


def mined_by_a_teacher(given, weighed):
    """The teacher sees boxes at 40, 60, 80 and 100, and gives the offline box at 0 a score of 0.4."""

    def score(pixels, sizes, extra):
        assert extra.tolist() == [[[0, 0, 10, 10], [0, 0, 0, 0], [0, 0, 0, 0]]]
        own = targets(*((x, 0, 0) for x in (40, 60, 80, 100))).boxes
        scores = [[0, 0.72], [0, 0.69], [0, 0.88], [0.99, 0], [0.6, 0.4], [0, 0], [0, 0]]
        return torch.cat([own, extra], dim=1)[:, :, None].expand(-1, -1, 2, -1), torch.tensor([scores])

    teacher, novel = SimpleNamespace(score=score), torch.tensor([False, True])
    return mine_online(teacher, Batch(None, None, given), novel, 0.7, weighed=weighed)[0]


GIVEN = targets((0, 2, OFFLINE), (20, 1, LABEL), (41, 2, WEAK))


def test_eq_6_offline_boxes_are_proposals_and_delta_cuts_the_novel_classes():
    mingled = mined_by_a_teacher(GIVEN, weighed=False)
    assert rows(mingled) == [(0, 2, OFFLINE), (20, 1, LABEL), (40, 2, ONLINE), (41, 2, WEAK), (80, 2, ONLINE)]
    assert mingled.trust[mingled.objects].tolist() == [1] * 4


@pytest.mark.parametrize(("mingling", "proposed", "kept"), [("proposals", True, False), ("nms", False, True)])
def test_each_of_the_two_minglings_can_be_left_out(mingling, proposed, kept):
    def score(pixels, sizes, extra):
        assert (extra is not None) == proposed
        return torch.zeros(1, 1, 2, 4), torch.zeros(1, 1, 2)

    teacher, novel = SimpleNamespace(score=score), torch.tensor([False, True])
    mingled = mine_online(teacher, Batch(None, None, GIVEN), novel, 0.7, weighed=False, mingling=mingling)[0]
    assert ((0, 2, OFFLINE) in rows(mingled)) == kept


def test_a_box_is_trusted_as_far_as_the_teacher_and_the_miner_agree_and_lies_between_theirs():
    mingled = mined_by_a_teacher(replace(GIVEN, trust=torch.tensor([[0.9**4, 1, 0.5**4]])), weighed=True)
    trust = dict(
        zip(
            mingled.boxes[mingled.objects][:, 0].tolist(),
            mingled.trust[mingled.objects].tolist(),
            strict=True,
        )
    )
    # The miner saw nothing at 80.
    assert trust == pytest.approx({0: 0.5**0.5 * 0.9**3, 20: 1, 40.5: 0.9**0.5 * 0.5**3})


@pytest.mark.parametrize(
    ("last", "loss", "expected"),
    [(3, 1, None), (90, 1, "objects an image"), (0, 1, "no longer finds"), (3, torch.nan, "number")],
)
def test_a_collapse_is_told_from_a_healthy_run(last, loss, expected):
    history = [Window(n, {"class": 1}, {"offline": 1, "online": 2}) for n in range(5)]
    history += [Window(n, {"class": loss}, {"offline": 1, "online": last}) for n in range(5, 8)]
    assert trouble(history) is None if expected is None else expected in trouble(history)
