import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minictl import MinictlError
from minictl.data import coco as reader
from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.coco_writer import write_coco
from minictl.data.dataset import Category, Entry
from scenes import coco, save

CLEAN = coco({"a.jpg": [("coin", [10, 20, 30, 40])], "b.jpg": [("cat", [1, 2, 3, 4])]})
EXPECTED = [("a.jpg", "coin", [10, 20, 40, 60]), ("b.jpg", "cat", [1, 2, 4, 6])]


def contents(path):
    dataset = read_coco(path)
    return [
        (entry.name, dataset.classes[label].name, box)
        for entry in dataset.entries
        for label, box in zip(entry.boxes.labels, entry.boxes.xyxy.round(6).tolist(), strict=True)
    ]


def changed(**sections):
    """The clean file, with fields of the first record of each section replaced, or with ... removed."""
    document = copy.deepcopy(CLEAN)
    for section, fields in sections.items():
        merged = document[section][0] | fields
        document[section][0] = {name: value for name, value in merged.items() if value is not ...}
    return document


def test_a_box_without_a_class_is_of_the_only_one_or_else_an_error(tmp_path):
    document = changed(annotations={"category_id": ...})
    with pytest.raises(MinictlError, match="category_id"):
        read_coco(save(tmp_path / "two.json", document))
    del document["categories"][1], document["annotations"][1]
    assert contents(save(tmp_path / "one.json", document)) == EXPECTED[:1]


FORMS = {
    "an id that is text in one place only": changed(annotations={"image_id": "100"}),
    "string ids": changed(images={"id": "a"}, annotations={"image_id": "a"}),
    "ids as floats": changed(annotations={"image_id": 100.0, "category_id": 7.0}),
    "a class with id 0": changed(categories={"id": 0}, annotations={"category_id": 0}),
    "annotation id 0": changed(annotations={"id": 0}),
    "a repeated annotation id": changed(annotations={"id": 2}),
    "no id, area or iscrowd": changed(annotations={"id": ..., "area": ..., "iscrowd": ...}),
    "nulls": changed(annotations={"area": None, "iscrowd": None, "segmentation": None}),
    "an unknown size": changed(images={"width": -1, "height": None}),
    "numbers as text": changed(annotations={"bbox": ["10", "20.0", " 30", "4e1"]}),
    "a polygon alone": changed(annotations={"bbox": ..., "segmentation": [[10, 20, 40, 30, 20, 60]]}),
    "a polygon and a box of zeros": changed(
        annotations={"bbox": [0, 0, 0, 0], "segmentation": [[10, 20, 40, 30, 20, 60]]}
    ),
    "gaps as pandas fills them": changed(annotations={"iscrowd": float("nan"), "area": float("nan")}),
    "a quarter turn": changed(annotations={"bbox": [5, 25, 40, 30], "attributes": {"rotation": 90}}),
    "a class listed twice": CLEAN | {"categories": CLEAN["categories"] * 2},
    "an unused parent class": CLEAN | {"categories": [{"id": 0, "name": "all"}, *CLEAN["categories"]]},
}


@pytest.mark.parametrize("form", FORMS)
def test_an_export_gives_the_clean_files_boxes(tmp_path, form):
    assert contents(save(tmp_path / "f.json", FORMS[form])) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "f.json").write_text(json.dumps(CLEAN, indent=2), encoding, newline="\r\n")
    assert contents(tmp_path / "f.json") == EXPECTED


def test_a_file_without_classes_has_one_and_says_so(tmp_path, caplog):
    document = {"images": CLEAN["images"], "annotations": [{"image_id": 100, "bbox": [10, 20, 30, 40]}]}
    assert contents(save(tmp_path / "f.json", document)) == [("a.jpg", "object", [10, 20, 40, 60])]
    assert "names no class" in caplog.text


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (changed(annotations={"image_id": 5}), r"annotations\[0\] \(id 1\).*image_id 5"),
        (changed(annotations={"category_id": 5}), r"annotations\[0\].*category_id 5"),
        (changed(images={"id": 101}), r'"b.jpg" and "a.jpg" share an id'),
        (changed(images={"file_name": ...}), r"images\[0\].*file_name"),
        (changed(annotations={"bbox": [1, 2, 3]}), "four numbers"),
        (changed(annotations={"bbox": [1, 2, -3, 4]}), "negative size"),
        (changed(annotations={"bbox": [1, 2, "1,5", 4]}), "plain number"),
        (changed(annotations={"bbox": [1, 2, float("nan"), 4]}), "plain number"),
        (coco({"a.jpg": [("coin", [0.1, 0.2, 0.3, 0.4])]}), "normalised"),
        ([1, 2], "not a COCO file"),
    ],
)
def test_a_fault_is_named_with_its_file_and_record(tmp_path, document, message):
    with pytest.raises(MinictlError, match=rf"f\.json.*{message}"):
        read_coco(save(tmp_path / "f.json", document))


@pytest.mark.parametrize("text", [b"", b'{"images": ['])
def test_what_is_not_json_is_refused(tmp_path, text):
    (tmp_path / "f.json").write_bytes(text)
    with pytest.raises(MinictlError, match="not valid JSON"):
        read_coco(tmp_path / "f.json")


def test_an_ansi_file_is_refused_with_the_cure(tmp_path):
    (tmp_path / "f.json").write_text(json.dumps(coco({"é.jpg": []}), ensure_ascii=False), "cp1252")
    with pytest.raises(MinictlError, match="save it as UTF-8"):
        read_coco(tmp_path / "f.json")


def test_nesting_past_the_limit_is_refused(tmp_path):
    (tmp_path / "f.json").write_bytes(b"[" * 100_000)
    with pytest.raises(MinictlError, match="nested deeper than the limit"):
        read_coco(tmp_path / "f.json")


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "f.json").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(MinictlError, match="over the limit of 4 GiB"):
        read_coco(tmp_path / "f.json")


sides = st.integers(200, 10**6).map(lambda hundredths: hundredths / 100)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(sides, sides, sides, sides), max_size=5),
    st.text(st.characters(categories=["L"]), min_size=1),
)
def test_what_is_written_is_read_back(tmp_path_factory, rows, name):
    path, corners = (
        tmp_path_factory.getbasetemp() / "round.json",
        [[x, y, x + w, y + h] for x, y, w, h in rows],
    )
    write_coco(path, [Category("c", "coin")], [Entry(0, name, (9, 8), Boxes.of(corners, [0] * len(rows)))])
    (entry,) = read_coco(path).entries
    assert (entry.id, entry.name, entry.size) == (0, name, (9, 8))
    assert entry.boxes.xyxy.ravel().tolist() == pytest.approx([value for box in corners for value in box])
