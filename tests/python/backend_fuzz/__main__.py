"""Holds torch.compile(backend="tilewright") to eager torch, on models, operators or graphs."""

import argparse
import contextlib
import fnmatch
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import torch
from fuzz.__main__ import overriding_compiler, seeds, targets
from fuzz.campaign import Campaign
from fuzz.worker import Died, Raised, Stuck

from backend_fuzz import graphs, models, operators, zoo
from backend_fuzz.agreement import Verdict
from backend_fuzz.compiling import OURS, Compiler, quietly

JUDGES = {"graphs": graphs, "models": models, "operators": operators}


def words(text):
    return [word for word in text.split(",") if word]


def dtypes(text):
    return [getattr(torch, name) for name in words(text)]


def parse():
    parser = argparse.ArgumentParser("python -m backend_fuzz", description=__doc__)
    judges = parser.add_subparsers(dest="judge", required=True)

    def judge(name, help, peers=None):
        add = judges.add_parser(name, help=help).add_argument
        add("--targets", type=targets, default="cpu,sim90", help="cpu/4 is for every fourth case")
        add("--backend", default=OURS, help="another to judge, such as inductor")
        add("--processes", type=int, default=len(os.sched_getaffinity(0)))
        add("--seconds", type=float, default=float("inf"), help="start no case after this long")
        add("--timeout", type=float, default=600, help="seconds after which a case has hung")
        add("--cc-flags", help="more for the C compiler; --cc-flags=-O0 makes a case cheaper")
        add("--save", type=Path, help="a folder to write the failures to")
        if peers:
            add("--peers", type=words, default=peers, help="a failure that one shares is excused")
        return add

    add = judge("models", "tiny architectures of transformers and timm")
    add("names", nargs="*", help=f"patterns for some of {', '.join(zoo.ZOO)}")
    add("--modes", type=words, default="train", help=f"some of {','.join(models.MODES)}")
    add("--yardstick", default="inductor", help="the back end whose errors ours must not exceed")
    add = judge("operators", "the samples of torch's OpInfo database", "aot_eager,inductor")
    add("names", nargs="*", help="patterns such as 'nn.functional.*'")
    add("--dtypes", type=dtypes, default="float32,bfloat16,int64,bool")
    add("--samples", type=int, default=6, help="the most for each operator and dtype")
    add("--extreme", action="store_true", help="the reference samples, with NaN and huge numbers")
    add("--seed", type=int, default=0, help="which those are")
    add = judge("graphs", "random graphs with views, broadcasts and mutation", "aot_eager,inductor")
    add("seeds", type=seeds, help="one seed, or a range such as 0:1000")
    add("--shrink-seconds", type=float, default=20, help="for each failure")
    return parser.parse_args()


def cases(options):
    """Each is what to judge, a word for how, and the judge's other arguments."""

    def matching(names):
        found = [x for pattern in options.names or "*" for x in fnmatch.filter(names, pattern)]
        return list(dict.fromkeys(found)) or sys.exit("nothing has such a name")

    if options.judge == "graphs":
        return [(seed, "", (options.peers, options.shrink_seconds)) for seed in options.seeds]
    if options.judge == "models":
        names, yardstick = matching(zoo.ZOO), options.yardstick
        return [(name, mode, (mode, yardstick)) for mode in options.modes for name in names]
    rest = options.samples, options.seed, options.peers, options.extreme
    return [
        (name, str(dtype).removeprefix("torch."), (dtype, *rest))
        for dtype in options.dtypes
        for name in matching(operators.database())
    ]


def report(counts, foreign, symptoms):
    if foreign:
        print("\nCases with foreign operators:")
        print(", ".join(f"{name} {count}" for name, count in foreign.most_common()))
    for what, labels in sorted(symptoms.items(), key=lambda item: -len(item[1])):
        print(f"\n{len(labels)} of '{what}': {'; '.join(list(dict.fromkeys(labels))[:12])}")
    print()
    for (target, what), count in sorted(counts.items()):
        print(f"{target}, {what}: {count}")


def main():
    options = parse()
    os.environ.update(
        OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", PYTHONWARNINGS="ignore"
    )
    os.environ.setdefault("TILEWRIGHT_NUM_THREADS", "2")
    campaign = Campaign({}, options.processes, options.timeout)
    counts, foreign, symptoms = Counter(), Counter(), defaultdict(list)

    def note(label, target, verdict):
        tally = verdict.counts + Counter(cases=1, failed=min(len(verdict.faults), 1))
        counts.update({(target, what): count for what, count in tally.items()})
        foreign.update(verdict.foreign.keys())
        if verdict.remark:
            print(f"{label}: {verdict.remark}", flush=True)
        for what, text in dict(verdict.faults).items():
            symptoms[what].append(label)
            print(f"\nFAILED {label}: {what}\n{text}\n", flush=True)
            if options.save:
                options.save.mkdir(parents=True, exist_ok=True)
                suffix = ".py" if text.startswith("import") else ".txt"
                (options.save / (label.replace(" ", "_") + suffix)).write_text(text)

    def verdict_of(worker, subject, compiler, rest):
        try:
            return worker.call(quietly, JUDGES[options.judge].judge, subject, compiler, *rest)
        except (Died, Stuck, Raised) as error:
            if isinstance(error, Died) and options.judge == "graphs" and compiler.device == "cpu":
                with contextlib.suppress(Died, Stuck):
                    return worker.call(quietly, graphs.explain_crash, subject, compiler, rest[-1])
            return Verdict(faults=[(str(error).splitlines()[-1], str(error))])

    def try_case(worker, numbered):
        number, (subject, how, rest) = numbered
        for target in (target for target, every in options.targets.items() if number % every == 0):
            verdict = verdict_of(worker, subject, Compiler(target, options.backend), rest)
            if verdict.faults and target.startswith("cuda"):
                worker.close()  # A fault on the GPU leaves the process's context unusable.
            with campaign.lock:
                note(" ".join(filter(None, [str(subject), how, "on", target])), target, verdict)

    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        if options.cc_flags:
            os.environ["CC"] = overriding_compiler(options.cc_flags, folder)
        campaign.share_out(try_case, enumerate(cases(options)), options.seconds)
    report(counts, foreign, symptoms)
    print(f"{time.monotonic() - start:.0f} s")
    return 1 if symptoms else 0


if __name__ == "__main__":
    sys.exit(main())
