"""Many programs on many processes, and the report of what they found."""

import itertools
import re
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fuzz import threads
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

    def add(self, programs, failures, seconds):
        self.programs += programs
        self.seconds += seconds
        self.failures.update(failure.outcome.failure for failure in failures)

    def add_fragments(self, seed, program, outcome):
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
    def __init__(self, targets, processes, timeout, tiles_every=1):
        """`targets` says for each on every how many batches it runs."""
        self.targets, self.processes, self.timeout = targets, processes, timeout
        self.tiles_every = tiles_every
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

    def targets_for(self, number):
        return (target for target, every in self.targets.items() if number % every == 0)

    def note(self, target, programs, failures, start):
        with self.lock:
            self.tallies[target].add(programs, failures, time.monotonic() - start)
            self.failures += failures
            for failure in failures:
                print(
                    f"seed {failure.seed}, {target}: {failure.outcome.detail.splitlines()[0]}",
                    flush=True,
                )

    def try_tiles(self, worker, seed, number):
        program = worker.call(generate, seed, number)
        for target in self.targets_for(number):
            start = time.monotonic()
            outcome = compare_in(worker, program.source, target, seed)
            self.note(
                target,
                1,
                [Failure(seed, target, program.source, outcome)] * bool(outcome.failure),
                start,
            )
            with self.lock:
                if not outcome.failure:
                    self.tallies[target].add_fragments(seed, program, outcome)

    def failures_among(self, worker, seeds, target):
        """Halves a batch that fails, down to the programs that do so alone."""
        source = worker.call(threads.generate, seeds)
        outcome = compare_in(worker, source, target, seeds[0])
        if not outcome.failure:
            return []
        halves = (seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]) * (len(seeds) > 1)
        found = [
            failure for half in halves for failure in self.failures_among(worker, half, target)
        ]
        return found or [Failure(seeds[0], target, source, outcome)]

    def try_batch(self, worker, seeds):
        small = [seed for seed in seeds if seed % self.tiles_every]
        for seed in sorted({*seeds} - {*small}):
            self.try_tiles(worker, seed, seed // self.tiles_every)
        for target in self.targets_for(seeds[0] // threads.BATCH) if small else ():
            start = time.monotonic()
            self.note(target, len(small), self.failures_among(worker, small, target), start)
        with self.lock:
            self.programs += len(seeds)

    def run(self, seeds, seconds):
        start, size = time.monotonic(), threads.BATCH if self.tiles_every > 1 else 1
        batches = (list(batch) for _, batch in itertools.groupby(seeds, lambda seed: seed // size))
        self.share_out(self.try_batch, batches, seconds)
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
