"""The scripts of the paper's protocol, end to end, on tiny sets and for a few steps."""

import runpy
import sys
from pathlib import Path

import pytest

from minictl.model_card import read_card
from minictl.splitting.shots import SPLITS
from scenes import coco, load, save, write_devkit, write_scenes

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY = "--k 1 --backbone resnet18 --narrow --scale 64 --batch 2"
TINY += " --base-steps 2 --tuning-steps 1 --retraining-steps 1"


@pytest.fixture
def script(monkeypatch, capsys, tmp_path):
    def run(name, *words):
        monkeypatch.syspath_prepend(EXAMPLES)
        options = [*TINY.split(), "--discriminator", "timm/resnet18.a1_in1k", "--work", tmp_path / "work"]
        monkeypatch.setattr(sys, "argv", [name, *map(str, [*words, *options])])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()[2:]

    return run


def test_voc_goes_through_the_papers_stages_and_says_where_it_departs(script, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(SPLITS, "voc1", "bird")
    write_devkit(tmp_path / "VOCdevkit", {"coin": "person", "cat": "bird"})
    words = ("voc.py", tmp_path / "VOCdevkit", "--rows", "tfa", "fixed", "offline", "online", "final")
    table = script(*words)
    assert [line.split(" | ")[3] for line in table] == ["41.9", "19.3", "63.5", "69.9", "72.0"]

    home = tmp_path / "work/split-1"
    files = ("base/base", "1-shot/tfa/fewshot", "1-shot/offline/retrained", "1-shot/final/final")
    cards = [read_card(home / f"{name}.safetensors") for name in files]
    made = [(c.architecture.classifier, c.architecture.iou_branch, c.novel, c.scale.short) for c in cards]
    assert made == [
        ("plain", False, [], 64), ("cosine", False, ["bird"], 64),
        ("cosine", False, ["bird"], 64), ("cosine", True, ["bird"], 64),
    ]  # fmt: skip
    assert "alpha 1.5; at most 300 a class" in (home / "1-shot/online/report.html").read_text()
    for departure in (
        "backbone resnet18, not resnet101",
        "co mining off",
        "steps 1, not 4000",
        "from score 0.7",
    ):
        assert departure in caplog.text
    caplog.clear()
    assert (script(*words), caplog.text) == (table, "")


def test_coco_runs_to_its_last_row(script, tmp_path, monkeypatch):
    monkeypatch.setitem(SPLITS, "coco", "cat")
    training, test = (
        save(tmp_path / f"{name}.json", coco(write_scenes(tmp_path / name, seeds)))
        for name, seeds in (("train", (0, 1)), ("test", (2,)))
    )
    (line,) = script(
        "coco.py", training, test, "--images", tmp_path / "train", tmp_path / "test", "--rows", "final"
    )
    assert line.startswith("| 1 | with final fine-tuning | ")
    assert load(tmp_path / "work/1-shot/final.json").keys() == {"base", "novel"}
