from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields
from PIL import Image

import minictl
from minictl.data.boxes import Boxes
from minictl.data.images import inspect_image
from minictl.mining.publishing import current_selection
from minictl.models.architecture import Scale
from minictl.models.sources import Source
from minictl.run import Run
from minictl.training.batches import weak_view
from minictl.training.examples import Example, TrainingSet, miner_trust, training_set
from minictl.training.presets import PAPER_COCO, PAPER_VOC, make_plan
from minictl.training.sampling import Sampler, repeat_factors
from scenes import coco, save


def taught(run, **options):
    return training_set(
        current_selection(Run(run), Run(run).record()), **{"shots_only": False, "careful": True} | options
    )


def test_what_nobody_labelled_is_marked_so(run, tmp_path):
    base = coco({"0.jpg": [("stone", [0, 0, 9, 9])], "1.jpg": []}, [{"id": 7, "name": "stone"}])
    minictl.mine(annotations=save(tmp_path / "base.json", base), run=run)
    data = taught(run)
    assert [(c.id, c.name) for c in data.classes] == [(7, "stone"), (1, "coin"), (3, "cat")]
    unlabelled = {example.image.name: example.unlabelled.tolist() for example in data.examples}
    assert unlabelled["0.jpg"] == unlabelled["1.jpg"] == [False, False, False]
    assert unlabelled["2.jpg"] == [True, False, False]  # not listed
    assert unlabelled["10.jpg"] == [True, True, True]  # a shot's image, which was not mined
    assert not any(example.unlabelled.any() for example in taught(run, careful=False).examples)


def test_a_base_class_with_crowds_alone_is_left_out_as_train_and_finetune_do(run, tmp_path):
    base = coco({"0.jpg": [("stone", [0, 0, 9, 9])]}, [{"id": 7, "name": "stone"}])
    base["annotations"][0]["iscrowd"] = 1
    minictl.mine(annotations=save(tmp_path / "base.json", base), run=run)
    assert [category.name for category in taught(run).classes] == ["coin", "cat"]


def test_candidates_just_under_the_threshold_are_ignore_regions(run):
    kept = minictl.threshold(run=run, max_per_class=2).classes
    sources = np.concatenate([example.sources for example in taught(run).examples]).tolist()
    assert sources.count(Source.OFFLINE) == sum(row.kept for row in kept) == 4
    assert sources.count(Source.DOUBTFUL) >= 12
    assert {int(s) for e in taught(run, shots_only=True).examples for s in e.sources} == {Source.LABEL}


@pytest.mark.parametrize("seed", range(8))
def test_a_view_keeps_each_box_on_its_object(tmp_path, seed):
    picture = Image.new("L", (300, 200))
    picture.paste(255, (40, 60, 100, 90))
    picture.save(tmp_path / "a.png")
    example = Example(
        inspect_image(tmp_path / "a.png", "a"),
        Boxes.of([40, 60, 100, 90], [0]),
        np.array([0]),
        np.ones(1, bool),
    )
    plan = replace_fields(PAPER_VOC, scale=Scale(150, 300), crop=64)
    pixels, seen = weak_view(
        example,
        plan,
        TrainingSet([None], None, [example], [], None),
        0.6 + seed / 20,
        np.random.default_rng(seed),
    )
    assert seen.boxes.xyxy[0] == pytest.approx(Image.fromarray(pixels[0].numpy() > 127).getbbox(), abs=1)


def test_a_rare_class_reaches_the_batches_and_ranks_share_a_step():
    common = Example(None, Boxes.of([0, 0, 1, 1], [0]), np.array([0]), None)
    weights = repeat_factors([common] * 999 + [replace(common, boxes=Boxes.of([0, 0, 1, 1], [1]))], 2)
    assert weights[[0, -1]].tolist() == pytest.approx([1, 1000 / 3])  # a share of a third, from 0.001
    drawn = [image for step in range(100) for _, image in Sampler(weights, 6, 0).draws(step)]
    assert drawn.count(999) == pytest.approx(600 / 4, abs=3)
    halves = [draw for rank in (0, 1) for draw in Sampler(weights, 6, 0, rank, 2).draws(5)]
    assert sorted(halves) == Sampler(weights, 6, 0).draws(5)


def test_the_papers_schedules_are_appendix_fs():
    assert [PAPER_VOC.rate(step) for step in (11_999, 12_000, 16_000)] == pytest.approx([0.02, 0.002, 0.0002])
    assert [PAPER_COCO.rate(step) for step in (109_999, 110_000, 145_000)] == pytest.approx(
        [0.02, 0.002, 0.0002]
    )
    assert [(plan.batch, plan.delta, plan.additions) for plan in (PAPER_VOC, PAPER_COCO)] == [
        (16, 0.7, False),
        (16, 0.8, False),
    ]


def test_smaller_objects_get_a_larger_scale(mined):
    data = taught(mined)
    tiny = replace(
        data, examples=[replace(e, boxes=replace(e.boxes, xyxy=e.boxes.xyxy / 4)) for e in data.examples]
    )
    plan = make_plan("gpu", "retrained", data)
    assert plan.architecture.backbone == "resnet101"
    assert plan.scale.short < make_plan("gpu", "retrained", tiny).scale.short


def test_small_objects_in_large_images_are_not_shrunk_away(run):
    data = taught(run)
    large = replace(
        data, examples=[replace(e, image=replace(e.image, size=(6000, 4000))) for e in data.examples]
    )
    shrinking = make_plan("cpu", "retrained", large).scale.short / 4000
    assert 11 < 55 * shrinking < 16  # a coin's side


def test_a_step_keeps_to_one_group_and_each_image_to_its_share():
    groups = np.array([False, True, False, False])
    sampler = Sampler(np.array([1.0, 2, 1, 4]), 4, 0, groups=groups)
    steps = np.array([[image for _, image in sampler.draws(step)] for step in range(400)])
    assert set(groups[steps].sum(axis=1)) == {0, 4}
    assert np.bincount(steps.ravel()) == pytest.approx([200, 400, 200, 800], abs=15)


def test_trust_grows_with_the_score_and_a_strict_threshold_does_not_lower_it():
    assert miner_trust(np.array([0.1, 0.2, 0.5, 0.9]), np.full(4, 0.25)) == pytest.approx([0, 1 / 8, 1, 1])
    assert miner_trust(np.full(2, 0.8), np.array([0.4, 0.79])) == pytest.approx([1, 1])
