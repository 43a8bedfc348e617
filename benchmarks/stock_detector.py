"""MINI's detector and its online step as one would put them together from stock torchvision parts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torchvision.models.detection import FasterRCNN as Stock
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN, resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.ops import MultiScaleRoIAlign, batched_nms, box_iou
from torchvision.transforms import v2

from minictl.models.faster_rcnn import FasterRCNN
from minictl.training.batches import Batch
from minictl.training.presets import Plan
from minictl.training.strong_view import ERASINGS

type Record = dict[str, Tensor]


class HeadsWithIoU(RoIHeads):
    """torchvision's heads, with the IoU branch of Eq. 7 and 8 and the extra proposals of Eq. 6."""

    def forward(
        self, features: Record, proposals: list[Tensor], shapes: list, targets: list[Record] | None = None
    ) -> tuple[list[Record], Record]:
        if self.training:
            proposals, _, labels, wanted = self.select_training_samples(proposals, targets)
        elif targets:
            proposals = [torch.cat([own, t["boxes"]]) for own, t in zip(proposals, targets, strict=True)]
        pooled = self.box_roi_pool(features, proposals, shapes)
        logits, deltas = (output.float() for output in self.box_predictor(self.box_head(pooled)))
        if not self.training:
            scores = (logits.softmax(dim=1) * self.iou_head(pooled).sigmoid()).sqrt()
            # It takes a softmax of its own, so the background is given what the classes leave of 1.
            scores[:, 0] = (1 - scores[:, 1:].sum(dim=1)).clamp(min=1e-6)
            found = self.postprocess_detections(scores.log(), deltas, proposals, shapes)
            return [{"boxes": b, "scores": s, "labels": n} for b, s, n in zip(*found, strict=True)], {}
        classes, boxes = fastrcnn_loss(logits, deltas, labels, wanted)
        label = torch.cat(labels)
        rows = label.nonzero()[:, 0]
        moved = self.box_coder.decode(deltas.detach(), proposals)[rows, label[rows]]
        ideal = self.box_coder.decode(torch.cat(wanted), proposals)[rows, 0]
        guessed = self.iou_head(pooled[rows])[:, 0].float().sigmoid()
        misses = mse_loss(guessed, box_iou(moved, ideal).diagonal(), reduction="sum")
        return [], {"class": classes, "box": boxes, "IoU": 0.5 * misses / max(1, len(rows))}


def stock_twin(ours: FasterRCNN, **options: object) -> Stock:
    """torchvision's Faster R-CNN of the same architecture and weights."""
    built, rows = ours.architecture, ours.roi_heads.box_predictor.cls_score.out_features
    wide = resnet_fpn_backbone(backbone_name=built.backbone, weights=None)
    widths = [block[0].in_channels for block in wide.fpn.inner_blocks]
    pooled_width, width = built.channels * 49, built.head_width
    sizes = [(built.smallest_anchor << level,) for level in range(5)]
    model = Stock(
        BackboneWithFPN(wide.body, wide.body.return_layers, widths, built.channels),
        rpn_anchor_generator=AnchorGenerator(sizes, [(0.5, 1, 2)] * len(sizes)),
        rpn_pre_nms_top_n_train=2 * built.proposals, rpn_post_nms_top_n_train=2 * built.proposals,
        rpn_pre_nms_top_n_test=built.proposals, rpn_post_nms_top_n_test=built.proposals,
        rpn_fg_iou_thresh=built.anchor_iou, box_batch_size_per_image=built.regions,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2", "3"], 7, built.samples),
        box_head=TwoMLPHead(pooled_width, width), box_predictor=FastRCNNPredictor(width, rows), **options,
    )  # fmt: skip
    model.roi_heads.__class__ = HeadsWithIoU
    model.roi_heads.iou_head = nn.Sequential(TwoMLPHead(pooled_width, width), nn.Linear(width, 1))
    model.load_state_dict(ours.state_dict())
    return model


def strong_view(plan: Plan) -> v2.Compose:
    jitter = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1 if plan.vary_colour else None)], 0.8)
    if plan.additions:
        return v2.Compose([jitter, v2.RandomApply([v2.GaussianBlur(5, (0.1, 1))], 0.5)])
    erasings = (v2.RandomErasing(*erasing, value="random") for erasing in ERASINGS)
    return v2.Compose(
        [jitter, v2.RandomGrayscale(0.2), v2.RandomApply([v2.GaussianBlur(11)], 0.5), *erasings]
    )


class StockStep:
    """It is fed the batches that minictl reads and crops, which spares it a slower loader."""

    def __init__(self, ours: FasterRCNN, plan: Plan, device: torch.device, bf16: bool) -> None:
        self.student = stock_twin(ours, box_score_thresh=plan.delta).to(device)
        self.student.transform.resize = lambda image, target: (image, target)
        self.teacher = AveragedModel(self.student, multi_avg_fn=get_ema_multi_avg_fn(plan.ema)).eval()
        learning = [parameter for parameter in self.student.parameters() if parameter.requires_grad]
        method = torch.optim.SGD if plan.optimiser == "SGD" else torch.optim.AdamW
        self.optimiser = method(learning, plan.rate(plan.iterations - 1))
        self.strong, self.autocast = strong_view(plan), torch.autocast(device.type, torch.bfloat16, bf16)

    def __call__(self, passes: Sequence[Batch]) -> None:
        for batch in passes:
            sizes, given = batch.sizes.int().tolist(), batch.targets
            weak, strong = (
                [
                    image[:, :height, :width] / 255
                    for image, (width, height) in zip(pixels, sizes, strict=True)
                ]
                for pixels in (batch.pixels, map(self.strong, batch.pixels))
            )
            offline = [
                {"boxes": boxes[real], "labels": labels[real]}
                for boxes, labels, real in zip(given.boxes, given.labels, given.objects, strict=True)
            ]
            with self.autocast, torch.no_grad():
                online = self.teacher(weak, offline)
            with self.autocast:
                losses = self.student(strong, list(map(_mingled, online, offline, strict=True)))
            (sum(losses.values()) / len(passes)).backward()
        nn.utils.clip_grad_norm_(self.student.parameters(), 35)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.teacher.update_parameters(self.student)


def _mingled(online: Record, offline: Record) -> Record:
    boxes, labels = (torch.cat([online[name], offline[name]]) for name in ("boxes", "labels"))
    scores = torch.cat([online["scores"], torch.zeros_like(offline["labels"])])
    kept = batched_nms(boxes.float(), scores.float(), labels, 0.5)
    return {"boxes": boxes[kept].float(), "labels": labels[kept]}
