"""The refiner of boxes, which learns after a review."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import minictl
from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile, inspect_image
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.refining import Drill, refined
from minictl.mining.tiles import Pane
from minictl.mining.views import View
from minictl.models.box_refiner import BoxRefiner, moved
from minictl.models.geometry import paired_iou, sides
from minictl.models.starter_head import Whitening
from minictl.review.decisions import Decision, Reviewed, amend_review
from minictl.run import Run
from scenes import boxes_in, write_scenes

CELLS = 24


def view_of_a_block(seed):
    """Noisy patches, one pixel each, with a block that stands out in the first channel. And its box."""
    random = np.random.default_rng(seed)
    corner, size = random.integers(3, 10, 2), random.integers(6, 12, 2)
    patches = random.normal(0.5, 0.1, (CELLS, CELLS, 4))
    patches[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0], 0] = -1
    image = ImageFile(Path(), "", str(seed), (CELLS, CELLS))
    return View(Pane.of_all(image), {"patches": torch.tensor(patches).float()}), np.r_[corner, corner + size]


def test_loose_finds_teach_it_to_tighten_boxes_in_other_images():
    drill, random = Drill(Whitening(4), {}, 0), np.random.default_rng(0)
    for view, box in map(view_of_a_block, range(100)):
        drill.add(view, Boxes.of(box + random.normal(0, 0.7, 4), [0], [0.8]), Boxes.of())
    before = torch.get_rng_state()
    refiner = drill.trained(1)
    assert torch.equal(torch.get_rng_state(), before)

    for view, box in map(view_of_a_block, range(100, 105)):
        true = torch.tensor(box[None] / CELLS).float()
        loose = moved(true, torch.tensor([[-0.2, 0.2, -0.15, 0.0], [0.2, -0.1, 0.0, 0.2]]))
        boxes, scores = refined(refiner, view, torch.cat([true, loose]), torch.full((3, 1), 0.5))
        assert paired_iou(boxes[0], true) > 0.9
        assert (paired_iou(boxes[1:], true) > paired_iou(loose, true) + 0.05).all()
        assert (scores[1:] < scores[0]).all()


def test_a_rejected_box_teaches_it_nothing():
    view, box = view_of_a_block(0)
    found = Boxes.of(box, [0], [0.9])
    drill = Drill(Whitening(4), {view.image.digest: Reviewed(Boxes.of(), found)}, 0)
    drill.add(view, found, Boxes.of())
    assert drill.wants(view)
    drill.add(view, replace(found, labels=np.array([1])), Boxes.of())
    assert not drill.wants(view)


def test_a_view_with_no_proposal_gives_no_box():
    view, _ = view_of_a_block(0)
    boxes, scores = refined(BoxRefiner(4), view, torch.rand(3, 4), torch.zeros(3, 2))
    assert (boxes.shape, scores.shape) == ((0, 4), (0, 2))


def test_an_edge_on_a_seam_stays_there():
    view, refiner = view_of_a_block(0)[0], BoxRefiner(4).eval().requires_grad_(False)
    refiner.output.bias += torch.tensor([1, 1, -1, -1])
    boxes, _ = refined(refiner, view, torch.tensor([[0, 0.2, 0.5, 0.995]]), torch.ones(1, 1))
    assert boxes[0].tolist() == pytest.approx([0, 0.2954, 0.44, 0.995])


def test_edges_never_cross():
    box = torch.tensor([[0.2, 0.2, 0.6, 0.6]])
    assert sides(moved(box, torch.tensor([[3.0, -3, -3, 3]])))[0, :2].tolist() == pytest.approx([0.04, 0.76])


def test_enough_accepted_boxes_put_a_refiner_into_the_prototypes(world, run, tmp_path):
    def refiner():
        return Prototypes.from_bytes(
            (run / "prototypes.safetensors").read_bytes(), torch.device("cpu")
        ).refiner

    objects = write_scenes(pool := tmp_path / "more", range(7))
    decisions = [
        Decision(inspect_image(pool / name, name).digest, name, category, (x, y, x + w, y + h), "accept")
        for name, own in objects.items()
        for category, (x, y, w, h) in own
    ]
    assert refiner() is None
    assert len(decisions) >= RECIPE.refine_from
    amend_review(Run(run), [], decisions)
    minictl.mine(pool, run=run)
    assert refiner().output.weight.any()

    minictl.mine(world.new, prototypes=run / "prototypes.safetensors", run=tmp_path / "new")
    assert len(boxes_in(tmp_path / "new/mined.json")) == 6
    assert minictl.evaluate(world.new_truth, run=tmp_path / "new").mean.ap75 > 0.95
