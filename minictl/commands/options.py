"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from minictl import defaults

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def images(purpose: str) -> Decorator:
    return click.option("--images", multiple=True, metavar="DIR", help=f"{purpose} Repeatable.")


def detector(default: str) -> Decorator:
    purpose = f'A trained model, or "{defaults.STARTER}".  [default: {default}]'
    return click.option("--detector", metavar="FILE", help=purpose)


shots = click.option("--shots", metavar="FILE", help="COCO JSON with a few example boxes of each class.")

annotations = click.option(
    "--annotations", metavar="FILE", help="COCO JSON of labels that the images have already."
)

box_frame = click.option(
    "--box-frame",
    type=click.Choice(["upright", "stored"]),
    help="Whether boxes on images with an EXIF rotation were drawn after it or before.",
)

device = click.option("--device", metavar="NAME", help="Such as cpu or cuda:1.  [default: CUDA, else CPU]")

seed = click.option("--seed", type=int, help="Seeds every random choice.  [default: 0]")

selection = _together(
    click.option("--alpha", type=float, help="Keep scores from mean + ALPHA x deviation (MINI, Eq. 5)."),
    click.option("--max-per-class", type=int, metavar="N", help="Keep at most the N best boxes of a class."),
)

learning = _together(
    click.option("--fresh", is_flag=True, help="Forget the options that the run remembers."),
    click.option(
        "--quality",
        type=click.Choice(["fast", "balanced", "best"]),
        help="How closely the starter looks at each image.  [default: balanced]",
    ),
    box_frame,
    click.option("--proposer", metavar="NAME|DIR", help=f"An OWL-ViT model.  [default: {defaults.PROPOSER}]"),
    click.option(
        "--discriminator",
        metavar="NAME|DIR",
        help=f"A DINOv2, ResNet or MoCo v2.  [default: {defaults.DISCRIMINATOR}, or -small if fast]",
    ),
    click.option(
        "--cache-gb", type=float, help=f"The most disk for the cache.  [default: {defaults.CACHE_GB:g}]"
    ),
    device,
    seed,
)

network = _together(
    click.option("--backbone", type=click.Choice(["resnet18", "resnet50", "resnet101"])),
    click.option("--backbone-weights", metavar="NAME|FILE", help="An ImageNet ResNet.  [default: timm's]"),
    click.option(
        "--init", metavar="FILE", help="A minictl model or a torchvision Faster R-CNN to start from."
    ),
    click.option("--narrow", is_flag=True, help="The cpu preset's narrow FPN and heads, in any preset."),
    click.option("--iou-branch/--no-iou-branch", default=None, help="Predict each box's IoU (MINI, Eq. 7)."),
    click.option("--vary-colour/--keep-colour", default=None, help="Whether the strong view changes hues."),
)

training = _together(
    click.option(
        "--preset",
        type=click.Choice(["cpu", "gpu", "paper-voc", "paper-coco"]),
        help="[default: the run's, else by the device]",
    ),
    click.option("--iterations", type=int, metavar="N", help="The number of steps."),
    click.option("--classifier", type=click.Choice(["plain", "cosine"])),
    click.option(
        "--scale", type=int, metavar="PIXELS", help="The images' short side, as the model sees them."
    ),
    click.option("--batch", type=int, metavar="N", help="Images in a step."),
    click.option("--learning-rate", type=float),
    click.option("--images-per-pass", type=int, metavar="N", help="Lower it if the GPU runs out of memory."),
    device,
    seed,
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary alone, as JSON.")

common = _together(
    click.option("--run", default=defaults.RUN, show_default=True, metavar="DIR", help="The run folder."),
    as_json,
)
