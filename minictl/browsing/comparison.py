"""Predictions, beside the truth if there is one: hits, false alarms and misses, as FiftyOne counts them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minictl.browsing.documents import Exhibit, shown
from minictl.browsing.gallery import Display, Subject
from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Dataset, places
from minictl.data.folders import inspect_images, list_images
from minictl.data.images import intensity_range
from minictl.data.labels import BoxFrame, upright_boxes
from minictl.data.names import find_images
from minictl.evaluation.sources import Source, from_file, refuse_other_classes
from minictl.mining.recipe import RECIPE

VIEWS = {"Hits": ("predictions", "tp"), "False alarms": ("predictions", "fp"), "Misses": ("truth", "fn")}


@dataclass
class Comparison(Subject):
    predictions: Path
    truth: Path | None
    roots: list[Path]
    box_frame: BoxFrame | None

    kind = "predictions"
    fields = ("predictions", "truth")
    advice = "Filter the predictions by confidence in the sidebar, or open a saved view."

    def watched(self) -> list[Path]:
        return [self.predictions, *([self.truth] if self.truth else []), *self.roots]

    def read(self) -> tuple[Dataset, Source, dict[int, Path]]:
        """The file that lists the images, the predictions, and each image's path."""
        listing = read_coco(self.truth or self.predictions)
        source = from_file(listing, self.predictions)
        refuse_other_classes(listing, source)
        return listing, source, find_images(listing, list_images(self.roots))

    def display(self) -> Display:
        listing, source, paths = self.read()
        chosen = dict(list(paths.items())[: self.max_images])
        files = inspect_images({path: listing.entries[index].name for index, path in chosen.items()}).images
        by_path, known = {image.path: image for image in files}, places(listing.classes, source.classes)
        exhibits = []
        for index, image in ((index, by_path[path]) for index, path in chosen.items() if path in by_path):
            predicted, true = (
                source.answers[index].boxes if index in source.answers else Boxes.of(),
                Boxes.of(),
            )
            if self.truth:
                entry = listing.entries[index]
                true = upright_boxes(self.truth, entry, image.size, image.orientation, self.box_frame)
            fields = {
                "predictions": shown(predicted, source.classes, scores=True),
                "truth": shown(true.relabelled(known), source.classes),
            }
            exhibits.append(Exhibit(image, fields, image.digest))
        names = [category.name for category in source.classes]
        return Display(exhibits, len(paths), names, intensity_range(files[: RECIPE.fit_images]))

    def furnish(self, dataset: Any, display: Display) -> None:
        dataset.delete_evaluations()
        if self.truth:
            dataset.evaluate_detections(
                "predictions", gt_field="truth", eval_key="eval", method="coco", iou=0.5
            )
        patches = {field: dataset.to_patches(field) for field in self.fields}
        dataset.save_view(
            "Best first", patches["predictions"].sort_by("predictions.confidence", reverse=True)
        )
        for title, (field, outcome) in VIEWS.items() if self.truth else ():
            view = patches[field].match({f"{field}.eval": outcome})
            dataset.save_view(title, view.sort_by(f"{field}.confidence", reverse=True))
