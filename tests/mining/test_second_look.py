"""The starter's second look, and the sizes of its boxes."""

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

import minictl
from minictl import MinictlError
from minictl.data.boxes import Boxes
from minictl.mining.candidates import resized
from minictl.mining.prototypes import Prototypes
from scenes import CLASSES, boxes_in, coco, load, save


def look_of(run):
    return Prototypes.from_bytes((run / "prototypes.safetensors").read_bytes(), torch.device("cpu")).look


def median_side(run, name):
    return np.median([box[2:] for _, kind, box in boxes_in(run / "mined.json") if kind == name])


def test_boxes_follow_shots_that_are_drawn_with_a_margin(world, mined, run):
    shots = load(world.shots)
    for box in shots["annotations"]:
        if box["category_id"] == 7:
            x, y, side, _ = box["bbox"]
            box["bbox"] = [x - side / 8, y - side / 8, side * 1.25, side * 1.25]
    minictl.mine(shots=save(world.shots.with_name("wide.json"), shots), run=run)
    assert median_side(run, "coin") / median_side(mined, "coin") == pytest.approx(1.2, abs=0.08)
    assert median_side(run, "cat") == pytest.approx(median_side(mined, "cat"), rel=0.05)


def test_an_edge_on_the_border_is_not_moved():
    boxes = Boxes.of([(0, 40, 20, 60), (40, 40, 60, 60)], [0, 1])
    found = resized(boxes, torch.tensor([[0.5, 2], [1, 1]]), (100, 100))
    assert found.xyxy.tolist() == [[0, 30, 15, 70], [40, 40, 60, 60]]


def test_a_name_counts_only_if_it_finds_its_own_shots(world, mined, run):
    def renamed(*names):
        shots = load(world.shots)
        for category, name in zip(shots["categories"], names, strict=True):
            category["name"] = name
        minictl.mine(shots=save(world.shots.with_name("renamed.json"), shots), run=run)
        classes = [old | {"name": name} for old, name in zip(CLASSES, names, strict=True)]
        new = dict(zip(("coin", "cat"), names, strict=True))
        truth = {file: [(new[kind], box) for kind, box in own] for file, own in world.objects.items()}
        assert minictl.evaluate(save(run.parent / "t.json", coco(truth, classes)), run=run).mean.ap50 > 0.95
        return look_of(run).name_trust

    assert look_of(mined).name_trust.min() > 0.8
    # Any name matches a salient object a little, since OWL-ViT's logit holds its objectness too.
    assert renamed("brick wall", "lawn").mean() < 0.5
    renamed("class_1", "<|endoftext|> 猫 " + "very " * 40)


def test_prototypes_that_hold_a_head_alone_still_mine(world, run, tmp_path):
    with safe_open(run / "prototypes.safetensors", "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys() if not name.startswith("look.")}  # noqa: SIM118
        metadata = {
            key: text.replace(',"quality":"balanced","tile":1024', "")
            for key, text in file.metadata().items()
        }
    assert "quality" not in "".join(metadata.values())
    safetensors.torch.save_file(tensors, tmp_path / "old.safetensors", metadata)
    minictl.mine(prototypes=tmp_path / "old.safetensors", run=run)
    assert minictl.evaluate(world.truth, run=run).mean.f1 > 0.85


def test_fast_finds_the_objects_too_and_its_prototypes_are_its_own(world, run):
    assert minictl.mine(quality="fast", run=run).encoded == 10  # the shots' two are also mirrored
    assert minictl.evaluate(world.truth, run=run).mean.ap50 > 0.9
    with pytest.raises(MinictlError, match="--quality fast"):
        minictl.mine(prototypes=run / "prototypes.safetensors", quality="balanced", run=run)
