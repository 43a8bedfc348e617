"""Find the coins among six of scikit-image's photographs, from three example boxes.

python examples/demo.py [FOLDER]
"""

import json
import subprocess
import sys
from pathlib import Path

from PIL import Image
from skimage import data

# Three of the 24 coins, as [x, y, width, height].
SHOTS = [[131, 27, 49, 48], [245, 95, 52, 50], [17, 232, 59, 57]]


def build(folder: Path) -> None:
    """Write `photos/` and `novel.json`. The coins have company, so that there is something to reject."""
    photos = folder / "photos"
    photos.mkdir(parents=True, exist_ok=True)
    for name in ("coins", "coffee", "chelsea", "astronaut", "rocket", "camera"):
        Image.fromarray(getattr(data, name)()).save(photos / f"{name}.png")
    shots = {
        "images": [{"id": 1, "file_name": "photos/coins.png"}],
        "categories": [{"id": 1, "name": "coin"}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": 1, "bbox": box} for n, box in enumerate(SHOTS, 1)
        ],
    }
    (folder / "novel.json").write_text(json.dumps(shots, indent=2))


def main(folder: Path) -> None:
    build(folder)
    command = ["mine", "--images", str(folder / "photos"), "--shots", str(folder / "novel.json")]
    command += ["--run", str(folder / "run")]
    print("$ minictl", *command, flush=True)
    if status := subprocess.run([sys.executable, "-m", "minictl", *command]).returncode:
        sys.exit(status)
    print(f"\nOpen the report in a browser: {(folder / 'run' / 'report.html').resolve()}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
