"""The dataset in a real MongoDB, edited through FiftyOne as the App edits it."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import minictl
from minictl import MinictlError
from minictl.browsing.database import fiftyone
from minictl.browsing.gallery import Gallery
from minictl.browsing.mined import MinedRun
from minictl.browsing.opening import stop_following
from minictl.review.decisions import amend_review, read_review
from minictl.run import Run
from scenes import boxes_in, coco, load, save, scene


@pytest.fixture
def gallery(fo, run):
    opened = Gallery(MinedRun(Run(run), 100))
    yield opened
    opened.close()


def verdicts(gallery):
    gallery.follow()
    return sorted((decision.category, decision.verdict) for decision in read_review(gallery.subject.run))


def best_coin(gallery):
    return gallery.dataset.load_saved_view("coin: best first").limit(1)


def test_the_fields_hold_the_runs_boxes(gallery, run):
    dataset = gallery.dataset
    assert (len(dataset), dataset.count("shots.detections")) == (8, 6)
    shown = [
        (sample.file_name, box.label, pytest.approx(np.multiply(box.bounding_box, (320, 240) * 2).tolist()))
        for sample in dataset
        for box in sample.mined.detections
    ]
    assert all(box in shown for box in boxes_in(run / "mined.json"))
    assert len(shown) == len(boxes_in(run / "mined.json"))
    scores = dataset.load_saved_view("cat: best first").values("mined.confidence")
    assert scores == sorted(scores, reverse=True)
    assert set(dataset.load_saved_view("cat: worth reviewing").values("to_review.label")) == {"cat"}


@pytest.mark.parametrize("where", ["samples", "labels"])
def test_a_tag_on_a_patch_or_a_label_is_saved_changed_and_undone(gallery, where):
    patch = best_coin(gallery)
    getattr(patch, f"tag_{where}")("accept")
    assert verdicts(gallery) == [("coin", "accept")]
    getattr(patch, f"tag_{where}")("reject")  # it now holds both
    assert verdicts(gallery) == [("coin", "reject")]
    getattr(patch, f"untag_{where}")("reject")
    assert verdicts(gallery) == []


def test_making_a_view_again_undoes_nothing(gallery):
    best_coin(gallery).tag_samples("accept")
    gallery.save()
    best_coin(gallery).reload()
    assert verdicts(gallery) == [("coin", "accept")]


def test_a_copy_to_review_and_its_twin_agree(gallery):
    gallery.dataset.load_saved_view("cat: worth reviewing").tag_samples("reject")
    count = len(verdicts(gallery))
    assert count == gallery.dataset.count("to_review.detections") - len(
        gallery.dataset.load_saved_view("coin: worth reviewing")
    )
    assert gallery.dataset.count_label_tags(["mined", "candidates"]) == {"reject": count}


def test_moved_relabelled_drawn_and_deleted_boxes_count(fo, gallery, run):
    sample = gallery.dataset.match({"file_name": "0.jpg"}).first()
    moved, relabelled = [box for box in sample.mined.detections if box.label == "coin"][:2]
    moved.bounding_box = [moved.bounding_box[0] + 0.01, *moved.bounding_box[1:]]
    relabelled.label = "cat"
    sample.mined.detections = [moved, relabelled, fo.Detection(label="coin", bounding_box=[0, 0, 0.1, 0.1])]
    sample.save()
    assert verdicts(gallery) == [
        ("cat", "accept"),
        ("cat", "reject"),
        ("coin", "accept"),
        ("coin", "accept"),
        ("coin", "reject"),
    ]
    minictl.threshold(run=run)
    own = [box[1:] for box in boxes_in(run / "mined.json") if box[0] == "0.jpg"]
    assert [kind for kind, _ in own] == ["cat", "coin", "coin"]
    assert ("coin", [0, 0, 32, 24]) in own


def test_an_open_app_follows_a_new_result_and_saves_nothing_stale(world, gallery, run):
    best_coin(gallery).tag_samples("accept")
    gallery.save()
    (accepted,) = read_review(Run(run))
    amend_review(Run(run), [accepted], [])  # undone elsewhere, while the App still shows it
    minictl.threshold(run=run, max_per_class=1)
    assert verdicts(gallery) == []
    assert len(gallery.dataset.load_saved_view("All classes: best first")) == 2


def test_decisions_survive_a_deleted_dataset(gallery, run):
    best_coin(gallery).tag_labels("reject")
    gallery.close()
    gallery.dataset.delete()
    assert minictl.browse(run=run).count_label_tags("candidates") == {"reject": 1}
    stop_following()


def test_two_runs_and_the_users_datasets_stay_apart(fo, gallery, run, tmp_path, world):
    theirs = fo.Dataset()
    theirs.add_sample(
        fo.Sample(str(world.pool / "0.jpg"), mined=fo.Detections(detections=[fo.Detection(label="a")]))
    )
    their_patches = theirs.to_patches("mined")
    their_patches.tag_samples("reject")
    other = shutil.copytree(run, tmp_path / "other/run")
    minictl.browse(run=other).load_saved_view("coin: best first").limit(2).tag_samples("accept")
    assert minictl.threshold(run=other).classes[0].accepted == 2  # with no wait
    assert verdicts(gallery) == []
    assert their_patches.values("tags") == [["reject"]]
    with pytest.raises(MinictlError, match="open in another"):
        minictl.browse(run=run)
    stop_following()


def test_a_large_run_shows_a_stated_subset(fo, run, caplog):
    dataset = minictl.browse(run=run, max_images=2)
    assert sum(bool(sample.mined.detections) for sample in dataset) == 2
    assert "Showing 4 of 8 images" in caplog.text
    stop_following()


def test_shots_are_drawn_on_previews_of_odd_images_and_then_mined(fo, tmp_path):
    picture, ((_, (x, y, width, height)), *_) = scene(1)
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/deep.tif", np.asarray(picture, np.uint16) * 16)
    dataset = minictl.browse(images=tmp_path / "in", run=tmp_path / "run")
    sample = dataset.first()
    assert np.corrcoef(np.ravel(Image.open(sample.filepath)), np.ravel(picture))[0, 1] > 0.98
    sample.shots.detections.append(
        fo.Detection(label="coin", bounding_box=[x / 320, y / 240, width / 320, height / 240])
    )
    sample.save()
    (coin,) = minictl.mine(run=tmp_path / "run").classes
    assert load(tmp_path / "run/shots.json")["annotations"][0]["bbox"] == [x, y, width, height]
    assert (coin.name, coin.shots) == ("coin", 1)
    stop_following()


def test_predictions_beside_the_truth(fo, world, tmp_path):
    found = coco({"0.jpg": [*world.objects["0.jpg"][:2], ("cat", [0, 0, 5, 5])]})
    for annotation in found["annotations"]:
        annotation["score"] = 0.5
    predictions = save(tmp_path / "found.json", found)
    dataset = minictl.browse(
        predictions=predictions, truth=world.truth, images=world.pool, run=tmp_path / "run"
    )
    assert [len(dataset.load_saved_view(name)) for name in ("Hits", "False alarms", "Misses")] == [2, 1, 16]
    stop_following()


def test_mongod_is_taken_from_path_or_asked_for(fo, tmp_path, monkeypatch):
    monkeypatch.setattr(fo.config, "database_uri", None)
    monkeypatch.setattr(fo.constants, "FIFTYONE_DB_BIN_DIR", str(tmp_path / "none"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MinictlError, match="conda-forge mongodb"):
        fiftyone()
    (tmp_path / "mongod").touch(0o755)
    assert fiftyone().core.service.DatabaseService.find_mongod() == str(tmp_path / "mongod")
