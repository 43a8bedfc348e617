from typing import Any

import click

import minictl
from minictl.commands import options, output


@click.command()
@click.option(
    "--online/--offline", default=True, show_default=True, help="Whether a teacher mines more boxes."
)
@click.option("--shots-only", is_flag=True, help="Leave the mined boxes out, as a baseline.")
@click.option(
    "--preset", type=click.Choice(["cpu", "gpu", "paper-voc", "paper-coco"]), help="[default: by the device]"
)
@click.option("--iterations", type=int, metavar="N", help="The number of steps.")
@click.option("--backbone", type=click.Choice(["resnet18", "resnet50", "resnet101"]))
@click.option("--backbone-weights", metavar="NAME|FILE", help="An ImageNet ResNet.  [default: timm's]")
@click.option("--init", metavar="FILE", help="A minictl model or a torchvision Faster R-CNN to start from.")
@click.option("--classifier", type=click.Choice(["plain", "cosine"]))
@click.option("--scale", type=int, metavar="PIXELS", help="The images' short side, as the model sees them.")
@click.option("--batch", type=int, metavar="N", help="Images in a step.")
@click.option("--learning-rate", type=float)
@click.option("--vary-colour/--keep-colour", default=None, help="Whether the strong view changes hues.")
@click.option("--images-per-pass", type=int, metavar="N", help="Lower it if the GPU runs out of memory.")
@options.device
@options.seed
@options.common
def retrain(as_json: bool, **given: Any) -> None:
    """Train a Faster R-CNN on the base labels, shots and mined boxes.

    The preset fills in what is left out. After a stop, the same command goes on from its checkpoint.

    \b
      minictl retrain --online
      minictl retrain --offline --backbone resnet50
    """
    summary = minictl.retrain(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_table(
        ["class", "kind", "labels", "mined", "ignored"],
        [(r.name, "novel" if r.novel else "base", r.labels, r.mined, r.ignored) for r in summary.classes],
    )
    output.say(
        f"Trained {summary.backbone}-FPN, {summary.mode}, for {summary.iterations:,} steps "
        f"on {summary.images:,} image(s)."
    )
    if summary.online_share is not None:
        output.say(f"By the end, {summary.online_share:.0%} of the mined boxes were the teacher's.")
    if summary.peak_gpu_gb:
        output.say(f"Peak GPU memory: {summary.peak_gpu_gb:.1f} GB.")
    output.say(f"Model:  {summary.model_file}")
    output.say(f"Report: {summary.report}")
    output.suggest(given["run"], "Next", "predict", "--images", "DIR")
