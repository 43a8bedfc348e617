"""Knowing files and inputs by their content."""

from pathlib import Path
from typing import Any

import msgspec
import xxhash


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def fingerprint(*inputs: Any) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(inputs))
