"""Frozen pretrained networks, and among them OWL-ViT, which proposes the starter's boxes.

B: images.  P: proposals.  H, W: pixels.  h, w: patches.  D: channels.
A network is loaded at its first use, so a run that finds everything in the cache loads none.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn.functional import normalize

from minictl.errors import MinictlError
from minictl.models.device import fast_dtype, keep_freed_memory
from minictl.models.weights import Weights, find_weights


class Encoder(ABC):
    """Pixels in, named tensors out. Nothing that it gives depends on the shots."""

    role: ClassVar[str]
    gpu_batch: ClassVar[int] = 32

    def __init__(self, weights: Weights, device: torch.device, detail: float = 1) -> None:
        """`detail` scales the side of the input."""
        self.weights, self.device, self.dtype, self.detail = weights, device, fast_dtype(device), detail

    @abstractmethod
    def input_size(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) to resize an image to."""

    @abstractmethod
    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """(B, H, W, 3) bytes to fp32 tensors whose first dimension is B."""


class Transformer(Encoder):
    """An encoder that transformers loads."""

    model_type: ClassVar[str]
    loader: ClassVar[str]  # the class in transformers
    mean: ClassVar[tuple[float, ...]]
    deviation: ClassVar[tuple[float, ...]]

    def __init__(self, weights: Weights, device: torch.device, detail: float = 1) -> None:
        super().__init__(weights, device, detail)
        self.config = weights.config
        if (found := self.config.get("model_type")) != self.model_type:
            raise MinictlError(
                f"{weights.name} is a {found} model. Give --{self.role} one of type {self.model_type}."
            )

    @cached_property
    def network(self) -> Any:
        import transformers

        keep_freed_memory()
        transformers.logging.disable_progress_bar()
        try:
            network, report = getattr(transformers, self.loader).from_pretrained(
                self.weights.folder, output_loading_info=True
            )
            if report["missing_keys"]:  # transformers would fill them at random
                raise OSError(f"{len(report['missing_keys'])} of its tensors are missing")
        except (OSError, RuntimeError, SafetensorError) as error:
            raise MinictlError(f"Cannot load {self.weights.file}: {error}. Download it again.") from None
        network = self._prepared(network.float().eval().requires_grad_(False)).to(self.device)
        if self.device.type == "cpu" and self.dtype == torch.bfloat16:
            transformers.AttentionInterface.register("minictl_plain", _plain_attention)
            self._vision(network).set_attn_implementation("minictl_plain")
        return network

    def _prepared(self, network: Any) -> Any:
        return network.to(self.dtype)

    def _vision(self, network: Any) -> Any:
        return network

    def _normalised(self, pixels: Tensor) -> Tensor:
        values = pixels.to(self.device) / 255
        values = (values - values.new_tensor(self.mean)) / values.new_tensor(self.deviation)
        return values.to(self.dtype).permute(0, 3, 1, 2)


class Proposer(Transformer):
    """OWL-ViT gives, for each patch, a box, a token, and how much the box looks like any object."""

    role, model_type, loader = "proposer", "owlvit", "OwlViTForObjectDetection"
    mean, deviation = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    prompts = ("an object", "a photo of an object", "a thing", "a photo of a thing")

    def __init__(self, name: str, device: torch.device, detail: float = 1) -> None:
        super().__init__(
            find_weights(name, "--proposer", ("vocab.json", "merges.txt", "tokenizer_config.json")),
            device,
            detail,
        )
        vision = self.config["vision_config"]
        self._patch = vision.get("patch_size", 32)
        trained = vision.get("image_size", 768) // self._patch
        self._grids = round(detail * trained), trained  # patches along a side: ours, and in its training

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        side = self._patch * self._grids[0]
        return side, side

    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """`boxes` (B, P, 4) as corners in 0..1, `tokens` (B, P, D) and `objectness` (B, P)."""
        grid = self.network.image_embedder(self._normalised(pixels))[0].float()
        tokens = grid.flatten(1, 2)
        boxes = self.network.box_predictor(tokens, grid) * (self._grids[1] / self._grids[0])
        centres, sides = boxes.chunk(2, dim=-1)
        logits, _ = self.network.class_predictor(tokens, self.network.prompts.expand(len(tokens), -1, -1))
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=-1).clamp(0, 1)
        return {"boxes": boxes, "tokens": tokens, "objectness": logits.amax(dim=-1)}

    def class_embedding(self) -> dict[str, Tensor]:
        """The linear layer from a token to the space of text, read without loading the network."""
        return self._class_layer("dense0")

    def text_scaling(self) -> Tensor:
        """(2, D + 1): the layers, bias last, that shift and scale a token's cosine with a text."""
        layers = map(self._class_layer, ("logit_shift", "logit_scale"))
        return torch.stack([torch.cat([layer["weight"][0], layer["bias"]]) for layer in layers]).to(
            self.device
        )

    def read_names(self, names: Sequence[str]) -> Tensor:
        """(N, D) unit vectors in the space of text."""
        return normalize(
            self._read(self.network, [f"a photo of a {name.replace('_', ' ')}" for name in names])
        )

    def _class_layer(self, layer: str) -> dict[str, Tensor]:
        with safe_open(self.weights.file, "pt") as file:
            return {
                name: file.get_tensor(f"class_head.{layer}.{name}").float() for name in ("weight", "bias")
            }

    def _read(self, network: Any, texts: Sequence[str]) -> Tensor:
        from transformers import CLIPTokenizer

        tokens = CLIPTokenizer.from_pretrained(self.weights.folder)(
            list(texts),
            padding=True,
            truncation=True,
            max_length=network.config.text_config.max_position_embeddings,
            split_special_tokens=True,
            return_tensors="pt",
        )
        text = network.owlvit.text_model(**tokens.to(network.device))
        vectors: Tensor = network.owlvit.text_projection(text.pooler_output)
        return vectors

    def _prepared(self, network: Any) -> Any:
        network.prompts = nn.Buffer(self._read(network, self.prompts))
        _keep_a_corner(network, *self._grids)
        # The heads stay in fp32: bf16 would move a box by pixels.
        network.owlvit.vision_model.to(self.dtype)
        network.layer_norm.to(self.dtype)
        return network

    def _vision(self, network: Any) -> Any:
        return network.owlvit.vision_model


def _keep_a_corner(network: Any, grid: int, trained: int) -> None:
    """Make OWL-ViT take a smaller picture for the top left corner of a usual one.

    Its boxes are then far better than with interpolated position embeddings.
    """
    corner = torch.arange(trained**2).view(trained, trained)[:grid, :grid].flatten()
    embeddings = network.owlvit.vision_model.embeddings
    embeddings.position_ids = torch.cat([corner.new_zeros(1), 1 + corner])[None]  # the class token is first
    network.box_bias = network.box_bias[corner]
    network.num_patches_height = network.num_patches_width = grid


def _plain_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Two matrix products, which use a CPU's bf16 units where the fused kernel may not.

    One image at a time, so that its weights stay in the CPU's cache.
    """
    images = zip(query * scaling, key, value, strict=True)
    return torch.stack([((q @ k.mT).softmax(dim=-1) @ v).transpose(0, 1) for q, k, v in images]), None
