import shutil

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import minictl
from minictl import MinictlError
from minictl.data.boxes import Boxes
from minictl.exporting.yolo import label_lines
from scenes import boxes_in, coco, load, save

STONE = {"id": 7, "name": "a: [stone]", "supercategory": "mineral"}


@pytest.fixture
def base(run, tmp_path):
    document = coco({"0.jpg": [(STONE["name"], [0, 0, 9, 9])], "../../1.jpg": [], "gone.jpg": []}, [STONE])
    document["annotations"][0] |= {
        "id": 40,
        "segmentation": [[0, 0, 9, 0, 9, 9]],
        "attributes": {"wet": True},
    }
    document["images"][0]["camera"] = "left"
    minictl.mine(annotations=save(tmp_path / "base.json", document), run=run)
    return document


def test_coco_keeps_the_base_file_and_says_where_each_box_came_from(run, base, tmp_path):
    summary = minictl.export(tmp_path / "out", run=run)
    exported = COCO(tmp_path / "out/annotations/instances_default.json")
    assert exported.anns[40] == base["annotations"][0] | {"source": "base"}
    assert (exported.cats[7], exported.imgs[100]["camera"]) == (STONE, "left")
    assert "The class coin has the id 1, not 7." in summary.notes
    sources = [box["source"] for box in exported.dataset["annotations"]]
    assert len(exported.anns) == len(sources)
    assert [sources.count(kind) for kind in ("base", "shot", "mined")] == [
        1,
        6,
        len(boxes_in(run / "mined.json")),
    ]
    assert len(exported.imgs) == 8
    assert {
        path.relative_to(tmp_path / "out/images/default").as_posix()
        for path in (tmp_path / "out").rglob("*.jpg")
    } == {image["file_name"] for image in exported.imgs.values()}


def test_yolo_has_the_same_boxes_in_fiftyones_importer(fo, run, base, tmp_path):
    minictl.export(tmp_path / "coco", run=run)
    minictl.export(tmp_path / "yolo", format="yolo", run=run)
    assert yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["names"][0] == STONE["name"]
    dataset = fo.Dataset.from_dir(
        str(tmp_path / "yolo"), fo.types.YOLOv5Dataset, yaml_path="data.yaml", split="train"
    )
    found = sorted(
        (
            sample.filename.replace("__", "/"),
            box.label,
            np.multiply(box.bounding_box, (320, 240) * 2).tolist(),
        )
        for sample in dataset
        for box in sample.ground_truth.detections
    )
    expected = boxes_in(tmp_path / "coco/annotations/instances_default.json")
    assert found == [(name, kind, pytest.approx(bbox, abs=0.01)) for name, kind, bbox in expected]


def test_only_mined(run, base, tmp_path):
    minictl.export(tmp_path / "out", only_mined=True, run=run)
    assert boxes_in(tmp_path / "out/annotations/instances_default.json") == boxes_in(run / "mined.json")


def test_a_rotated_image_is_exported_upright(world, run, tmp_path):
    pool, exif = shutil.copytree(world.pool, tmp_path / "pool"), Image.Exif()
    exif[0x0112] = 6
    Image.open(world.pool / "0.jpg").rotate(90, expand=True).save(pool / "0.jpg", exif=exif, quality=95)
    minictl.mine(pool, run=run)
    minictl.export(tmp_path / "out", run=run)
    exported = Image.open(tmp_path / "out/images/default/0.jpg")
    assert not exported.getexif()
    assert np.abs(np.subtract(exported, Image.open(world.pool / "0.jpg"), dtype=int)).mean() < 3
    assert load(tmp_path / "out/annotations/instances_default.json")["images"][0]["width"] == 320


def test_nothing_of_the_users_is_written_over(world, run):
    with pytest.raises(MinictlError, match="writes over nothing"):
        minictl.export(world.new, run=run)
    with pytest.raises(MinictlError, match="lies among the images"):
        minictl.export(world.pool / "out", run=run)


@settings(derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 13_000), st.integers(1, 13_000)),
    st.lists(st.floats(0, 1), min_size=4, max_size=4),
)
def test_a_yolo_line_gives_the_box_back(size, shares):
    corners = np.sort(np.reshape(shares, (2, 2)), axis=0) * size
    label, *numbers = label_lines(Boxes.of(corners, [4]), size).split()
    centre, sides = np.array(numbers, float).reshape(2, 2) * size
    assert label == "4"
    assert np.array([centre - sides / 2, centre + sides / 2]) == pytest.approx(corners, abs=0.01)
