"""From a preset and the user's options to the plan that is followed, and how it is announced."""

from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import torch
from msgspec.structs import replace

from minictl.errors import MinictlError
from minictl.models.faster_rcnn import FasterRCNN
from minictl.training.examples import TrainingSet
from minictl.training.presets import Plan, Preset, make_plan
from minictl.training.start import Start, from_backbone, from_detector

if TYPE_CHECKING:
    from minictl.training.retraining import Request

BYTES_A_PIXEL = 2000  # of GPU memory in an online step of the largest model, with room to spare
BYTES_APART = 3e9
USUAL_WEIGHT = 0.2  # the deviation in timm's ResNets, for which the presets' learning rates were chosen


def plan_and_start(preset: Preset, request: "Request", data: TrainingSet) -> tuple[Plan, Start]:
    plan = make_plan(preset, data, request.scale)
    changes = {
        name: getattr(request, name) for name in ("iterations", "batch", "learning_rate", "vary_colour")
    }
    plan = replace(
        plan, seed=request.seed, **{name: value for name, value in changes.items() if value is not None}
    )
    architecture = replace(
        plan.architecture,
        backbone=request.backbone or plan.architecture.backbone,
        classifier=request.classifier or plan.architecture.classifier,
    )
    torch.manual_seed(plan.seed)
    if request.init:
        start = from_detector(Path(request.init), architecture, data.classes, bool(request.backbone))
    else:
        start = from_backbone(
            architecture, len(data.classes), request.backbone_weights, bool(request.backbone)
        )
    architecture = start.model.architecture
    if request.classifier not in (None, architecture.classifier):
        raise MinictlError(
            f"{start.name} has a {architecture.classifier} classifier. Leave --classifier out."
        )

    known = {category.name for category in start.card.classes} if start.card else set()
    if all(category.name in known for category in data.classes):  # the teacher can mine from the first step
        plan = replace(plan, warm_up=0)
    ramp = min(plan.ramp, 1 + plan.iterations // 10)
    share = backbone_share(start.model) if plan.optimiser == "AdamW" else 1
    return replace(plan, architecture=architecture, ramp=ramp, backbone_share=share), start


def backbone_share(model: FasterRCNN) -> float:
    """AdamW's steps ignore the size of a weight, and some ResNets' weights are a tenth of others'."""
    kernels = (
        parameter.detach() for parameter in model.backbone.body.parameters() if parameter.requires_grad
    )
    return round(min(1, median(kernel.std().item() for kernel in kernels) / USUAL_WEIGHT), 2)


def images_per_pass(plan: Plan, device: torch.device) -> int:
    """The most that should fit in the device's free memory, in equal passes."""
    pixels = plan.crop**2 if plan.crop else plan.scale.short * plan.scale.long
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 8e9
    passes = -(-plan.batch // max(1, int((free - BYTES_APART) / (BYTES_A_PIXEL * pixels))))
    return -(-plan.batch // passes)


def describe(preset: Preset, mode: str, plan: Plan, start: Start, device: torch.device, per_pass: int) -> str:
    precision = "bf16" if start.model.precision == torch.bfloat16 else "fp32"
    view = f"crops of {plan.crop} px" if plan.crop else "whole images"
    passes = f" ({per_pass} a pass)" if per_pass < plan.batch else ""
    warm_up = plan.warm_up_steps
    teacher = (
        f" The teacher mines from step {warm_up:,}, at scores from {plan.delta}." if mode == "online" else ""
    )
    return (
        f"Preset {preset}, {mode}: {plan.architecture.backbone}-FPN from {start.name}, "
        f"in {precision} on {device}.\n"
        f"{plan.iterations:,} steps of {plan.batch} {view}{passes}, "
        f"at a short side of {plan.scale.short} px; "
        f"{plan.optimiser} at {plan.learning_rate:g}.{teacher}"
    )
