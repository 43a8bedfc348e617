"""Small objects in large images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minictl
from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile
from minictl.defaults import FAST_DISCRIMINATOR
from minictl.mining.candidates import merged
from minictl.mining.recipe import EFFORTS
from minictl.mining.tiles import Pane, homes, levels, panes, sample_panes, tile_side
from scenes import SIZE, coco, save, scene

LARGE = ImageFile(Path("large.jpg"), "large.jpg", "ab" * 16, (6000, 4000))


def squares(*rows):
    """From (x, y, side, label)."""
    return Boxes.of([(x, y, x + side, y + side) for x, y, side, _ in rows], [row[3] for row in rows])


def test_the_smallest_class_sets_the_tile_and_one_odd_shot_does_not():
    shots = [(0, 0, 30, 0), (0, 0, 34, 0), (0, 0, 900, 1)]
    assert tile_side(squares(*shots), EFFORTS["balanced"]) == 512
    assert tile_side(squares(*shots, (0, 0, 3, 0)), EFFORTS["balanced"]) == 512
    assert tile_side(squares(*shots), EFFORTS["best"]) == 256


def test_an_image_near_the_size_of_a_tile_is_seen_whole():
    assert levels((640, 480), 512) == levels((640, 480), None) == [[(0, 0, 640, 480)]]


def test_no_seam_hides_an_object_of_any_size_from_every_pane_that_could_see_it():
    random = np.random.default_rng(0)
    sides = np.exp(random.uniform(np.log(25), np.log(3000), 500))
    corners = random.random((500, 2)) * (LARGE.size - sides[:, None])
    boxes = np.concatenate([corners, corners + sides[:, None]], axis=1)
    seen = np.zeros(500, bool)
    for pane in panes(LARGE, 512):
        seen |= (pane.clearance(pane.from_pixels(boxes)) > 0.01) & (sides > max(pane.size) / 25)
    assert seen.all()


def test_a_shot_is_learnt_at_the_scale_that_suits_it():
    found = {own[0]: pane for pane, own in homes(LARGE, squares((400, 400, 30, 0), (2000, 900, 800, 1)), 512)}
    assert found[1].whole
    assert max(found[0].size) < 600
    assert found[0].clearance(found[0].from_pixels(np.array([[400, 400, 430, 430]]))) > 0.01


def test_the_sample_draws_on_every_image():
    images = [ImageFile(Path("a"), "a", f"{number:032x}", (6000, 4000)) for number in range(4)]
    drawn = sample_panes(images, 512, 64)
    assert len(set(drawn)) == 64
    assert [pane.image for pane in drawn] == [image for image in images for _ in range(16)]
    assert sample_panes(images, None, 3) == [Pane.of_all(image) for image in images[:3]]


def test_an_object_in_two_tiles_is_one_candidate():
    left = Boxes.of([(100, 0, 130, 30), (0, 0, 30, 30)], [0, 0], [0.6, 0.5])
    right = Boxes.of([(101, 0, 131, 31), (101, 0, 131, 31)], [0, 1], [0.8, 0.1])
    assert merged([left, right]).scores.tolist() == [0.8, 0.5, 0.1]


@pytest.fixture
def mosaic(tmp_path):
    """Eight scenes in a strip, and their objects. Seen whole, a coin is a sliver."""
    picture, objects = Image.new("RGB", (8 * SIZE[0], SIZE[1])), []
    for place in range(8):
        part, own = scene(place)
        picture.paste(part, (place * SIZE[0], 0))
        objects += [(name, [x + place * SIZE[0], *rest]) for name, (x, *rest) in own]
    (tmp_path / "images").mkdir()
    picture.save(tmp_path / "images" / "strip.jpg", quality=92)
    return tmp_path / "images", objects


def test_a_long_strip_is_mined_in_tiles_that_the_cache_keeps(mosaic, tmp_path):
    folder, objects = mosaic
    run, shots = tmp_path / "run", save(tmp_path / "shots.json", coco({"strip.jpg": objects[:6]}))
    assert minictl.mine(folder, shots, run=run, discriminator=FAST_DISCRIMINATOR).encoded > 3
    mean = minictl.evaluate(save(tmp_path / "truth.json", coco({"strip.jpg": objects})), run=run).mean
    assert mean.ap50 > 0.95
    assert mean.f1 > 0.85
    assert minictl.mine(shots=save(shots, coco({"strip.jpg": objects[:9]})), run=run).encoded == 0
