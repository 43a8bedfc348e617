"""From a preset and the user's options to the plan that is followed, and how it is announced."""

from pathlib import Path
from statistics import median
from typing import Any

import torch
from msgspec.structs import replace

from minictl import ranks
from minictl.data.dataset import places
from minictl.errors import MinictlError
from minictl.training.examples import TrainingSet
from minictl.training.presets import NARROW, Plan, make_plan
from minictl.training.request import Preset, Request
from minictl.training.start import Start, from_backbone, from_detector, our_card

BYTES_A_PIXEL = 2000  # of GPU memory in an online step of the largest model, with room to spare
BYTES_APART = 3e9
USUAL_WEIGHT = 0.2  # the deviation in timm's ResNets, for which the presets' learning rates were chosen


def plan_and_start(preset: Preset, request: Request, data: TrainingSet) -> tuple[Plan, Start]:
    card = our_card(Path(request.init)) if request.init else None
    keeps_scale = card and (request.fine_tunes or request.by_the_paper)
    plan = make_plan(
        preset, request.model, data, request.scale or (card.scale.short if card and keeps_scale else None)
    )
    if request.by_the_paper and request.iterations and request.iterations < plan.iterations:
        # The teacher is the model that is saved, and must keep up with a shorter schedule.
        plan = replace(plan, ema=round(plan.ema ** (plan.iterations / request.iterations), 4))
    plan = replace(plan, **_given(request, "iterations", "batch", "learning_rate", "vary_colour", "seed"))
    if plan.batch < ranks.count():
        raise MinictlError(
            f"{ranks.count()} ranks cannot share a batch of {plan.batch}. Give a larger --batch."
        )

    # A model of ours decides the trunk, and the heads too unless the paper changes them from stage to stage.
    architecture = card.architecture if card else NARROW if request.narrow else plan.architecture
    heads = (
        card.architecture
        if card and (request.model == "final" or not request.by_the_paper)
        else plan.architecture
    )
    architecture = replace(
        architecture,
        backbone=plan.architecture.backbone,
        classifier=heads.classifier,
        iou_branch=heads.iou_branch,
    )
    architecture = replace(architecture, **_given(request, "backbone", "classifier", "iou_branch"))
    torch.manual_seed(plan.seed)
    if request.init:
        start = from_detector(Path(request.init), architecture, data.classes, bool(request.backbone))
    else:
        start = from_backbone(
            architecture, len(data.classes), request.backbone_weights, bool(request.backbone)
        )

    if card and -1 not in places(data.classes, card.classes):  # the teacher can mine from the first step
        plan = replace(plan, warm_up=0)
    ramp = min(plan.ramp, 1 + plan.iterations // 10)
    share = backbone_share(start.model.backbone.body) if plan.optimiser != "SGD" else 1
    return replace(plan, architecture=start.model.architecture, ramp=ramp, backbone_share=share), start


def _given(request: Request, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(request, name)) is not None}


def backbone_share(resnet: torch.nn.Module) -> float:
    """AdamW's steps ignore the size of a weight, and some ResNets' weights are a tenth of others'."""
    kernels = (parameter.detach() for parameter in resnet.parameters() if parameter.requires_grad)
    return round(min(1, median(kernel.std().item() for kernel in kernels) / USUAL_WEIGHT), 2)


def images_per_pass(plan: Plan, device: torch.device) -> int:
    """The most that should fit in the device's free memory, in equal passes."""
    pixels = plan.crop**2 if plan.crop else plan.scale.short * plan.scale.long
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 8e9
    share = -(-plan.batch // ranks.count())
    passes = -(-share // max(1, int((free - BYTES_APART) / (BYTES_A_PIXEL * pixels))))
    return -(-share // passes)


def describe(preset: Preset, mode: str, plan: Plan, start: Start, device: torch.device, per_pass: int) -> str:
    precision = "bf16" if start.model.precision == torch.bfloat16 else "fp32"
    view = f"crops of {plan.crop} px" if plan.crop else "whole images"
    passes = f" ({per_pass} a pass)" if per_pass < plan.batch else ""
    where = f"{ranks.count()} {device.type} ranks" if ranks.count() > 1 else device
    warm_up = plan.warm_up_steps
    teacher = (
        f" The teacher mines from step {warm_up:,}, at scores from {plan.delta}." if mode == "online" else ""
    )
    return (
        f"Preset {preset}, {mode}: {plan.architecture.backbone}-FPN from {start.name}, "
        f"in {precision} on {where}.\n"
        f"{plan.iterations:,} steps of {plan.batch} {view}{passes}, "
        f"at a short side of {plan.scale.short} px; "
        f"{plan.optimiser} at {plan.learning_rate:g}.{teacher}"
    )
