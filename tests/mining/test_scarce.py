"""The aids for a class with very few shots."""

from types import SimpleNamespace

import numpy as np
import torch

import minictl
from minictl.data.images import inspect_image
from minictl.mining import starter_fitting
from minictl.mining.scarce import agreeing
from minictl.mining.tiles import Pane
from scenes import load, save


def test_a_mirrored_pane_mirrors_its_boxes(world):
    pane = Pane(inspect_image(world.pool / "0.jpg", ""), (100, 0, 300, 100), mirrored=True)
    assert pane.from_pixels(np.array([[100, 25, 150, 50.0]])).tolist() == [[0.75, 0.25, 1, 0.5]]


def test_a_mirror_image_that_is_the_other_class_is_dropped():
    def seen(label, *descriptor):
        return SimpleNamespace(label=label, descriptor=torch.tensor(descriptor))

    left, right, symmetric = seen(0, 1.0, 0), seen(1, 0.0, 1), seen(1, 0.1, 0.9)
    assert agreeing([seen(0, 0.1, 0.9), symmetric], [left, right]) == [symmetric]


def test_a_true_name_brings_examples_and_swapped_names_bring_none(world, run, monkeypatch):
    named, original = [], starter_fitting.named_objects
    monkeypatch.setattr(
        starter_fitting, "named_objects", lambda *given: named.append(original(*given)) or named[-1]
    )
    minictl.mine(run=run)
    shots = load(world.shots)
    shots["categories"] = [{"id": 7, "name": "cat"}, {"id": 3, "name": "coin"}]
    minictl.mine(shots=save(world.shots.with_name("swapped.json"), shots), run=run)
    assert [{one.label for one in own} for own in named] == [{0, 1}, set()]
