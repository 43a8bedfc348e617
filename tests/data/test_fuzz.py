"""Whatever is done to a COCO file, each way of reading it gives sound boxes or a clear message."""

import copy
import json
import time
from itertools import count

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from PIL import Image

import minictl
from minictl import MinictlError
from minictl.data.coco import read_records
from minictl.data.folders import inspect_images, list_images
from minictl.data.labels import load_annotations, load_shots
from scenes import coco, save

CLEAN = coco({"a.png": [("coin", [10, 20, 30, 40])] * 2, "sub/b.png": [("cat", [1, 2, 3, 4])]})
CLEAN["images"][0] |= {"width": 80, "height": 70}
for box in CLEAN["annotations"]:
    box |= {"score": 0.5, "segmentation": [[10, 20, 40, 30, 20, 60]], "attributes": {"rotation": 0}}

NEAR_MISSES = [0, -1, 7, 100, "101", "", " ", "..", "/", "b.png", "%00", "http://", "1e999", 1e8, "a" * 5000]
values = st.recursive(
    st.sampled_from(NEAR_MISSES)
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["id", "bbox", "counts"]), inner)
    ),
    max_leaves=6,
)


def slots(node):
    """Each (container, key) in a document."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [slot for key in keys for slot in [(node, key), *slots(node[key])]]


@st.composite
def damaged_files(draw):
    document = copy.deepcopy(CLEAN)
    for _ in range(draw(st.integers(1, 3))):
        if every := slots(document):
            container, key = every[draw(st.integers(0, len(every) - 1))]
            if draw(st.booleans()):
                container[key] = draw(values)
            else:
                del container[key]
    content = json.dumps(document).encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    if draw(st.integers(0, 4)) == 4:
        place = draw(st.integers(0, len(content)))
        content = content[:place] + draw(st.binary(max_size=3)) + content[place + draw(st.integers(0, 9)) :]
    return content


@pytest.mark.timeout(0)  # each example has a deadline
def test_a_damaged_file_gives_sound_boxes_or_a_message(tmp_path, request, caplog):
    (tmp_path / "images/sub").mkdir(parents=True)
    for name in ("a.png", "sub/b.png"):
        Image.new("L", (80, 70), len(name)).save(tmp_path / "images" / name)
    listed = list_images([tmp_path / "images"])
    pool, clean, path = (
        inspect_images(listed).images,
        save(tmp_path / "clean.json", CLEAN),
        tmp_path / "f.json",
    )
    caplog.set_level("ERROR", "minictl")
    outcomes = {"read": 0, "refused": 0}

    def check_labels(labels):
        for labelled in labels.images:
            assert np.all(labelled.boxes.areas > 0)
            assert np.all((labelled.boxes.xyxy >= 0) & (labelled.boxes.xyxy <= [80, 70] * 2))
            assert np.all(labelled.boxes.labels < len(labels.classes))

    def check_scores(truth, predictions):
        assert (
            0 <= (minictl.evaluate(truth, predictions=predictions, run=tmp_path / "none").mean.ap or 0) <= 1
        )

    readings = [
        lambda: check_labels(load_shots(path, listed)),
        lambda: check_labels(load_annotations(path, pool)),
        lambda: check_scores(path, clean),
        lambda: check_scores(clean, path),
        lambda: read_records(path),
    ]

    def read_every_way(content):
        path.write_bytes(content)
        for reading in readings:
            try:
                reading()
                outcomes["read"] += 1
            except MinictlError as error:
                assert str(tmp_path) in str(error) or "Cannot read the image" in str(error)
                outcomes["refused"] += 1

    end = time.monotonic() + request.config.getoption("--fuzz-seconds")
    for number in count():
        fuzz = given(damaged_files())(read_every_way)
        seed(number)(settings(max_examples=300, deadline=10_000, database=None)(fuzz))()
        if time.monotonic() > end:
            break
    print(outcomes)
    assert all(outcomes.values())
