from dataclasses import astuple
from typing import Any

import click

import minictl
from minictl.commands import options, output
from minictl.errors import some


@click.command("eval")
@click.option("--truth", required=True, metavar="FILE", help="COCO JSON with every object labelled.")
@click.option("--predictions", metavar="FILE", help="COCO JSON with scores, or a list of results, to score.")
@options.images("A folder of the truth's images, if the run has not mined them.")
@options.detector("the run's candidates, else its latest model")
@options.box_frame
@options.device
@options.common
def evaluate(as_json: bool, **given: Any) -> None:
    """Score the run, or a file of predictions, against true labels.

    Images and classes are matched by name. AP is that of all candidates; precision, recall and F1 are
    those of the kept boxes, at IoU 0.5.

    \b
      minictl eval --truth val.json
      minictl eval --truth val.json --predictions boxes.json
    """
    evaluation = minictl.evaluate(**given)
    if as_json:
        output.show_json(evaluation)
        return

    selected = evaluation.mean.f1 is not None
    figures = ["AP", "AP50", "AP75", "VOC07", *(["precision", "recall", "F1"] if selected else [])]

    def percent(scores: Any) -> list[str | None]:
        return [None if value is None else f"{100 * value:.1f}" for value in astuple(scores)[: len(figures)]]

    output.say(f"Scored {evaluation.source} on {evaluation.images:,} image(s).")
    output.show_table(
        ["class", "true", *figures],
        [(row.name, row.true_boxes, *percent(row.scores)) for row in evaluation.classes],
        [
            (name, "", *percent(scores))
            for name, scores in (evaluation.groups | {"mean": evaluation.mean}).items()
        ],
    )
    if evaluation.unscored:
        output.say(f"Not scored, since the predictions do not know them: {some(evaluation.unscored, 8)}.")
    if selected:
        output.suggest(given["run"], "Next, to trade recall for precision", "threshold", "--score", "0.5")
