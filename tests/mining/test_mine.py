"""Mining with the real networks."""

import json
import shutil
import time

import numpy as np
import pytest
from pycocotools.coco import COCO

import minictl
from minictl import MinictlError
from minictl.defaults import DISCRIMINATOR, FAST_DISCRIMINATOR
from minictl.mining.job import new_settings
from minictl.mining.lesson import read_lesson
from minictl.run import Run, Settings
from scenes import CLASSES, boxes_in, coco, load, save, write_scenes


def test_the_objects_are_found_and_little_else(world, mined):
    mean = minictl.evaluate(world.truth, run=mined).mean
    assert mean.ap50 > 0.95
    assert mean.f1 > 0.85


@pytest.mark.parametrize("name", ["candidates.json", "mined.json"])
def test_the_files_load_in_pycocotools_and_fiftyone(world, mined, fo, name):
    found = COCO(mined / name)
    assert list(found.cats.values()) == CLASSES
    dataset = fo.Dataset.from_dir(
        dataset_type=fo.types.COCODetectionDataset, data_path=str(world.pool), labels_path=str(mined / name)
    )
    assert len(dataset) == 6
    assert sorted(dataset.values("detections.detections.confidence", unwind=True)) == sorted(
        box["score"] for box in found.anns.values()
    )


def test_other_shots_run_no_network_and_the_rest_is_remembered(world, run, caplog):
    caplog.set_level("INFO", "minictl")
    summary = minictl.mine(shots=world.fewer_shots, run=run)
    assert (summary.encoded, summary.images, [row.shots for row in summary.classes]) == (0, 6, [2, 2])
    assert "Changed --shots" in caplog.text


def test_prototypes_give_the_same_result_and_work_on_another_folder(world, mined, run, tmp_path):
    run_files = Run(run)
    shutil.rmtree(run_files.store)
    run_files.prototypes.unlink()
    file = shutil.copy(minictl.prototypes(run=run).prototypes_file, tmp_path / "kept.safetensors")
    minictl.mine(prototypes=file, run=run)
    assert load(run / "candidates.json") == load(mined / "candidates.json")

    minictl.mine(world.new, prototypes=file, run=tmp_path / "other")
    assert minictl.evaluate(world.new_truth, run=tmp_path / "other").mean.ap50 > 0.95


def test_the_discriminator_follows_the_quality_unless_the_run_has_its_own(mined):
    fast = new_settings(Settings(), None, quality="fast")
    assert fast.discriminator == FAST_DISCRIMINATOR
    assert new_settings(fast, None, quality="balanced").discriminator == DISCRIMINATOR
    assert (
        new_settings(Run(mined).record().settings, None, quality="best").discriminator == FAST_DISCRIMINATOR
    )


def test_a_sample_and_a_kill_lose_no_work(world, mined, tmp_path, launch):
    run = tmp_path / "run"
    sample = minictl.mine(world.pool, world.shots, run=run, sample=1, discriminator=FAST_DISCRIMINATOR)
    assert (sample.images, sample.pool_size, sample.encoded) == (1, 6, 1 + 2 + 2)  # shots, and mirrored
    before = (run / "mined.json").read_bytes()

    process = launch("mine", "--run", run)
    while len(list(run.glob("cache/*/[!.]*"))) < 12 and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert (run / "mined.json").read_bytes() == before
    assert minictl.mine(run=run).encoded <= 5
    assert boxes_in(run / "mined.json") == boxes_in(mined / "mined.json")


def test_a_damaged_cache_and_store_are_rebuilt(mined, run):
    entry = next(run.glob("cache/*/*"))
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    for table in run.glob("candidates/**/*.parquet"):
        table.write_bytes(b"PAR1")
    assert minictl.mine(run=run).encoded == 1
    assert boxes_in(run / "mined.json") == boxes_in(mined / "mined.json")


def test_renamed_images_come_from_the_cache_and_a_broken_one_is_listed(world, run, tmp_path):
    moved = shutil.copytree(world.pool, tmp_path / "moved")
    (moved / "0.jpg").rename(moved / "renamed.jpg")
    (moved / "cut.jpg").write_bytes((moved / "1.jpg").read_bytes()[:3000])
    summary = minictl.mine(moved, run=run)
    assert (summary.encoded, summary.images, list(summary.skipped)) == (0, 6, ["cut.jpg"])
    assert "renamed.jpg" in {name for name, _, _ in boxes_in(run / "mined.json")}


