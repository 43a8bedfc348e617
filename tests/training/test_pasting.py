"""Pasting sure objects from one image of a batch into the next, worked by hand."""

import pytest
import torch

from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.pasting import pasted

SIZES = torch.tensor([[200.0, 40]] * 2)
NOTHING = (0, 0, Source.PADDING, 0)


def two_images(first, second=()):
    """Each row is the left edge of a 10 px square, its class, its source and its trust."""
    rows = torch.tensor([[*own, *[NOTHING] * (6 - len(own))] for own in (first, second)], dtype=torch.float32)
    edges, labels, sources, trust = rows.unbind(dim=2)
    boxes = edges[..., None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 10, 10, 20])
    return Targets(boxes, labels.long(), sources.long(), trust, torch.zeros(2, 2, dtype=torch.bool))


def edges_pasted(first, second=(), sizes=SIZES):
    _, after = pasted(torch.zeros(2, 3, 40, 200), sizes, two_images(first, second))
    return sorted(after.boxes[1, 6:, 0][after.objects[1, 6:]].tolist())


def test_an_object_comes_with_its_box_and_takes_on_the_brightness_of_its_new_ground():
    pixels = torch.tensor([50, 100], dtype=torch.uint8).view(2, 1, 1, 1).repeat(1, 3, 40, 200)
    pixels[0, :, 10:20, 30:40] += 80  # which raises that image's mean by 1
    mixed, after = pasted(pixels, SIZES, two_images([(30, 2, Source.OFFLINE, 0.75)]))
    assert mixed[0].equal(pixels[0])
    assert (mixed[1, :, 10:20, 30:40] == 179).all()
    assert (mixed[1, :, :, 43:] == 100).all()
    own = after.objects[1]
    assert after.boxes[1, own].tolist() == [[30, 10, 40, 20]]
    assert (after.labels[1, own].item(), after.trust[1, own].item()) == (2, 0.75)


def test_the_rare_class_goes_first_and_then_the_surest():
    common = [(20 * n, 1, Source.ONLINE, 1 - n / 10) for n in range(4)]
    assert edges_pasted([*common, (100, 2, Source.ONLINE, 0.6)]) == [0, 20, 100]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([(30, 1, Source.OFFLINE, 0.4)], [], []),
        ([(30, 1, Source.DOUBTFUL, 1)], [], []),
        ([(30, 1, Source.LABEL, 1), (32, 2, Source.OFFLINE, 0.3)], [], []),  # it would bring another along
        ([(30, 1, Source.LABEL, 1)], [(38, 1, Source.OFFLINE, 0.3)], []),  # or hide one
        ([(30, 1, Source.LABEL, 1)], [(38, 1, Source.WEAK, 0.1)], [30]),
    ],
)
def test_only_a_sure_object_that_stands_alone_is_pasted_and_only_where_there_is_room(first, second, expected):
    assert edges_pasted(first, second) == expected


def test_nothing_is_pasted_into_padding():
    objects = [(30, 1, Source.LABEL, 1), (95, 1, Source.LABEL, 1)]
    assert edges_pasted(objects, sizes=torch.tensor([[200.0, 40], [100, 40]])) == [30]
