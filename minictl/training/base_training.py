"""The `train` function. torch is imported only once the input has passed its checks."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from minictl import defaults, ranks
from minictl.atomic import write_bytes
from minictl.data.folders import inspect_images, list_images
from minictl.data.images import intensity_range
from minictl.data.labels import BoxFrame, load_annotations
from minictl.errors import MinictlError
from minictl.mining.job import new_settings
from minictl.mining.recipe import RECIPE
from minictl.models.architecture import Backbone, Classifier
from minictl.run import PathLike, Run, Settings, encode_record
from minictl.training.examples import TrainingSet
from minictl.training.labelled import base_set
from minictl.training.request import Preset, Request
from minictl.training.summary import TrainingSummary


@ranks.led
def train(
    images: PathLike | Sequence[PathLike] | None = None,
    annotations: PathLike | None = None,
    *,
    run: PathLike = defaults.RUN,
    preset: Preset | None = None,
    iterations: int | None = None,
    backbone: Backbone | None = None,
    backbone_weights: PathLike | None = None,
    init: PathLike | None = None,
    narrow: bool = False,
    classifier: Classifier | None = None,
    iou_branch: bool | None = None,
    scale: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    vary_colour: bool | None = None,
    images_per_pass: int | None = None,
    box_frame: BoxFrame | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> TrainingSummary:
    """Train a Faster R-CNN on labelled base classes, and write `base.safetensors`.

    The run remembers the images, the annotations and a paper preset. The other options are `retrain`'s.

    Args:
        images: A folder of images, or several.
        annotations: A COCO file in which every object of its classes is labelled. Only its images are used.
        box_frame: As for `mine`.
    """
    folder = Run(run)
    with folder.writing() as record:
        settings = new_settings(
            record.settings, images, annotations=annotations, preset=preset, box_frame=box_frame
        )
        request = Request.of(
            "base", preset=preset or settings.preset, iterations=iterations, backbone=backbone,
            backbone_weights=backbone_weights, init=init, narrow=narrow, classifier=classifier,
            iou_branch=iou_branch, scale=scale, batch=batch, learning_rate=learning_rate,
            vary_colour=vary_colour, images_per_pass=images_per_pass, device=device, seed=seed,
        )  # fmt: skip
        data, _ = read_base_set(settings)
        write_bytes(folder.record_file, encode_record(replace(record, settings=settings)))

        from minictl.training.course import make_model

        return make_model(folder, request, data)


def read_base_set(settings: Settings) -> tuple[TrainingSet, dict[Path, str]]:
    """The base labels on their images, and all the images that are listed."""
    if not (settings.images and settings.annotations):
        raise MinictlError("Give --images and --annotations: the images and the labels of the base classes.")
    listed = list_images(list(map(Path, settings.images)))
    labels = load_annotations(Path(settings.annotations), inspect_images(listed).images, settings.box_frame)
    data = base_set(labels, intensity_range(one.image for one in labels.images[: RECIPE.fit_images]))
    if not data.classes:
        raise MinictlError(
            f"{settings.annotations} holds no box in these images, so there is nothing to learn."
        )
    return data, listed
