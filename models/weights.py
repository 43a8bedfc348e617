"""Pretrained weights, by their name on the Hugging Face hub or from a folder."""

import argparse
import json
from dataclasses import dataclass
from functools import cached_property
from logging import getLogger
from pathlib import Path
from typing import Any

from minictl.errors import MinictlError
from minictl.hashing import file_digest

log = getLogger(__name__)

PATTERNS = ["*.json", "*.txt", "model.safetensors"]  # never a pickle


@dataclass(frozen=True)
class Weights:
    name: str
    file: Path
    revision: str | None  # the hub's commit

    @property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def digest(self) -> str:
        """Of the weights, so that a copy in a folder counts as the same model."""
        return file_digest(self.file)

    @property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads((self.folder / "config.json").read_bytes())
        return config


def find_weights(name: str, option: str, needs: tuple[str, ...] = ()) -> Weights:
    """Use a folder, else the hub's local cache, else download. `option` is what to name in an error."""
    needs = ("config.json", "model.safetensors", *needs)
    local = Path(name).is_dir()
    folder = Path(name) if local else _downloaded(name, needs) or _download(name, option)
    if missing := [file for file in needs if not (folder / file).is_file()]:
        raise MinictlError(f"{name} has no {' and no '.join(missing)}. Give {option} a whole model folder.")
    return Weights(name, folder / "model.safetensors", None if local else folder.name)


def find_file(name: str, option: str) -> Weights:
    """`find_weights`, where a lone checkpoint will do too."""
    return Weights(name, Path(name), None) if Path(name).is_file() else find_weights(name, option)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The tensors of a safetensors or PyTorch file, wherever its trainer put them. No code runs."""
    import safetensors.torch
    import torch

    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(
            [argparse.Namespace]
        ):  # torchvision's trainer saves its options
            saved = torch.load(path, map_location="cpu", weights_only=True)
        state = saved.get("state_dict") or saved.get("model") or saved
        return {name: tensor for name, tensor in state.items() if isinstance(tensor, torch.Tensor)}
    except Exception:  # a foreign file can fail in any way, and torch's advice is to run its code
        problem = "is not a checkpoint of plain tensors" if path.exists() else "does not exist"
        raise MinictlError(f"{path} {problem}. Give a safetensors file, or a saved state dict.") from None


def _downloaded(name: str, needs: tuple[str, ...]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        files = [try_to_load_from_cache(name, file) for file in needs]
    except ValueError:  # not the form of a hub name
        return None
    return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None


def _download(name: str, option: str) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, snapshot_download

    # Some set this to years to mean never, which overflows in the hub's HTTP client. A day is as good.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    try:
        size = get_hf_file_metadata(hf_hub_url(name, "model.safetensors"), timeout=30).size or 0
        log.warning(
            f"Downloading {name} ({size / 1e6:.0f} MB) from huggingface.co to {constants.HF_HUB_CACHE}. "
            "Later runs need no network."
        )
        return Path(snapshot_download(name, allow_patterns=PATTERNS))
    except Exception as error:  # the hub's client raises those of its HTTP library as well as its own
        cause = str(error).strip().partition("\n")[0]
        raise MinictlError(
            f"{name} is not a folder, and could not be downloaded: {cause}\n"
            f"Check the name. Without a network, run `hf download {name} --local-dir DIR` on another "
            f"machine, copy DIR here, and give {option} DIR."
        ) from None
