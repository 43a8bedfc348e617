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
@options.training
@options.box_frame
@options.common
def finetune(as_json: bool, **given: Any) -> None:
    """Fine-tune a model on the shots and a few base labels.

    \b
      minictl finetune --stage tfa --shots novel.json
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
