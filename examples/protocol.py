"""MINI's protocol on one split, row by row. `voc.py` and `coco.py` give it the data and the paper's figures.

Every step goes on from where it was stopped, and one that is done is not done again.
"""

import argparse
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import minictl

ROWS = {
    "tfa": "TFA",
    "fixed": "offline, fixed threshold",
    "offline": "offline, co-mining and adaptive threshold",
    "online": "online, mingling and IoU branch",
    "final": "with final fine-tuning",
    "starter": "the starter alone (outside pretraining)",
}
FIXED_THRESHOLD = 0.7


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the splits and the runs")
    parser.add_argument("--k", type=int, nargs="+", required=True, help="shots of each novel class")
    parser.add_argument("--shot-lists", type=Path, help="TFA's published lists, in place of a random draw")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--discriminator", help="a MoCo v2 file, as in the paper")
    smaller = parser.add_argument_group("to scale it down, which departs from the paper")
    smaller.add_argument("--base-preset", choices=("cpu", "gpu"), help="ours learn more in a short schedule")
    smaller.add_argument("--backbone")
    smaller.add_argument("--backbone-weights")
    smaller.add_argument("--narrow", action="store_true")
    smaller.add_argument("--quality", choices=["fast"], help="shows the frozen networks smaller pictures")
    smaller.add_argument("--learning-rate", type=float, help="of retraining")
    for name in ("scale", "batch", "base-steps", "tuning-steps", "retraining-steps", "max-test"):
        smaller.add_argument(f"--{name}", type=int)
    return parser


class Protocol:
    """The rows of one K. All Ks share one base model."""

    def __init__(self, options: argparse.Namespace, preset: str, k: int, source: Path, **split: Any) -> None:
        self.options, self.home = options, options.work / f"{k}-shot"
        self.data = self.home / "data"
        if not self.data.exists():
            minictl.split(
                source, k=k, out=self.data, shot_lists=options.shot_lists, max_test=options.max_test, **split
            )
        self.base = {"images": self.data / "base", "annotations": self.data / "base.json", "preset": preset}
        self.shots = self.data / "shots.json"

    def base_model(self) -> str:
        options, inputs = (
            self.options,
            self.base | {"preset": self.options.base_preset or self.base["preset"]},
        )
        return minictl.train(
            run=options.work / "base", backbone=options.backbone, backbone_weights=options.backbone_weights,
            narrow=options.narrow, iou_branch=False, scale=options.scale, iterations=options.base_steps,
            batch=options.batch, **inputs,
        ).model_file  # fmt: skip

    def tfa(self) -> str:
        return self._tuned("tfa", self.base_model())

    def fixed(self) -> str:
        self._mine("fixed", co_mining=False)
        minictl.threshold(run=self.home / "fixed", score=FIXED_THRESHOLD)
        return self._retrained("fixed", online=False, iou_branch=False)

    def offline(self) -> str:
        self._mine("offline")
        return self._retrained("offline", online=False, iou_branch=False)

    def online(self) -> str:
        self._mine("online")
        return self._retrained("online")

    def final(self) -> str:
        return self._tuned("final", self.online())

    def starter(self) -> str:
        minictl.prototypes(
            self.data / "base", self.shots, run=self.home / "starter", quality=self.options.quality
        )
        return "starter"

    def scores(self, row: str) -> dict[str, dict[str, float]]:
        """Of the base classes, where the row's model knows them, and of the novel ones."""
        if not (file := self.home / f"{row}.json").exists():
            detector = getattr(self, row)()
            done = minictl.evaluate(
                self.data / "test.json", images=self.data / "test", detector=detector, run=self.home / row
            )
            groups = done.groups or {"novel": done.mean}
            file.write_text(json.dumps({name: vars(scores) for name, scores in groups.items()}))
        return json.loads(file.read_text())

    def _tuned(self, stage: str, start: str) -> str:
        sizes = {"iterations": self.options.tuning_steps, "batch": self.options.batch}
        return minictl.finetune(
            stage, init=start, shots=self.shots, run=self.home / stage, **self.base, **sizes
        ).model_file

    def _mine(self, row: str, **switches: Any) -> None:
        """The rows share one cache, so that the networks see each image once."""
        detector, run, cache = self.tfa(), self.home / row, self.options.work.absolute() / "cache"
        inputs = {"shots": self.shots, "detector": detector, "discriminator": self.options.discriminator}
        inputs["quality"] = self.options.quality
        if not run.exists():
            minictl.mine(run=run, sample=1, cache_gb=0, **self.base, **inputs, **switches)
            cache.mkdir(exist_ok=True)
            (run / "cache").symlink_to(cache)
        minictl.mine(run=run, cache_gb=100, **self.base, **inputs, **switches)

    def _retrained(self, row: str, **switches: Any) -> str:
        options = self.options
        return minictl.retrain(
            run=self.home / row, iterations=options.retraining_steps, batch=options.batch,
            learning_rate=options.learning_rate, **switches,
        ).model_file  # fmt: skip


def print_table(
    protocols: Mapping[int, Protocol], metric: str, papers: Mapping[str, Mapping[int, float]]
) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("minictl").setLevel(logging.INFO)
    print("| shots | row | novel | the paper's | base |\n|---|---|---|---|---|")
    for k, protocol in protocols.items():
        for row in protocol.options.rows:
            ours = {name: f"{100 * scores[metric]:.1f}" for name, scores in protocol.scores(row).items()}
            theirs = papers.get(row, {}).get(k, "")
            print(f"| {k} | {ROWS[row]} | {ours['novel']} | {theirs} | {ours.get('base', '')} |", flush=True)
