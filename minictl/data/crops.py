"""Small pictures of boxes, for people to look at."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

SIDE = 144
CONTEXT = 1.35  # a crop's side over its box's longer side


def crop_jpeg(picture: Image.Image, box: Sequence[float]) -> bytes:
    """A square around a box, with the box drawn, so that one can tell a tight box from a loose one."""
    x1, y1, x2, y2 = box
    side = max(CONTEXT * max(x2 - x1, y2 - y1), 16)
    left, top, scale = (x1 + x2 - side) / 2, (y1 + y2 - side) / 2, SIDE / side
    seen = (max(left, 0), max(top, 0), min(left + side, picture.width), min(top + side, picture.height))
    size = (max(1, round((seen[2] - seen[0]) * scale)), max(1, round((seen[3] - seen[1]) * scale)))
    crop = Image.new("RGB", (SIDE, SIDE), "#2b2f36")
    crop.paste(
        picture.resize(size, Image.Resampling.BILINEAR, seen, reducing_gap=2),
        (round((seen[0] - left) * scale), round((seen[1] - top) * scale)),
    )
    corners = [(x1 - left) * scale, (y1 - top) * scale, (x2 - left) * scale, (y2 - top) * scale]
    ImageDraw.Draw(crop).rectangle(corners, outline="#ffe600", width=2)
    return as_jpeg(crop)


def as_jpeg(picture: Image.Image, quality: int = 82) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
