"""Where a training under a paper preset is not the paper's."""

from minictl.paper import announce_departures
from minictl.training.examples import TrainingSet
from minictl.training.presets import Plan, layers_that_learn, make_plan
from minictl.training.request import Layers, Request


def announce_training(request: Request, data: TrainingSet, plan: Plan, layers: Layers) -> None:
    assert request.preset
    paper = make_plan(request.preset, request.model, data)
    ours, theirs = plan.architecture, paper.architecture
    announce_departures(
        backbone=(ours.backbone, theirs.backbone),
        FPN_channels=(ours.channels, theirs.channels),
        classifier=(ours.classifier, theirs.classifier),
        IoU_branch=(ours.iou_branch, theirs.iou_branch),
        short_side=(plan.scale.short, paper.scale.short),
        steps=(plan.iterations, paper.iterations),
        EMA_rate=(plan.ema, paper.ema),
        batch=(plan.batch, paper.batch),
        learning_rate=(plan.learning_rate, paper.learning_rate),
        learning_layers=(layers, layers_that_learn(request.preset, request.model)),
    )
    if request.model == "retrained":
        announce_departures(
            mode=(request.mode, "online"),
            mingling=(request.mingle, "both"),
            varied_colour=(plan.vary_colour, True),
            start=("a warm-up" if plan.warm_up else "a few-shot detector", "a few-shot detector"),
        )
    announce_departures(
        imprinting=(request.imprint, False),
        CGDP=(request.cgdp, False),
        correction_network=(request.refine, False),
    )
    if (request.preset, request.model, request.imprint) == ("paper-coco", "fewshot", False):
        announce_departures(novel_rows=("random at first", "first trained alone"))
