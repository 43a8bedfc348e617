import os

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from minictl import MinictlError
from minictl.data.folders import inspect_images, list_images
from minictl.data.images import BrokenImageError, inspect_image, intensity_range, read_image
from scenes import scene

PICTURE = scene(1)[0]


def pixels(path, intensities=None):
    return np.asarray(read_image(inspect_image(path, path.name), intensities), int)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_pillows(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.save(path := tmp_path / f"a{suffix}", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert inspect_image(path, "a").size == expected.size == ((240, 320) if orientation > 4 else (320, 240))
    assert np.array_equal(pixels(path), expected)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", ".png"), ("P", ".gif"), ("RGBA", ".png"), ("CMYK", ".jpg")]
)
def test_other_modes_become_rgb(tmp_path, mode, suffix):
    PICTURE.convert(mode).save(path := tmp_path / f"a{suffix}")
    assert np.abs(pixels(path) - np.asarray(PICTURE.convert(mode).convert("RGB"))).mean() < 4


def test_transparency_lies_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (pixels(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("kind", ["grey.tif", "colour.tif", "float.tif", "colour.png"])
def test_deep_images_keep_their_contrast(tmp_path, kind):
    eight = np.asarray(PICTURE.convert("L").convert("RGB") if "grey" in kind else PICTURE)
    twelve = eight.astype(np.float32 if "float" in kind else np.uint16) * 16
    write = imagecodecs.imwrite if kind.endswith("png") else tifffile.imwrite
    write(
        tmp_path / kind,
        twelve[..., 0] if "grey" in kind else twelve,
        **({"photometric": "rgb"} if "float" in kind else {}),
    )
    assert np.abs(pixels(tmp_path / kind, (0, 4080)) - eight).max() <= 1
    assert pixels(tmp_path / kind).max() > 200


def test_an_empty_field_is_not_stretched_into_noise(tmp_path):
    noise = np.random.default_rng(0).integers(100, 110, (50, 50), np.uint16)
    tifffile.imwrite(tmp_path / "empty.tif", noise)
    tifffile.imwrite(tmp_path / "bright.tif", noise * np.eye(50, dtype=np.uint16) * 30)
    shared = intensity_range(inspect_images(list_images([tmp_path])).images)
    assert np.ptp(pixels(tmp_path / "empty.tif", shared)) <= 2


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [((3, 8, 8), {}, "several pages"), ((8, 8, 6), {"planarconfig": "contig"}, "6 channels")],
)
def test_a_stack_is_refused_with_the_cure(tmp_path, shape, options, message):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), photometric="minisblack", **options)
    with pytest.raises(BrokenImageError, match=f"{message}. Save"):
        inspect_image(tmp_path / "a.tif", "a")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(BrokenImageError, match="over the limit"):
        inspect_image(tmp_path / "a.pgm", "a")


def test_a_folder_is_walked_and_junk_is_passed_over(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("in/deep/é #1.JPG", "in/b.jfif"):
        PICTURE.save(tmp_path / name, "JPEG")
    for name in (".DS_Store", "._b.jpg", "Thumbs.db", "notes.txt", "broken.png"):
        (tmp_path / "in" / name).write_bytes(b"junk")
    (tmp_path / "in/deep/loop").symlink_to(tmp_path / "in")
    pool = inspect_images(list_images([tmp_path / "in"]))
    assert [image.name for image in pool.images] == ["b.jfif", "deep/é #1.JPG"]
    assert list(pool.skipped) == ["broken.png"]


def test_a_runs_previews_and_a_link_to_a_pipe_are_no_images(tmp_path):
    (tmp_path / "minictl-run/previews").mkdir(parents=True)
    (tmp_path / "minictl-run/run.json").touch()
    for name in ("a.jpg", "minictl-run/previews/b.jpg"):
        PICTURE.save(tmp_path / name)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "pipe.jpg").symlink_to("pipe")
    (tmp_path / "dead.jpg").symlink_to("nowhere")
    pool = inspect_images(list_images([tmp_path]))
    assert ([image.name for image in pool.images], list(pool.skipped)) == (["a.jpg"], ["dead.jpg"])


def test_a_maps_empty_margin_does_not_set_the_range(tmp_path):
    values = np.tile(np.float32([-9999, 0, 0.5, 1]), (4, 1))
    tifffile.imwrite(
        tmp_path / "a.tif", values, photometric="minisblack", extratags=[(42113, "s", 0, "-9999")]
    )
    assert pixels(tmp_path / "a.tif")[0, :, 0] == pytest.approx([0, 0, 113, 227], abs=1)


def test_a_name_in_two_roots_gains_its_root(tmp_path):
    for name in ("x/a.png", "y/a.png", "y/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        PICTURE.save(tmp_path / name)
    assert list(list_images([tmp_path / "x", tmp_path / "y"]).values()) == ["x/a.png", "y/a.png", "b.png"]


def test_a_folder_without_images_is_an_error(tmp_path):
    with pytest.raises(MinictlError, match="no images in"):
        list_images([tmp_path])
