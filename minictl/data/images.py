"""The one reader of image files. Every stage sees the same upright 8-bit RGB pixels."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import ExifTags, Image

from minictl.errors import MinictlError

MAX_PIXELS = 178_000_000  # where Pillow, too, refuses
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # it comes at half of that

# Formats are told by content. Naming them keeps out those that run other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "TIFF")
PLAIN_SUFFIXES = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP", ".bmp": "BMP"}
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_SIGNATURE = b"\x89PNG"
PNG_DEPTH_AT = 24

# What makes stored pixels upright, by EXIF orientation.
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

type IntensityRange = tuple[float, float]  # the values of a deep image that become black and white


class BrokenImageError(MinictlError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}.")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on disk. It is known by its `digest`, so it can be renamed or moved."""

    path: Path
    name: str
    digest: str
    size: tuple[int, int]  # (width, height), upright
    orientation: int = 1  # EXIF
    deep: bool = False  # more than 8 bits a channel


def inspect_image(path: Path, name: str) -> ImageFile:
    """Hash a file and read its header. Damage further in shows only in `read_image`."""
    with _reading(path), path.open("rb") as file:
        digest = xxhash.xxh3_128(head := file.read(32))
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        (width, height), orientation, deep = (
            _tiff_header(path) if head.startswith(TIFF_SIGNATURES) else _pillow_header(path, head)
        )
        if not 0 < width * height <= MAX_PIXELS:
            raise Image.DecompressionBombError
    orientation = int(orientation) if orientation in TO_UPRIGHT else 1
    size = (height, width) if orientation >= 5 else (width, height)
    return ImageFile(path, name, digest.hexdigest(), size, orientation, deep)


def is_unchanged(image: ImageFile) -> bool:
    try:
        return inspect_image(image.path, image.name).digest == image.digest
    except BrokenImageError:
        return False


def is_plain(image: ImageFile, *, rotated_jpeg: bool = False) -> bool:
    """Whether any program sees the pixels that we see. Browsers turn a `rotated_jpeg` as we do."""
    kind = PLAIN_SUFFIXES.get(image.path.suffix.lower())
    if image.deep or not kind or (image.orientation != 1 and not (rotated_jpeg and kind == "JPEG")):
        return False
    with _reading(image.path), Image.open(image.path, formats=FORMATS) as file:
        same_kind = file.format == kind or (file.format, kind) == ("MPO", "JPEG")
        return same_kind and file.mode in ("RGB", "L", "P") and not file.has_transparency_data


def read_image(image: ImageFile, intensities: IntensityRange | None = None, shrink: float = 1) -> Image.Image:
    """The upright RGB pixels. Transparency lies on white, and a deep image is scaled by `intensities`.

    `shrink` lets a JPEG come back up to that many times smaller, which decodes much faster.
    """
    with _reading(image.path):
        if image.deep:
            low, high = intensities or intensity_range([image]) or (0, 1)
            scaled = np.nan_to_num((_deep_values(image.path) - low) * (255 / (high - low)))
            stored = Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
        else:
            with Image.open(image.path, formats=FORMATS) as stored:
                stored.draft(None, (math.ceil(stored.width / shrink), math.ceil(stored.height / shrink)))
                stored.load()
        if image.orientation in TO_UPRIGHT and stored.format != "TIFF":  # Pillow turns a TIFF as it loads
            stored = stored.transpose(TO_UPRIGHT[image.orientation])
        if stored.has_transparency_data:
            stored = Image.alpha_composite(Image.new("RGBA", stored.size, "white"), stored.convert("RGBA"))
        return stored.convert("RGB")


def intensity_range(images: Iterable[ImageFile]) -> IntensityRange | None:
    """One range for all the deep images: stretching each alone would turn an empty field into noise."""
    ends: list[float] = []
    for image in (image for image in images if image.deep):
        try:
            with _reading(image.path):
                values = _deep_values(image.path)
        except BrokenImageError:
            continue  # reported when it is mined
        if (finite := values[np.isfinite(values)]).size:
            ends.extend(np.percentile(finite, [0.01, 99.99]))  # not the hot pixels
    if not ends:
        return None
    # Rounded outwards, so that one more image seldom changes the range and with it the cache's keys.
    step = 2.0 ** math.floor(math.log2(max(ends) - min(ends) or 1)) / 8
    return math.floor(min(ends) / step) * step, (math.floor(max(ends) / step) + 1) * step


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise BrokenImageError(path, "it is damaged, or of an unknown kind. Save it as JPEG or PNG") from None
    except Image.DecompressionBombError:
        raise BrokenImageError(path, f"it is over the limit of {MAX_PIXELS:,} pixels. Cut it up") from None
    except _LayoutError as error:
        raise BrokenImageError(path, str(error)) from None
    except Exception as error:  # decoders raise almost anything on a damaged file
        cause = getattr(error, "strerror", None) or error
        raise BrokenImageError(path, f"{cause}. Replace it with a good copy") from None


class _LayoutError(Exception):
    """A sound file that is not one grey or colour picture."""


def _pillow_header(path: Path, head: bytes) -> tuple[tuple[int, int], Any, bool]:
    with Image.open(path, formats=FORMATS) as image:
        # A phone's JPEG may carry a depth map or a preview as a second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise _LayoutError("it is an animation. Save each frame as its own file")
        deep = image.mode.startswith(("I", "F")) or (
            head.startswith(PNG_SIGNATURE) and head[PNG_DEPTH_AT] > 8
        )
        # The base method reads the header only. PNG's own decodes every pixel first.
        return image.size, Image.Image.getexif(image).get(ExifTags.Base.Orientation), deep


def _tiff_header(path: Path) -> tuple[tuple[int, int], Any, bool]:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        pages = sum(not (other.keyframe and other.keyframe.is_reduced) for other in tiff.pages)
        if pages > 1 or tiff.series[0].size > page.size:
            raise _LayoutError("it has several pages. Save each page as its own file")
        if page.samplesperpixel > 4:
            raise _LayoutError(f"it has {page.samplesperpixel} channels. Save one or three of them")
        deep = page.bitspersample > 8 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT
        alpha = any(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
        if deep and page.samplesperpixel in (2, 4) and not alpha:
            raise _LayoutError(
                f"its {page.samplesperpixel} channels are not colours. Save one or three of them"
            )
        return (page.imagewidth, page.imagelength), page.tags.valueof("Orientation"), deep


def _deep_values(path: Path) -> NDArray[np.float32]:
    """(H, W) or (H, W, 3) as stored, less any alpha. Pillow alone would cut colour to its top 8 bits."""
    import imagecodecs
    import tifffile

    content = path.read_bytes()
    values: NDArray[Any]
    if content.startswith(TIFF_SIGNATURES):
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            values = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
            if "GDAL_NODATA" in page.tags:  # a map's empty margin, often -9999, must not set the range
                values = np.where(values == page.nodata, np.nan, values)
            if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
                values = np.invert(values) if values.dtype.kind == "u" else -values
    elif content.startswith(PNG_SIGNATURE):
        values = imagecodecs.png_decode(content)
    else:
        with Image.open(path, formats=FORMATS) as image:
            values = np.asarray(image)
    if values.ndim == 3:
        values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    return values.astype(np.float32)
