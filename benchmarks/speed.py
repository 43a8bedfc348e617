"""Speed and scale, each beside its baseline in the same run.

python benchmarks/speed.py SETS --work WORK                  # all that a CPU can show
python benchmarks/speed.py SETS --work WORK --parts gpu      # the GPU's rows, from the first set

Run it on an idle machine, with the models downloaded. It replaces its own folder `speed` in `--work`.
`--parts gpu --device cpu --trial` goes through the GPU's code on tiny inputs, which measures nothing.
"""

import shutil

import commands
import races
import scale
from sets import command_line, find_sets, print_header, print_machine

PARTS = ("fast", "balanced", "step", "eval", "threshold", "memory", "commands", "browse", "gpu")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--device", default="cuda", help="of the GPU's rows")
    parser.add_argument("--trial", action="store_true")
    options = parser.parse_args()
    sets, work, parts = find_sets(options), options.work.absolute() / "speed", set(options.parts)
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)

    if parts & {"fast", "balanced", "step", "gpu", "eval", "threshold"}:
        print_header("work", "baseline", "its seconds", "minictl's", "ratio", "start-up: its", "minictl's")
    for quality in sorted(parts & {"fast", "balanced"}):
        races.cpu_mining(sets, work, quality)
    if "step" in parts:
        races.cpu_step(sets, work)
    if "gpu" in parts:
        races.on_a_gpu(sets[0], work, options.device, options.trial)
    if "eval" in parts:
        scale.evaluation(work)
    if "threshold" in parts:
        scale.thresholding(sets[0], work)
    if "memory" in parts:
        scale.memory(sets[0], work)
    if "commands" in parts:
        commands.every_command(sets[0], work)
    if "browse" in parts:
        commands.browsing(sets[0], work)
    print_machine()


if __name__ == "__main__":
    main()
