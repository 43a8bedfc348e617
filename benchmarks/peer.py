"""The peer: OWL-ViT alone, prompted by the example boxes or by the classes' names.

It reads the network's outputs from the cache of the run that it is compared with.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import batched_nms

from minictl import defaults
from minictl.data.coco_writer import write_coco
from minictl.data.dataset import Entry
from minictl.data.folders import inspect_images, list_images
from minictl.data.labels import Labels, load_shots
from minictl.mining.cache import Cache
from minictl.mining.candidates import in_pixels
from minictl.mining.second_look import name_match
from minictl.mining.tiles import Pane
from minictl.mining.views import Viewer
from minictl.models.encoders import Proposer
from minictl.models.geometry import iou

MOST_BOXES = 100


class Peer:
    def __init__(self, run: Path) -> None:
        self.owl = Proposer(defaults.PROPOSER, torch.device("cpu"))
        self.viewer = Viewer([self.owl], Cache(run / "cache", defaults.CACHE_GB * 1e9))
        self.embedding, self.scaling = self.owl.class_embedding(), self.owl.text_scaling()

    def embed(self, tokens: Tensor) -> Tensor:
        return torch.nn.functional.linear(tokens, **self.embedding)

    def example_queries(self, shots: Labels) -> Tensor:
        """As in OWL-ViT's paper: of the proposals that fit a box, the least like the image's mean."""
        queries = torch.zeros(len(shots.classes), len(self.embedding["bias"]))
        views = self.viewer.views(Pane.of_all(shot.image) for shot in shots.images)
        for shot, view in zip(shots.images, views, strict=True):
            assert view
            embeddings = self.embed(view.outputs["tokens"])
            overlaps = iou(torch.from_numpy(view.pane.from_pixels(shot.boxes.xyxy)), view.outputs["boxes"])
            fitting = overlaps >= 0.8 * overlaps.amax(dim=1, keepdim=True)
            chosen = (embeddings @ embeddings.mean(dim=0)).where(fitting, torch.inf).argmin(dim=1)
            queries.index_add_(0, torch.from_numpy(shot.boxes.labels), normalize(embeddings[chosen]))
        return normalize(queries)

    def predict(self, images: Path, shots_file: Path, out: Path, *, by_names: bool) -> Path:
        shots, pool = load_shots(shots_file, {}), inspect_images(list_images([images]))
        names = [category.name for category in shots.classes]
        queries = self.owl.read_names(names) if by_names else self.example_queries(shots)
        entries = []
        for id, view in enumerate(filter(None, self.viewer.views(map(Pane.of_all, pool.images))), 1):
            logits = name_match(view.outputs["tokens"], self.embed, queries, self.scaling)
            scores = (logits / 10).sigmoid()  # in the same order, but short of 1, where they would tie
            places, labels = scores.nonzero().T
            boxes, scores = view.outputs["boxes"][places], scores[places, labels]
            kept = batched_nms(boxes, scores, labels, 0.5)[:MOST_BOXES]
            found = in_pixels(view.pane, boxes[kept], labels[kept], scores[kept])
            entries.append(Entry(id, view.image.name, view.image.size, found))
        write_coco(out, shots.classes, entries)
        return out