def test_a_labelled_object_is_not_novel_but_one_that_overlaps_a_label_is(world, run, tmp_path):
    (_, first), (_, second), _ = world.objects["0.jpg"]
    around = np.add(second, [-15, -15, 30, 30]).clip(0).tolist()
    classes = [{"id": 1, "name": "button"}, {"id": 2, "name": "plate"}]
    base = save(tmp_path / "base.json", coco({"0.jpg": [("button", first), ("plate", around)]}, classes))
    summary = minictl.mine(annotations=base, run=run)
    coins = [box for name, kind, box in boxes_in(run / "mined.json") if (name, kind) == ("0.jpg", "coin")]
    assert coins == [pytest.approx(second, abs=8)]
    assert summary.set_aside["button"] >= 1
    assert load(run / "mined.json")["images"][0] == {
        "id": 100,
        "file_name": "0.jpg",
        "width": 320,
        "height": 240,
    }


def test_a_shot_is_never_reported_as_mined(world, run, tmp_path):
    minictl.mine(shots=save(tmp_path / "own.json", coco({"0.jpg": world.objects["0.jpg"]})), run=run)
    assert {name for name, _, _ in boxes_in(run / "mined.json")} == {f"{n}.jpg" for n in range(1, 6)}


def test_only_the_first_of_very_many_shots_are_pictured(run, monkeypatch):
    monkeypatch.setattr("minictl.mining.learning.MOST_CROPS", 2)
    minictl.mine(run=run)
    shots = read_lesson(run / "prototypes.safetensors").shots
    assert (len(shots), [shot.label for shot in shots if shot.crop]) == (6, [0, 1])


def test_swapped_files_are_noticed(tmp_path):
    objects = write_scenes(tmp_path / "in", range(25))
    labels = save(tmp_path / "labels.json", coco(objects))
    shots = save(tmp_path / "shots.json", coco({"0.jpg": objects["0.jpg"]}))
    with pytest.raises(MinictlError, match="look swapped"):
        minictl.mine(tmp_path / "in", labels, annotations=shots, run=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_unrelated_images_need_another_run(world, run):
    with pytest.raises(MinictlError, match="another --run, or add --fresh"):
        minictl.mine(world.new, run=run)


def test_a_second_writer_is_told(run):
    with Run(run).writing(), pytest.raises(MinictlError, match="Another minictl command"):
        minictl.threshold(run=run)


def test_a_run_of_a_newer_format_is_refused(run):
    save(run / "run.json", {"format": 99, "settings": "anything"})
    with pytest.raises(MinictlError, match="Upgrade minictl"):
        minictl.threshold(run=run)


def test_a_model_that_cannot_be_had_says_how_to_bring_it(world, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MinictlError, match="--local-dir DIR"):
        minictl.mine(world.pool, world.shots, run=tmp_path / "run", proposer="nobody/nothing")


def test_alpha_gives_eq_5(run, cli):
    summary = json.loads(cli("threshold", "--run", run, "--alpha", 0.5, "--json").stdout)
    scores = np.array(
        [box["score"] for box in load(run / "candidates.json")["annotations"] if box["category_id"] == 7]
    )
    cut = scores.mean() + 0.5 * scores.std()
    assert (summary["classes"][0]["threshold"], summary["classes"][0]["kept"]) == (
        pytest.approx(cut),
        sum(scores >= cut),
    )


def test_a_score_by_hand_and_a_cap(run, cli):
    assert (
        cli("threshold", "--run", run, "--score", 0, "--score", "cat=1", "--max-per-class", 4).exit_code == 0
    )
    assert [kind for _, kind, _ in boxes_in(run / "mined.json")] == ["coin"] * 4


def test_a_score_by_hand_lasts_until_a_refit(world, run, caplog):
    minictl.threshold(run=run, score=0.123)
    assert minictl.mine(run=run).classes[0].threshold == 0.123
    assert minictl.mine(shots=world.fewer_shots, run=run).classes[0].threshold != 0.123
    assert "--score that was set by hand is dropped" in caplog.text
