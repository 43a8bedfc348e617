"""All that is learnt from the shots, and the file that holds it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from minictl.errors import MinictlError
from minictl.mining.lesson import METADATA, Lesson
from minictl.mining.second_look import SecondLook
from minictl.models.box_refiner import BoxRefiner
from minictl.models.starter_head import StarterHead, Whitening


@dataclass(frozen=True)
class Prototypes:
    vectors: Tensor  # (C, D): Eq. 2, on the discriminator's whitened features
    whitening: Whitening
    head: StarterHead | None  # where the starter is the detector. The whitening is then one of its own
    look: SecondLook | None = None  # a file may hold a head alone, whose scores then stand
    refiner: BoxRefiner | None = None  # after a review

    def to_bytes(self, lesson: Lesson) -> bytes:
        learnt = (
            self.head.state_dict(prefix="head.")
            if self.head
            else self.whitening.state_dict(prefix="whitening.")
        )
        if self.look:
            learnt |= {
                f"look.{name}": tensor for name, tensor in vars(self.look).items() if tensor is not None
            }
        if self.refiner:
            learnt |= self.refiner.state_dict(prefix="refiner.")
        return safetensors.torch.save(
            {
                name: tensor.cpu().contiguous()
                for name, tensor in (learnt | {"prototypes": self.vectors}).items()
            },
            {METADATA: msgspec.json.encode(lesson).decode()},
        )

    @classmethod
    def from_bytes(cls, content: bytes, device: torch.device, source: Path | None = None) -> Prototypes:
        try:
            tensors = safetensors.torch.load(content)
            vectors = tensors.pop("prototypes").to(device)
            parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for name, tensor in tensors.items():
                part, _, own = name.partition(".")
                parts[part][own] = tensor.to(device)
            if "whitening" in parts:
                whitening = Whitening(vectors.shape[1])
                whitening.load_state_dict(parts["whitening"])
                return cls(vectors, whitening.to(device), None)
            head = StarterHead.from_state(parts["head"]).to(device)
            look = SecondLook(**parts["look"]) if "look" in parts else None
            refiner = BoxRefiner.from_state(parts["refiner"]).to(device) if "refiner" in parts else None
            return cls(vectors, head.patch, head, look, refiner)
        except (SafetensorError, KeyError, RuntimeError, TypeError) as error:
            raise MinictlError(
                f"{source} is damaged: {error}. Make it again with `minictl prototypes`."
            ) from None
