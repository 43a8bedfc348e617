import json

import pytest

import minictl
from minictl import MinictlError
from minictl.data.labels import load_shots
from minictl.run import Settings
from minictl.training.base_training import read_base_set
from minictl.training.labelled import balanced_set
from scenes import boxes_in, coco, load, save, write_devkit, write_scenes


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Ten scenes. The last has coins alone, and the one before a cat alone."""
    home = tmp_path_factory.mktemp("labelled")
    objects = write_scenes(home / "images", range(10))
    objects["9.jpg"], objects["8.jpg"] = objects["9.jpg"][:2], objects["8.jpg"][2:]
    return save(home / "labels.json", coco(objects))


def test_no_novel_label_but_the_shots_reaches_training(labelled, tmp_path):
    minictl.split(labelled, "cat", 2, tmp_path)
    hidden, shots = (boxes_in(tmp_path / name) for name in ("hidden.json", "shots.json"))
    for name in ("hidden.json", "test.json"):
        (tmp_path / name).unlink()
    base, listed = read_base_set(Settings((str(tmp_path / "base"),), annotations=str(tmp_path / "base.json")))
    balanced = balanced_set(base, load_shots(tmp_path / "shots.json", listed), 0, careful=False)

    def taught(data):
        return [
            (data.classes[label].name, box)
            for e in data.examples
            for label, box in zip(e.boxes.labels, e.boxes.xywh.tolist(), strict=True)
        ]

    assert len(hidden) > len(shots) == 2
    assert {name for name, _ in taught(base)} == {"coin"}
    assert sorted(box for name, box in taught(balanced) if name == "cat") == sorted(box for *_, box in shots)
    assert balanced.counts.tolist() == [2, 2]


def test_the_parts_are_apart_and_smaller_draws_are_among_larger_ones(labelled, tmp_path):
    one, three = tmp_path / "1", tmp_path / "3"
    summary = minictl.split(labelled, "cat", 1, one)
    minictl.split(labelled, ["cat"], 3, three)
    base, test, shots = (
        {link.resolve().name for link in (three / name).iterdir()} for name in ("base", "test", "shots")
    )
    assert (summary.test_images, test & (base | shots)) == (2, set())
    assert base - {image["file_name"] for image in load(three / "base.json")["images"]} == {"8.jpg"}
    assert boxes_in(one / "shots.json")[0] in boxes_in(three / "shots.json")
    assert (one / "base.json").read_bytes() == (three / "base.json").read_bytes()


def test_exclude_drops_the_base_images_that_hold_a_class(labelled, tmp_path):
    minictl.split(
        labelled,
        "cat",
        1,
        tmp_path,
        exclude="cat",
        test=save(labelled.with_name("t.json"), coco({"0.jpg": []})),
    )
    assert ([link.name for link in (tmp_path / "base").iterdir()], boxes_in(tmp_path / "hidden.json")) == (
        ["9.jpg"],
        [],
    )


def test_vocs_corners_difficult_boxes_and_tfas_lists(tmp_path):
    objects = write_devkit(tmp_path / "VOCdevkit", {"coin": "person", "cat": "bird"})
    (tmp_path / "box_1shot_bird_train.txt").write_text("datasets/VOC2007/JPEGImages/2.jpg\n")
    minictl.split(tmp_path / "VOCdevkit", "bird", 1, out := tmp_path / "out", shot_lists=tmp_path)
    assert boxes_in(out / "shots.json") == [("shots/2.jpg", "bird", objects["2.jpg"][2][1])]
    assert [box["iscrowd"] for box in load(out / "test.json")["annotations"]] == [1, 0, 0]


def test_tfas_lists_for_coco_name_the_very_boxes(labelled, tmp_path):
    document = load(labelled)
    wanted = document["annotations"][4]
    save(tmp_path / "full_box_1shot_coin_trainval.json", document | {"annotations": [wanted]})
    test = save(labelled.with_name("t.json"), coco({"0.jpg": []}))
    minictl.split(labelled, "coin", 1, tmp_path / "out", shot_lists=tmp_path, test=test)
    assert boxes_in(tmp_path / "out/shots.json") == [("shots/1.jpg", "coin", wanted["bbox"])]


@pytest.mark.parametrize(
    ("novel", "k", "message"),
    [
        ("voc1", 1, "names bird, bus"),
        ("cat", 50, "cat has only"),
        ("cat,coin", 1, "No image is left"),
        ("cat", 0, "1 or more"),
    ],
)
def test_a_split_that_cannot_be_made_leaves_nothing(labelled, tmp_path, novel, k, message):
    with pytest.raises(MinictlError, match=message):
        minictl.split(labelled, novel, k, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_over_nothing(labelled, tmp_path, cli):
    words = ("split", labelled, "--novel", "cat", "--k", 1, "--out", tmp_path)
    assert json.loads(cli(*words, "--json").stdout)["classes"][1]["labels"] == 1
    assert "writes over nothing" in cli(*words).stderr
