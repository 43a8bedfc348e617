"""MINI on COCO, at the paper's settings: AP beside the paper's.

python examples/coco.py trainvalno5k.json 5k.json --images train2014/ val2014/ --work coco/ --k 10 30
"""

from pathlib import Path

from protocol import Protocol, command_line, print_table

PAPER = {"tfa": {10: 10.4, 30: 14.7}, "final": {10: 21.8, 30: 27.3}}  # its Table 6


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("labels", type=Path, help="the training set")
    parser.add_argument("test", type=Path)
    parser.add_argument("--images", type=Path, nargs="+")
    options = parser.parse_args()
    data = {"novel": "coco", "test": options.test, "images": options.images}
    print_table(
        {k: Protocol(options, "paper-coco", k, options.labels, **data) for k in options.k}, "ap", PAPER
    )


if __name__ == "__main__":
    main()
