"""The box of one COCO annotation. A fault is a ValueError, which the reader places in its file."""

import math
from typing import Any

type Corners = tuple[float, float, float, float]

LARGEST = 1e9


def read_number(value: Any, field: str) -> float:
    try:
        if abs(number := float(value)) < LARGEST and not isinstance(value, bool):
            return number
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError(f'its "{field}" holds {value!r:.40}. Put a plain number there, such as 12.5')


def has_box(annotation: dict[str, Any]) -> bool:
    """Converters of polygons leave `bbox` out, or empty, or all zero."""
    bbox, mask = annotation.get("bbox"), annotation.get("segmentation")
    return bool(bbox) and not (bbox == [0] * 4 and isinstance(mask, list) and any(mask))


def read_corners(annotation: dict[str, Any]) -> Corners:
    """The upright box that encloses an annotation: from `bbox`, else from its polygons."""
    if not has_box(annotation):
        return _around_polygons(annotation.get("segmentation"))
    bbox = annotation["bbox"]
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f'its "bbox" is {bbox!r:.60}. Make it four numbers: [x, y, width, height]')
    x, y, width, height = [read_number(value, "bbox") for value in bbox]
    if width < 0 or height < 0:
        raise ValueError(
            f'its "bbox" {bbox} has a negative size. Make it [x, y, width, height], from the top left'
        )
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation"):
        # CVAT stores the box before it was turned about its centre.
        angle = math.radians(read_number(attributes["rotation"], "rotation"))
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        across, down = width * cos + height * sin, width * sin + height * cos
        x, y, width, height = x + (width - across) / 2, y + (height - down) / 2, across, down
    return x, y, x + width, y + height


def _around_polygons(polygons: Any) -> Corners:
    if not polygons or not isinstance(polygons, list):
        raise ValueError('it has neither a "bbox" nor a polygon. Give it a bbox: [x, y, width, height]')
    if not all(isinstance(polygon, list) for polygon in polygons):
        polygons = [polygons]  # VIA leaves out the outer list
    if any(not polygon or len(polygon) % 2 for polygon in polygons):
        raise ValueError("its polygon is not a list of x, y pairs. Give it a bbox: [x, y, width, height]")
    points = [read_number(value, "segmentation") for polygon in polygons for value in polygon]
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
