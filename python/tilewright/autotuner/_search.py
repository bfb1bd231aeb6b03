"""The search: trace every candidate, and unless the choice is stored, compile, check and time."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import math
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tqdm.auto import tqdm

from tilewright import _devices, _log, _native, _tensors, _version
from tilewright._errors import PerformanceWarning
from tilewright._kernel import JITKernel
from tilewright.autotuner import _records
from tilewright.autotuner._candidates import Candidate, Config, Family, candidate_limit
from tilewright.autotuner._records import Verdict
from tilewright.autotuner._trials import Rules, Trials

Item = TypeVar("Item")

_MOST_REASONS = 5


@dataclasses.dataclass(frozen=True)
class Choice:
    config: Config
    latency: float
    ref_latency: float | None

    def kernel(self, family: Family) -> JITKernel:
        kernel = family.kernel(self.config)
        kernel._precompile()
        kernel.config = dict(self.config)
        kernel.latency, kernel.ref_latency = self.latency, self.ref_latency
        return kernel


def choose(
    family: Family, configs: list[Config], rules: Rules, arguments: Sequence[Any] | None = None
) -> Choice:
    with warnings.catch_warnings():
        # Only the winner's remarks matter, and it makes them again when it is compiled for use.
        warnings.simplefilter("ignore", PerformanceWarning)
        search = _Search(family, configs, rules, Trials(rules, arguments))
        winner, latency, ref_latency = search.run()
    return Choice(configs[winner], latency, ref_latency)


class _Search:
    def __init__(self, family: Family, configs: list[Config], rules: Rules, trials: Trials) -> None:
        self._family, self._rules, self._trials = family, rules, trials
        self._offered = len(configs)
        self._candidates = [Candidate(config) for config in configs[: candidate_limit()]]
        self._device = trials.given_device or _devices.device_for(family.named_target())

    def run(self) -> Verdict:
        self._trace()
        if _native.settings().dry_run:
            self._compile()
            return Verdict(self._candidates.index(self._running()[0][0]), math.nan, None)
        key = self._key()
        stored = _records.load(key)
        if stored is not None and self._is_still_right(stored):
            return stored
        self._compile()
        self._check()
        verdict = self._time()
        _records.store(key, verdict, self._candidates)
        return verdict

    def _trace(self) -> None:
        for candidate in self._candidates:
            with self._blaming(candidate):
                candidate.kernel = self._family.kernel(candidate.config, self._target())
        if self._rules.supply_prog is not None:
            # It may put its tensors elsewhere, and the kernels must follow them.
            device = _tensors.device_of(self._trials.inputs(self._running()[0][1]))
            if device not in (None, self._device):
                self._device = str(device)
                self._trace()

    def _target(self) -> str:
        return self._family.named_target() or self._device.partition(":")[0]

    def _key(self) -> dict[str, Any]:
        target = self._target()
        first = self._running()[0][1]
        inputs = self._trials.inputs(first) if _native.dynamic_sizes(first) else ()
        is_staged = target.startswith("cuda") and self._device == "cpu"
        devices = [self._device, _devices.device_for(target)] if is_staged else [self._device]
        return {
            "tilewright": _version.__version__,
            "target": _native.resolve_target(target),
            "devices": list(map(_devices.describe, devices)),
            "programs": [candidate.fingerprint() for candidate in self._candidates],
            "offered": self._offered,
            "inputs": list(map(_tensors.outline, inputs)),
            "backend": self._rules.backend,
            "reference": self._rules.ref_prog is not None,
            "checked": self._rules.checks,
        }

    def _is_still_right(self, stored: Verdict) -> bool:
        """A reference cannot be part of a key, so a stored winner must pass it again."""
        candidate = self._candidates[stored.winner]
        if self._rules.checks and candidate.kernel is not None:
            self._trials.prepare(candidate.kernel)
            with self._blaming(candidate):
                self._trials.check(candidate.kernel)
        return candidate.error is None

    def _compile(self) -> None:
        pool = concurrent.futures.ThreadPoolExecutor(_devices.usable_cpus())
        try:
            jobs = {pool.submit(kernel._precompile): c for c, kernel in self._running()}
            done = concurrent.futures.as_completed(jobs)
            for job in self._progress("Compiling", done, len(jobs)):
                with self._blaming(jobs[job]):
                    job.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _check(self) -> None:
        """Even without a reference, what one candidate writes all must."""
        trials, running, gaps = self._trials, self._running(), []
        for candidate, kernel in self._progress("Checking", running, len(running)):
            trials.prepare(kernel)
            with self._blaming(candidate):
                gaps += [(candidate, *each) for each in trials.check(kernel).items()]
            trials.wait(kernel)  # A fault that spoils the device must end the search.
        fewest = {output: count for _, output, count in sorted(gaps, key=lambda gap: -gap[2])}
        for candidate, output, count in gaps:
            if count > fewest[output] and not self._rules.skip_check:
                reason = f"{count} elements of its result {output[0]} are never written"
                candidate.fail(
                    AssertionError(f"{reason}, but {fewest[output]} by another candidate")
                )

    def _time(self) -> Verdict:
        trials, running = self._trials, self._running()
        best: float | None = None
        for candidate, kernel in self._progress("Timing", running, len(running)):
            with self._blaming(candidate):
                candidate.latency = trials.time(kernel, kernel, best)
                best = candidate.latency if best is None else min(best, candidate.latency)
            trials.wait(kernel)

        running = self._running()
        if failed := len(self._candidates) - len(running):
            _log.logger().warning("%s", self._reasons(f"{failed} of {len(self._candidates)}"))
        winner = [candidate.latency for candidate in self._candidates].index(best)
        fastest, reference = self._candidates[winner].kernel, self._rules.ref_prog
        assert best is not None and fastest is not None
        return Verdict(winner, best, trials.time(reference, fastest, None) if reference else None)

    def _running(self) -> list[tuple[Candidate, JITKernel]]:
        """The candidates that have not failed, of which there must be one."""
        if running := [(c, c.kernel) for c in self._candidates if c.kernel is not None]:
            return running
        message = self._reasons(f"all {len(self._candidates)}")
        raise RuntimeError(message) from self._candidates[0].error

    @contextlib.contextmanager
    def _blaming(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the trial's tensors.
            candidate.fail(error)
            _log.log(_log.INFO, f"{self._family.name}: {candidate.config}: {candidate.failure()}")

    def _reasons(self, how_many: str) -> str:
        groups = collections.defaultdict(list)
        for candidate in self._candidates:
            if candidate.error is not None:
                groups[candidate.failure()].append(candidate.config)
        lines = [f"{how_many} candidates for {self._family.name} failed:"]
        commonest = sorted(groups.items(), key=lambda group: -len(group[1]))
        for reason, (config, *others) in commonest[:_MOST_REASONS]:
            lines.append(f"  {config}{f' and {len(others)} more' if others else ''}: {reason}")
        if len(groups) > _MOST_REASONS:
            lines.append(f"  and for {len(groups) - _MOST_REASONS} other reasons")
        return "\n".join(lines)

    def _progress(self, doing: str, items: Iterable[Item], total: int) -> Iterable[Item]:
        bar: Iterable[Item] = tqdm(items, f"{doing} {self._family.name}", total, unit="config")
        return bar
