"""Gives random commands to random nests, and checks results and the witnesses of refusals."""

import argparse
import os
import sys
import tempfile
from collections import Counter

from fuzz.__main__ import overriding_compiler, seeds, targets
from fuzz.campaign import Campaign
from fuzz.worker import Died, Stuck

from nest_fuzz.choices import WEIGHTS
from nest_fuzz.trial import attempt

ANSWERS = "accepted", "witness", "ValueError"


def report(counts):
    rows = [(name, *(counts[answer, name] for answer in ANSWERS)) for name in sorted(WEIGHTS)]
    rows.append(("all", *map(sum, list(zip(*rows, strict=True))[1:])))
    for name, *numbers in [("command", *ANSWERS), *rows]:
        print(f"{name:20}", *(f"{number:>10}" for number in numbers))
    for (kind, what), count in sorted(counts.items()):
        if kind not in ANSWERS:
            print(f"{kind}, {what}: {count}")


def main():
    parser = argparse.ArgumentParser("python -m nest_fuzz", description=__doc__)
    add = parser.add_argument
    add("seeds", type=seeds, help="one seed, or a range such as 0:1000")
    add("--targets", type=targets, default="sim90,cpu/4", help="cuda/10 is for every tenth seed")
    add("--processes", type=int, default=len(os.sched_getaffinity(0)))
    add("--seconds", type=float, default=float("inf"), help="start no sequence after this long")
    add("--timeout", type=float, default=120, help="seconds after which a sequence has hung")
    add("--cc-flags", help="more for the C compiler; --cc-flags=-O0 makes a sequence cheaper")
    add("--unchecked", action="store_true", help="accept illegal commands, to see faults found")
    options = parser.parse_args()
    os.environ.update(OPENBLAS_NUM_THREADS="1", TILEWRIGHT_DISABLE_FILE_CACHING="1")
    os.environ.setdefault("TILEWRIGHT_NUM_THREADS", "2")
    campaign, total = Campaign({}, options.processes, options.timeout), Counter()

    def try_seed(worker, seed):
        chosen = [target for target, every in options.targets.items() if seed % every == 0]
        try:
            counts, fault = worker.call(attempt, seed, chosen, not options.unchecked)
        except (Died, Stuck) as error:
            counts, fault = Counter(), f"Seed {seed}: {error}\n"
        with campaign.lock:
            total.update(counts + Counter([("sequences", "faulty" if fault else "sound")]))
            if fault:
                print(fault, flush=True)
                worker.close()

    with tempfile.TemporaryDirectory() as folder:
        if options.cc_flags:
            os.environ["CC"] = overriding_compiler(options.cc_flags, folder)
        campaign.share_out(try_seed, options.seeds, options.seconds)
    report(total)
    return 1 if total["sequences", "faulty"] else 0


if __name__ == "__main__":
    sys.exit(main())
