from typing import Any

import click

import minictl
from minictl.commands import options, output


@click.command()
@click.option(
    "--stage",
    type=click.Choice(["tfa", "final"]),
    default="tfa",
    show_default=True,
    help="After `train`, or after `retrain`.",
)
@options.shots
@options.images("A folder of the base images.")
@options.annotations
@click.option("--init", metavar="FILE", help="A minictl model to start from.  [default: the run's own]")
@click.option("--layers", type=click.Choice(["outputs", "head", "all"]), help="What learns.")
@click.option("--refine", is_flag=True, help="Also train a network that corrects the scores (Li et al.).")
@click.option("--imprint/--no-imprint", default=None, help="Begin new classes from the shots' features.")
@click.option("--cgdp/--no-cgdp", default=None, help="Use base images that seem to hide no novel object.")
@click.option("--cgnl/--no-cgnl", default=True, help="Whether the correction network has a CGNL block.")
@click.option(
    "--distractors",
    type=click.Choice(["uom", "anywhere", "nowhere"]),
    default="uom",
    show_default=True,
    help="Where the correction network may take background for a novel object.",
)
@click.option("--refine-iterations", type=int, metavar="N", help="The correction network's steps.")
@click.option("--backbone-weights", metavar="NAME|FILE", help="Its ImageNet ResNet.  [default: timm's]")
@options.training
@options.box_frame
@options.common
def finetune(as_json: bool, **given: Any) -> None:
    """Fine-tune a model on the shots and a few base labels.

    \b
      minictl finetune --stage tfa --shots novel.json
      minictl finetune --stage tfa --shots novel.json --refine
      minictl finetune --stage final
    """
    summary = minictl.finetune(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_training(summary)
    if given["stage"] == "tfa":
        output.suggest(
            given["run"], "Next, to find more of the new classes", "mine", "--detector", summary.model_file
        )
    else:
        output.suggest(given["run"], "Next", "eval", "--truth", "FILE")
