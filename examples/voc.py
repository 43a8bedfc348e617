"""MINI on PASCAL VOC, at the paper's settings: VOC07 AP50 beside the paper's.

python examples/voc.py VOCdevkit/ --work voc/ --split 1 --k 1 5
"""

from pathlib import Path

from protocol import Protocol, command_line, print_table

SHOTS = (1, 2, 3, 5, 10)
PAPER = {  # by split, from its Tables 1, 3 and 6
    1: {
        "tfa": (41.9, 49.1, 49.9, 58.0, 58.4),
        "fixed": (19.3, 48.5, 57.1, 65.2, 66.9),
        "offline": (63.5, 67.7, 66.8, 70.3, 68.8),
        "online": (69.9, 72.5, 71.7, 72.7, 73.8),
        "final": (72.0, 74.2, 72.4, 74.7, 76.2),
    },
    2: {"tfa": (23.5, 26.9, 34.1, 35.1, 39.1), "final": (51.8, 53.6, 62.3, 62.1, 63.7)},
    3: {"tfa": (30.8, 34.8, 42.8, 49.5, 49.8), "final": (65.0, 66.5, 64.0, 66.9, 70.4)},
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("devkit", type=Path)
    parser.add_argument("--split", type=int, choices=PAPER, default=1)
    options = parser.parse_args()
    options.work /= f"split-{options.split}"
    protocols = {
        k: Protocol(options, "paper-voc", k, options.devkit, novel=f"voc{options.split}") for k in options.k
    }
    papers = {row: dict(zip(SHOTS, figures, strict=True)) for row, figures in PAPER[options.split].items()}
    print_table(protocols, "voc07_ap50", papers)


if __name__ == "__main__":
    main()
