import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import minictl
from minictl import MinictlError
from minictl.data.boxes import Boxes
from minictl.evaluation.voc07 import voc07_ap50
from scenes import coco, save


def with_scores(document, scores):
    for annotation, score in zip(document["annotations"], scores, strict=False):
        annotation["score"] = float(score)
    return document


def test_figures_are_those_of_raw_pycocotools_though_ids_differ(tmp_path):
    random = np.random.default_rng(0)
    true = {
        f"{n}.jpg": [
            (str(random.choice(["coin", "cat"])), random.integers(20, 90, 4).tolist()) for _ in range(5)
        ]
        for n in range(20)
    }
    found = {
        name: [(kind, (box + random.normal(0, 4, 4)).round(1).tolist()) for kind, box in own * 2]
        for name, own in true.items()
    }
    truth, results = coco(true), with_scores(coco(found), random.random(200).round(1))  # many equal scores
    truth["images"].reverse()
    truth["annotations"][0]["iscrowd"] = 1
    raw = COCO(save(tmp_path / "truth.json", truth))
    oracle = COCOeval(raw, raw.loadRes(results["annotations"]), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()

    other_ids = coco(found, [{"id": 1, "name": "cat"}, {"id": 7_000, "name": "coin"}])
    predictions = save(
        tmp_path / "found.json", with_scores(other_ids, [a["score"] for a in results["annotations"]])
    )
    mean = minictl.evaluate(tmp_path / "truth.json", predictions=predictions).mean
    assert [mean.ap, mean.ap50, mean.ap75] == pytest.approx(oracle.stats[:3], abs=1e-9)


@pytest.mark.parametrize("count", [100, 200])
def test_it_says_when_cocos_ap_cannot_count_all_of_an_images_objects(tmp_path, caplog, count):
    document = coco({"a.jpg": [("coin", [20 * n, 0, 10, 10]) for n in range(count)]})
    truth = save(tmp_path / "truth.json", document)
    perfect = save(tmp_path / "p.json", with_scores(document, [0.9] * count))
    mean = minictl.evaluate(truth, predictions=perfect).mean
    assert (mean.ap50, mean.voc07_ap50) == pytest.approx((100 / count, 1), abs=0.01)
    assert ("over 100 objects" in caplog.text) == (count > 100)


@pytest.fixture
def two(tmp_path):
    document = coco({"a.jpg": [("coin", [0, 0, 10, 10]), ("coin", [20, 20, 10, 10])]})
    for annotation in document["annotations"]:
        annotation["id"] = 0  # raw pycocotools gives perfect boxes 0.25 here
    return save(tmp_path / "truth.json", document), with_scores(document, [0.9, 0.8])


def test_perfect_boxes_score_one_as_a_bare_list_and_none_score_zero(tmp_path, two):
    truth, perfect = two
    assert minictl.evaluate(
        truth, predictions=save(tmp_path / "p.json", perfect["annotations"])
    ).mean.ap == pytest.approx(1)
    for nothing in ([], {"images": [], "categories": [], "annotations": []}):
        assert minictl.evaluate(truth, predictions=save(tmp_path / "p.json", nothing)).mean.ap == 0


@pytest.mark.parametrize("wrong", ["truth", "results"])
def test_corners_in_either_file_are_an_error_not_a_low_score(tmp_path, wrong):
    files = {}
    for name in ("truth", "results"):
        document = coco({"a.jpg": [("coin", [60, 60, *[90 if name == wrong else 30] * 2])] * 3})
        document["images"][0] |= {"width": 100, "height": 100}
        files[name] = with_scores(document, [0.5] * 3)
    with pytest.raises(MinictlError, match=rf"{wrong}\.json.*corners"):
        minictl.evaluate(
            save(tmp_path / "truth.json", files["truth"]),
            predictions=save(tmp_path / "results.json", files["results"]["annotations"]),
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": [{"id": 100, "file_name": "z.jpg"}]}, "share no image"),
        ({"categories": [{"id": 7, "name": "z"}]}, "no class"),
    ],
)
def test_nothing_in_common_is_an_error_not_zero(tmp_path, two, change, message):
    with pytest.raises(MinictlError, match=message):
        minictl.evaluate(two[0], predictions=save(tmp_path / "p.json", two[1] | change))


def test_voc07_by_hand():
    """A hit, a duplicate, a box on a difficult object and a hit: precision 1 up to recall 0.5, then 2/3."""
    a, b, hard = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]
    truth = Boxes.of([a, b, hard], [0, 0, 0])
    truth.crowd[2] = True
    found = Boxes.of([a, a, hard, b], [0] * 4, [0.9, 0.8, 0.7, 0.6])
    assert voc07_ap50([truth], [found], 1) == pytest.approx([(6 + 5 * 2 / 3) / 11])


def test_precision_and_recall_are_of_the_kept_boxes(world, run):
    minictl.threshold(run=run, max_per_class=3)
    coin = minictl.evaluate(world.truth, run=run).classes[0]
    assert (coin.true_boxes, coin.kept, coin.scores.precision, coin.scores.recall) == (12, 3, 1, 0.25)


def test_images_that_were_not_mined_are_predicted_on(world, run):
    evaluation = minictl.evaluate(world.new_truth, images=world.new, run=run)
    assert "prototypes.safetensors" in evaluation.source
    assert evaluation.mean.ap50 > 0.95
