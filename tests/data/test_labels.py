import numpy as np
import pytest
from PIL import Image

from minictl import MinictlError
from minictl.data.folders import inspect_images, list_images
from minictl.data.images import read_image
from minictl.data.labels import load_annotations, load_shots
from scenes import coco, save

BOX = ("coin", [10, 20, 30, 10])


@pytest.fixture
def folder(tmp_path):
    for shade, name in enumerate(("day/a.png", "day/b.png", "night/b.png")):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (100, 60), shade).save(tmp_path / "images" / name)
    (tmp_path / "elsewhere").mkdir()
    return tmp_path


def shots_of(folder, document, frame=None):
    path = save(folder / "elsewhere/shots.json", document)
    return load_shots(path, list_images([folder / "images"]), frame)


@pytest.mark.parametrize(
    "name",
    [
        "a.png",
        "A.PNG",
        r"..\..\media\day\a.png",
        "/home/someone/day/a.png",
        "/data/upload/3/0f9c21ab-a.png",
        "/media/day/%61.png",
        "https://example.invalid/day/a.png?s=1",
    ],
)
def test_an_image_is_found_by_the_end_of_its_path(folder, name):
    assert shots_of(folder, coco({name: [BOX]})).images[0].image.name == "day/a.png"


def test_an_image_beside_the_file_comes_first(folder):
    Image.new("L", (100, 60)).save(folder / "elsewhere/a.png")
    assert shots_of(folder, coco({"a.png": [BOX]})).images[0].image.path == folder / "elsewhere/a.png"


def test_boxes_are_clipped_and_empty_ones_counted(folder, caplog):
    caplog.set_level("INFO", "minictl")
    boxes = [BOX, BOX, ("coin", [90, 50, 12, 11]), ("coin", [5, 5, 0, 9])]
    shots = shots_of(folder, coco({"a.png": boxes, "not there.png": []}))
    assert shots.images[0].boxes.xyxy[2:].tolist() == [[90, 50, 100, 60]]
    assert [category.name for category in shots.classes] == ["coin"]
    assert "dropped 1 box" in caplog.text
    assert "1 listed image(s) have no shot" in caplog.text


def test_a_crowd_is_no_shot(folder):
    document = coco({"a.png": [BOX, ("cat", [1, 1, 9, 9])]})
    document["annotations"][1]["iscrowd"] = 1
    assert [category.name for category in shots_of(folder, document).classes] == ["coin"]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"b.png": [BOX]}, r"could be any of .*day/b.png, .*night/b.png"),
        ({"c.png": [BOX]}, "neither beside this file nor under"),
        ({"a.png": []}, "no example box"),
        ({"a.png": [BOX, BOX, ("cat", [5, 5, 0, 0])]}, "no usable shot is left for cat"),
        ({"a.png": [("coin", [60, 30, 90, 55])] * 3}, "may be corners"),
    ],
)
def test_shots_that_cannot_be_used(folder, objects, message):
    with pytest.raises(MinictlError, match=message):
        shots_of(folder, coco(objects))


def test_a_wrong_size_shows_both(folder):
    document = coco({"a.png": [BOX]})
    document["images"][0] |= {"width": 200, "height": 120}
    with pytest.raises(MinictlError, match="200 x 120 but is 100 x 60"):
        shots_of(folder, document)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_box_in_the_stored_frame_lands_on_its_object(folder, orientation):
    picture, exif = Image.new("L", (100, 60)), Image.Exif()
    picture.paste(255, (10, 20, 40, 30))
    exif[0x0112] = orientation
    picture.save(folder / "images/turned.png", exif=exif)
    document = coco({"turned.png": [BOX]})
    document["images"][0] |= {"width": 100, "height": 60}
    if orientation > 4:
        with pytest.raises(MinictlError, match="--box-frame"):
            shots_of(folder, document)
    (shot,) = shots_of(folder, document, "stored").images
    assert np.array_equal(shot.boxes.xyxy[0], read_image(shot.image).getbbox())


@pytest.mark.parametrize("absent", ["dusk/a.png", "dusk/b.png"])
def test_a_namesake_in_a_folder_that_is_not_there_labels_nothing(folder, absent):
    pool = inspect_images(list_images([folder / "images"])).images
    labels = load_annotations(save(folder / "base.json", coco({"night/b.png": [BOX], absent: [BOX]})), pool)
    assert [labelled.image.name for labelled in labels.images] == ["night/b.png"]
    assert [entry.name for entry in labels.absent] == [absent]


@pytest.mark.parametrize(("count", "classes", "message"), [(10_001, 1, "10,000 shots"), (2001, 2001, "2000")])
def test_too_many_shots_or_classes_are_refused(folder, count, classes, message):
    names = [{"id": number, "name": str(number)} for number in range(classes)]
    with pytest.raises(MinictlError, match=f"over the limit of {message}"):
        shots_of(folder, coco({"a.png": [(str(n % classes), BOX[1]) for n in range(count)]}, names))


def test_annotations_of_other_images_are_refused(folder):
    pool = inspect_images(list_images([folder / "images"])).images
    with pytest.raises(MinictlError, match="lists none of the images"):
        load_annotations(save(folder / "base.json", coco({"z.png": [BOX]})), pool)
