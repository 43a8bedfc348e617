from types import SimpleNamespace

import numpy as np
import pytest
import torch

import minictl
from minictl import MinictlError
from minictl.data.boxes import Boxes
from minictl.data.images import inspect_image
from minictl.mining.publishing import current_selection
from minictl.mining.store import read_result
from minictl.mining.taste import Shown, fit_taste
from minictl.models.sources import Source
from minictl.review.decisions import Decision, amend_review, read_review
from minictl.review.precision import cut_for_precision
from minictl.review.priorities import worth_reviewing
from minictl.run import Run
from minictl.training.examples import training_set
from scenes import boxes_in, load


def decide(world, name, category, bbox, verdict):
    x, y, width, height = bbox
    return Decision(
        inspect_image(world.pool / name, name).digest, name, category, (x, y, x + width, y + height), verdict
    )


def test_decisions_outlive_mining_with_other_shots_and_reach_training(world, run):
    name, category, bbox = boxes_in(run / "mined.json")[0]
    drawn = ("1.jpg", "coin", [1, 2, 30, 40])
    moved_a_little = [bbox[0] + 2, *bbox[1:]]
    amend_review(
        Run(run),
        [],
        [decide(world, name, category, moved_a_little, "reject"), decide(world, *drawn, "accept")],
    )
    minictl.mine(shots=world.fewer_shots, run=run)
    minictl.threshold(run=run, score=0.3)
    mined = boxes_in(run / "mined.json")
    assert drawn in mined
    assert not [box for box in mined if box[:2] == (name, category) and box[2] == pytest.approx(bbox, abs=5)]

    examples = training_set(
        current_selection(Run(run), Run(run).record()), shots_only=False, careful=True
    ).examples
    assert Source.REJECTED in examples[0].sources
    assert examples[1].boxes[examples[1].sources == Source.LABEL].xyxy.tolist() == [[1, 2, 31, 42]]


def test_a_rejection_as_one_class_does_not_teach_that_the_object_is_background(world, run):
    def best_score(category_id):
        return max(
            a["score"]
            for a in load(run / "candidates.json")["annotations"]
            if a["category_id"] == category_id
        )

    before, coins = best_score(7), [box for box in boxes_in(run / "mined.json") if box[1] == "coin"]
    amend_review(Run(run), [], [decide(world, name, "cat", bbox, "reject") for name, _, bbox in coins])
    minictl.mine(run=run)
    assert best_score(7) > before - 0.05
    assert sum(box[1] == "coin" for box in boxes_in(run / "mined.json")) >= len(coins) - 1


def test_rejections_lower_the_scores_of_like_boxes_and_held_out_scores_flatter_less(world, run):
    def score_in_last_image():
        document = load(run / "candidates.json")
        last = document["images"][-1]["id"]
        return max(
            a["score"] for a in document["annotations"] if (a["image_id"], a["category_id"]) == (last, 3)
        )

    before, cats = score_in_last_image(), [box for box in boxes_in(run / "mined.json") if box[1] == "cat"]
    amend_review(Run(run), [], [decide(world, *box, "reject") for box in cats if box[0] != "5.jpg"])
    minictl.mine(run=run)
    assert score_in_last_image() < before - 0.03
    result = read_result(Run(run))
    candidates = {mined.image.digest: mined.candidates for mined in result.images}
    held_out = result.about.lesson.held_out
    own = [Boxes.of(box.box, [box.label]).scores_among(candidates[box.digest], 0.7)[0] for box in held_out]
    assert len(held_out) >= 5
    assert np.mean([box.score for box in held_out]) > np.mean(own) + 0.01


def test_the_review_begins_with_kept_boxes_that_are_not_sure():
    scores = np.linspace(1, 0, 201)  # 0.5 is in place 100, and 1.9 times that in place 10
    selection = SimpleNamespace(
        ranked=[np.arange(201), np.arange(0)],
        boxes=SimpleNamespace(scores=scores),
        kept=scores >= 0.5,
        thresholds=[0.5, None],
    )
    places = worth_reviewing(selection, 0)
    assert 0.5 <= scores[places[:30]].min() < 0.55
    assert 0.9 < scores[places[:30]].max() <= 0.95
    assert (len(set(places)), places[30], scores[places].min() < 0.3) == (100, 0, True)
    assert not len(worth_reviewing(selection, 1))


def test_a_taste_is_learnt_for_the_class_that_it_was_shown_in():
    """Class 0 is rejected in its second shape. Class 1 is accepted half of the time in either."""
    judged = [
        Shown(
            "",
            label,
            not (n // 2 % 2 if label else n % 2),
            torch.tensor(0.0),
            torch.zeros(1),
            torch.eye(2)[n % 2],
        )
        for label in (0, 1)
        for n in range(40)
    ]
    _, first, second, _ = fit_taste(judged, 2).T
    assert first[0] - second[0] > 1
    assert abs(first[1] - second[1]) < 0.01
    assert fit_taste(judged[:1], 2) is None


def test_a_change_leaves_what_another_app_has_saved(world, run):
    mine, theirs = (decide(world, name, "coin", [1, 2, 3, 4], "accept") for name in ("0.jpg", "1.jpg"))
    amend_review(Run(run), [], [mine])
    amend_review(Run(run), [], [theirs])
    amend_review(Run(run), [mine], [])
    assert read_review(Run(run)) == [theirs]


def test_a_damaged_review_is_neither_ignored_nor_replaced(run):
    (run / "review.json").write_text('{"format": 1, "decisions": [')
    with pytest.raises(MinictlError, match=r"review\.json is damaged"):
        minictl.mine(run=run)
    assert (run / "review.json").read_text() == '{"format": 1, "decisions": ['


def test_the_cut_is_right_though_the_reviewed_boxes_are_no_random_sample():
    random = np.random.default_rng(0)
    scores, asked = np.sort(random.uniform(0.1, 0.9, 2000))[::-1], random.uniform(0.2, 0.6, 300)

    def chance(score):
        return 1 / (1 + np.exp(-12 * (score - 0.45)))

    judged = list(zip(asked, random.random(300) < chance(asked), strict=True))
    estimate = cut_for_precision(0.9, judged, scores)
    true = chance(scores[scores >= estimate.cut]).mean()
    assert np.mean([accepted for _, accepted in judged]) < 0.5
    assert true == pytest.approx(0.9, abs=0.03)
    assert estimate.interval[0] < true < estimate.interval[1]


def test_too_few_decisions_and_an_unreachable_precision_are_said(run, cli):
    assert "Too few decisions to tell (0" in cli("threshold", "--run", run, "--precision", 0.9).stdout
    coin_tosses = [(score, bool(n % 2)) for n, score in enumerate(np.linspace(0.3, 0.7, 60))]
    estimate = cut_for_precision(0.9, coin_tosses, np.linspace(0.7, 0.2, 100))
    assert estimate.cut is None
    assert "No cut reaches it" in str(estimate)
