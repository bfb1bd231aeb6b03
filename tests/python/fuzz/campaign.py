"""Many programs on many processes, and the report of what they found."""

import re
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fuzz.compare import CRASH, FAILURES, HANG, Outcome, compare
from fuzz.generate import generate
from fuzz.shrink import shrink
from fuzz.worker import Died, Raised, Stuck, Worker


@dataclass(frozen=True)
class Failure:
    seed: int
    target: str
    source: str
    outcome: Outcome


def compare_in(worker, source, target, seed):
    try:
        outcome = worker.call(compare, source, target, seed)
    except Died as error:
        return Outcome(CRASH, str(error))
    except Stuck as error:
        return Outcome(HANG, str(error))
    if target == "cuda" and outcome.failure == CRASH:
        worker.close()  # A fault on the GPU leaves the process's context unusable.
    return outcome


class Tally:
    """What one target has made of the programs."""

    def __init__(self):
        self.programs = self.seconds = self.fragments = 0
        self.failures, self.fallbacks = Counter(), defaultdict(list)

    def add(self, seed, program, outcome, seconds):
        self.programs += 1
        self.seconds += seconds
        if outcome.failure:
            self.failures[outcome.failure] += 1
            return
        fragments = re.findall(r"(\w+) = T\.alloc_(?:fragment|reducer)", program.source)
        self.fragments += len(fragments)
        # A fragment counts once, under the first of its causes.
        causes = {name: (line, reason) for name, line, reason in reversed(outcome.fallbacks)}
        for line, reason in (causes[name] for name in fragments if name in causes):
            cause = program.idioms.get(line, "kernel"), reason.partition("because ")[2] or reason
            self.fallbacks[cause].append(seed)

    def share(self, count=None):
        count = sum(map(len, self.fallbacks.values())) if count is None else count
        return f"{count / max(self.fragments, 1):.2%}"


class Campaign:
    def __init__(self, targets, processes, timeout):
        """`targets` says for each on every how many seeds it runs."""
        self.targets, self.processes, self.timeout = targets, processes, timeout
        self.tallies = {target: Tally() for target in targets}
        self.failures, self.programs, self.seconds = [], 0, 0
        self.lock = threading.Lock()

    def share_out(self, function, items, seconds=float("inf")):
        """Calls `function(worker, item)` for as many items as there is time for."""
        items, deadline, ended = iter(items), time.monotonic() + seconds, threading.Event()

        def work():
            worker = Worker(self.timeout)
            try:
                while not ended.is_set() and time.monotonic() < deadline:
                    with self.lock:
                        item = next(items, None)
                    if item is None:
                        return
                    function(worker, item)
            finally:
                worker.close()

        with ThreadPoolExecutor(self.processes) as pool:
            try:
                for done in [pool.submit(work) for _ in range(self.processes)]:
                    done.result()
            finally:
                ended.set()

    def try_seed(self, worker, seed):
        program = worker.call(generate, seed)
        for target in (target for target, every in self.targets.items() if seed % every == 0):
            start = time.monotonic()
            outcome = compare_in(worker, program.source, target, seed)
            with self.lock:
                self.tallies[target].add(seed, program, outcome, time.monotonic() - start)
                if outcome.failure:
                    self.failures.append(Failure(seed, target, program.source, outcome))
                    print(f"seed {seed}, {target}: {outcome.detail.splitlines()[0]}", flush=True)
        with self.lock:
            self.programs += 1

    def run(self, seeds, seconds):
        start = time.monotonic()
        self.share_out(self.try_seed, seeds, seconds)
        self.seconds = time.monotonic() - start

    def examples(self, most):
        """The shortest failure with each symptom, then the next shortest, and so on."""
        ranks, ranked, seeds = Counter(), [], set()
        for failure in sorted(self.failures, key=lambda f: len(f.source)):
            if failure.seed not in seeds:
                seeds.add(failure.seed)
                ranks[failure.outcome.symptom()] += 1
                ranked.append((ranks[failure.outcome.symptom()], failure))
        return [failure for _, failure in sorted(ranked, key=lambda pair: pair[0])[:most]]

    def shrink_failures(self, most, seconds, folder):
        def shrink_one(worker, failure):
            outcomes = [failure.outcome]

            def still_fails(source):
                try:
                    outcome = compare_in(worker, source, failure.target, failure.seed)
                except Raised:  # It has no meaning.
                    return False
                if outcome.symptom() == failure.outcome.symptom():
                    outcomes.append(outcome)
                return outcomes[-1] is outcome

            source = f"SEED = {failure.seed}\n{failure.source}"
            source = shrink(source, still_fails, seconds)
            title = f"Seed {failure.seed} on {failure.target}: {outcomes[-1].detail}"
            source += "".join(f"# {line}\n" for line in title.splitlines()[:6])
            print(f"\n{source}", end="", flush=True)
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"seed_{failure.seed}.py").write_text(source)

        self.share_out(shrink_one, self.examples(most))

    def report(self):
        lines = []
        for target, tally in self.tallies.items():
            if tally.fallbacks:
                lines.append(f"\nFragments that fell back on {target}, by cause:")
            causes = sorted(tally.fallbacks.items(), key=lambda item: -len(item[1]))
            for (idiom, reason), seeds in causes:
                examples = ", ".join(map(str, sorted(set(seeds))[:3]))
                lines.append(f"{tally.share(len(seeds)):>7}  {idiom}: {reason} (seeds {examples})")
        rows = [("target", "programs", *FAILURES, "fragments", "fell back", "s/program")]
        for target, tally in self.tallies.items():
            counts = (tally.failures[kind] for kind in FAILURES)
            cost = f"{tally.seconds / max(tally.programs, 1):.3f}"
            rows.append((target, tally.programs, *counts, tally.fragments, tally.share(), cost))
        lines.append(f"\n{self.programs} programs in {self.seconds:.0f} s")
        for row in rows:
            lines.append("  ".join(f"{x:>{len(h)}}" for x, h in zip(row, rows[0], strict=True)))
        return "\n".join(lines)
