"""Pretrained weights, by their name on the Hugging Face hub or from a folder."""

import json
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from typing import Any

import xxhash

from minictl.errors import MinictlError

log = getLogger(__name__)

PATTERNS = ["*.json", "*.txt", "model.safetensors"]  # never a pickle


@dataclass(frozen=True)
class Weights:
    name: str
    folder: Path
    revision: str | None  # the hub's commit
    digest: str  # of the weights, so that a copy in a folder counts as the same model

    @property
    def file(self) -> Path:
        return self.folder / "model.safetensors"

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
        raise MinictlError(
            f"{name} has no {' and no '.join(missing)}. Give {option} a whole transformers model."
        )
    digest = xxhash.xxh3_64()
    with (folder / "model.safetensors").open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return Weights(name, folder, None if local else folder.name, digest.hexdigest())


def _downloaded(name: str, needs: tuple[str, ...]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        files = [try_to_load_from_cache(name, file) for file in needs]
    except ValueError:  # not the form of a hub name
        return None
    return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None


def _download(name: str, option: str) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, snapshot_download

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
