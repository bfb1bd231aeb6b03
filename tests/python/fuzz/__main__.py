"""Runs random programs, and compares their results with their meaning in NumPy."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from fuzz import threads
from fuzz.campaign import Campaign
from fuzz.compare import TARGETS, usable_targets
from fuzz.generate import generate


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def targets(text):
    parts = (part.partition("/") for part in text.split(","))
    result = {name: int(every or 1) for name, _, every in parts}
    if not result.keys() <= TARGETS.keys() or min(result.values()) < 1:
        raise ValueError
    return result


def overriding_compiler(flags, folder):
    """A value for CC, with flags that come after Tilewright's own."""
    script = Path(folder, "cc.sh")
    script.write_text(f'exec {os.environ.get("CC") or "cc"} "$@" {flags}\n')
    return f"sh {script}"


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("seeds", type=seeds, help="one seed, or a range such as 0:1000")
    add(
        "--targets",
        type=targets,
        help=f"some of {','.join(TARGETS)}; cuda/10 is for every tenth batch (default: all here)",
    )
    add(
        "--tiles-every",
        type=int,
        default=threads.BATCH,
        help="every so many seeds give a program of tiles, and the others small ones of threads",
    )
    add("--processes", type=int, default=len(os.sched_getaffinity(0)))
    add("--seconds", type=float, default=float("inf"), help="start no program after this long")
    add("--timeout", type=float, default=60, help="seconds after which a program has hung")
    add("--shrink", type=int, default=8, help="how many failures to shrink and print")
    add("--shrink-seconds", type=float, default=30, help="the time for each of those")
    add("--save", type=Path, help="a folder to write those to")
    add("--cc-flags", help="more for the C compiler; --cc-flags=-O0 makes a program cheaper")
    add("--print", action="store_true", help="print the programs, and run nothing")
    options = parser.parse_args()
    if options.print:
        for seed in options.seeds:
            number, rest = divmod(seed, options.tiles_every)
            print(threads.generate([seed]) if rest else generate(seed, number).source)
        return 0

    # The processes fill the cores between them, and no binary is needed twice.
    os.environ.update(OPENBLAS_NUM_THREADS="1", TILEWRIGHT_DISABLE_FILE_CACHING="1")
    os.environ.setdefault("TILEWRIGHT_NUM_THREADS", "2")
    chosen = options.targets or dict.fromkeys(usable_targets(), 1)
    campaign = Campaign(chosen, options.processes, options.timeout, options.tiles_every)
    with tempfile.TemporaryDirectory() as folder:
        if options.cc_flags:
            os.environ["CC"] = overriding_compiler(options.cc_flags, folder)
        campaign.run(options.seeds, options.seconds)
        campaign.shrink_failures(options.shrink, options.shrink_seconds, options.save)
    print(campaign.report())
    return 1 if campaign.failures else 0


if __name__ == "__main__":
    sys.exit(main())
