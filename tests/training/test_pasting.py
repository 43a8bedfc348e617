"""Cutting sure objects out, and pasting them into other images, worked by hand."""

import pytest
import torch

from minictl.models.geometry import area, iou, sides
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.album import Album
from minictl.training.pasting import MOST_TINT, pasted

SIZES = torch.tensor([[200.0, 40]])
NOTHING = (0, 0, Source.PADDING, 0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def squares(*rows):
    """Of one image. Each row is the left edge of a 10 px square, its class, its source and its trust."""
    edges, labels, sources, trust = torch.tensor([[*rows, NOTHING]], dtype=torch.float32).unbind(dim=2)
    boxes = edges[..., None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 10, 10, 20])
    return Targets(boxes, labels.long(), sources.long(), trust, torch.zeros(1, 2, dtype=torch.bool))


def ground(*colour):
    return torch.tensor(colour, dtype=torch.uint8).view(1, 3, 1, 1).repeat(1, 1, 40, 200)


def album_of(*rows, classes=2, sizes=SIZES):
    """Its objects are 80 lighter than their grey ground of 50."""
    album, pixels = Album(classes, 64), ground(50, 50, 50)
    for edge, *_ in rows:
        pixels[..., 10:20, edge : edge + 10] = 130
    album.collect(pixels, sizes, squares(*rows))
    return album


def pastings(album, targets, pixels=None, sizes=SIZES, times=50):
    """Each time, the image and the boxes that it gained."""
    for _ in range(times):
        mixed, after = pasted(ground(0, 0, 0) if pixels is None else pixels, sizes, targets, album)
        new = after.sources[0] == Source.ONLINE
        yield mixed[0], after.boxes[0, new], after.labels[0, new], after.trust[0, new]


def test_an_object_comes_with_its_box_and_takes_on_the_brightness_of_its_new_ground():
    album = album_of((30, 2, Source.OFFLINE, 0.75))
    for mixed, boxes, labels, trust in pastings(album, squares(), ground(100, 100, 100), times=10):
        assert set(labels.tolist()) == {2}
        assert set(trust.tolist()) == {0.75}
        assert ((sides(boxes) > 7) & (sides(boxes) < 14)).all()
        x1, y1, x2, y2 = boxes[-1].round().int().tolist()  # the last lies over the others' margins
        assert mixed[:, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2].float().mean() == pytest.approx(180, abs=15)
        assert (mixed[0] > 140).sum() == pytest.approx(area(boxes).sum().item(), rel=0.2)


def test_a_grey_object_stays_nearly_grey_on_a_green_ground():
    album = album_of((30, 1, Source.LABEL, 1))
    mixed, boxes, *_ = next(pastings(album, squares(), ground(0, 200, 0)))
    x, y = boxes[-1].view(2, 2).mean(dim=0).int().tolist()
    red, green, _ = mixed[:, y, x].tolist()
    assert 0 < green - red <= 2 * MOST_TINT + 1


def test_a_rare_class_is_drawn_as_often_as_a_common_one_and_a_surer_object_more_often():
    common = [(30, 1, Source.ONLINE, 1), (60, 1, Source.ONLINE, 0.7), (90, 1, Source.ONLINE, 0.7)]
    drawn = album_of(*common, (120, 2, Source.ONLINE, 0.7)).drawn(10_000)
    assert (drawn.labels == 2).float().mean() == pytest.approx(1 / 2, abs=0.02)
    assert (drawn.trust == 1).float().mean() == pytest.approx(1 / 2 / (1 + 2 * 0.49), abs=0.02)


def test_new_objects_replace_the_oldest_of_their_own_class():
    album = album_of(
        (30, 1, Source.ONLINE, 0.625), (60, 2, Source.ONLINE, 0.625), classes=256
    )  # 2 slots each
    for trust in (0.75, 0.875):
        album.collect(ground(0, 0, 0), SIZES, squares((30, 1, Source.ONLINE, trust)))
    drawn = album.drawn(500)
    assert set(zip(drawn.labels.tolist(), drawn.trust.tolist(), strict=True)) == {
        (1, 0.75), (1, 0.875), (2, 0.625),
    }  # fmt: skip


@pytest.mark.parametrize(
    "rows",
    [
        [(30, 1, Source.OFFLINE, 0.5)],
        [(30, 1, Source.DOUBTFUL, 1)],
        [(30, 1, Source.LABEL, 1), (32, 2, Source.OFFLINE, 0.3)],  # it would bring another along
        [(89, 1, Source.LABEL, 1)],  # or some of the padding
    ],
)
def test_only_a_sure_object_that_stands_alone_is_kept(rows):
    album = album_of(*rows, sizes=torch.tensor([[100.0, 40]]))
    mixed, boxes, *_ = next(pastings(album, squares()))
    assert len(boxes) == 0
    assert not mixed.any()


@pytest.mark.parametrize(("source", "avoided"), [(Source.DOUBTFUL, True), (Source.WEAK, False)])
def test_a_pasted_object_hides_no_other_and_stays_off_the_padding(source, avoided):
    album, targets = album_of((30, 1, Source.LABEL, 1)), squares((20, 1, source, 0.3))
    boxes = torch.cat([own for _, own, *_ in pastings(album, targets, sizes=torch.tensor([[60.0, 40]]))])
    assert (iou(boxes, targets.boxes[0, :1]).max() < 0.1) == avoided
    assert boxes.amin() > 0
    assert boxes[:, 2].max() < 60
