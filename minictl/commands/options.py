"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from minictl import defaults

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def images(purpose: str) -> Decorator:
    return click.option("--images", multiple=True, metavar="DIR", help=f"{purpose} Repeatable.")


def detector(default: str) -> Decorator:
    purpose = f'A model from `minictl retrain`, or "{defaults.STARTER}".  [default: {default}]'
    return click.option("--detector", metavar="FILE", help=purpose)


shots = click.option("--shots", metavar="FILE", help="COCO JSON with a few example boxes of each class.")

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
        help=f"A DINOv2, ResNet or MoCo v2.  [default: {defaults.DISCRIMINATOR}]",
    ),
    click.option(
        "--cache-gb", type=float, help=f"The most disk for the cache.  [default: {defaults.CACHE_GB:g}]"
    ),
    device,
    seed,
)

common = _together(
    click.option("--run", default=defaults.RUN, show_default=True, metavar="DIR", help="The run folder."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary alone, as JSON."),
)
