"""OWL-ViT and DINOv2 through stock transformers, as their model cards run them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from PIL import Image

from minictl import defaults


def stock_looker(device: str, batch: int, bf16: bool, dinov2: str | None) -> Callable[[Sequence[Path]], None]:
    """From files to boxes on the CPU, and to `dinov2`'s patches at the size that minictl uses."""
    dtype = torch.bfloat16 if bf16 else torch.float32
    processor = transformers.OwlViTProcessor.from_pretrained(defaults.PROPOSER)
    owl = transformers.OwlViTForObjectDetection.from_pretrained(defaults.PROPOSER, dtype=dtype).to(device)
    if dinov2:
        sized = {"size": {"height": 448, "width": 448}, "do_center_crop": False}
        resizer = transformers.AutoImageProcessor.from_pretrained(dinov2, **sized)
        dino = transformers.AutoModel.from_pretrained(dinov2, dtype=dtype).to(device)

    @torch.no_grad()
    def look(files: Sequence[Path]) -> None:
        for start in range(0, len(files), batch):
            images = [Image.open(file).convert("RGB") for file in files[start : start + batch]]
            inputs = processor(text=[["an object"]] * len(images), images=images, return_tensors="pt").to(
                device
            )
            owl(**inputs | {"pixel_values": inputs["pixel_values"].to(dtype)}).pred_boxes.cpu()
            if dinov2:
                dino(
                    resizer(images=images, return_tensors="pt")["pixel_values"].to(device, dtype)
                ).pooler_output.cpu()

    return look
