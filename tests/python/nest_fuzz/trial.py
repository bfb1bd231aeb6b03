"""One nest and one sequence of commands, from the seed to the verdict."""

import linecache
import random
import re
import warnings
from collections import Counter

import numpy as np
from fuzz.compare import TARGETS

import tilewright as tw
from nest_fuzz.choices import choose
from nest_fuzz.generate import generate
from nest_fuzz.meaning import Run, first_contents
from nest_fuzz.nests import TENSORS
from nest_fuzz.outline import Outline
from nest_fuzz.witnesses import verify
from tilewright import _options

SOLVERS = "skew_to_tile", "skew_to_parallelize", "shift_to_fuse"

_EXACT = 2**18  # Sums of such values are exact in float32, in any order.
_MARGIN, _POISON = 64, 77
_LIMITS = "too intricate|would need room for every|bytes of shared memory"


class Fault(Exception):
    pass


def give(schedule, call):
    eval(f"s.{call[:-1]}, verbose=False)" if "auto(" in call else f"s.{call}", {"s": schedule})


def _steps(name, call, error):
    """The calls that make what a refused one would have made."""
    named = re.findall(r"\w+\(.*?\)", str(error).partition(" would break")[0])[1:]
    return named if name in SOLVERS else [*named, call]


def _summary(schedule):
    """isl may spell a domain as other bounds and guards, so those are left to the results."""
    return re.sub(r" (in \[|if \().*", "", str(schedule)), schedule.commands


def _cases(rng):
    """A nest whose values stay exact; and for some sizes, its data and its run."""
    while True:
        nest, cases = generate(rng), []
        for least, most in (5, 10), (0, 4):
            sizes = {name: n or rng.randint(least, most) for name, n in nest.sizes.items()}
            sizes["p"] = rng.randint(-2, 3)
            data = first_contents(sizes, rng.getrandbits(32))
            cases.append((sizes, data, Run(nest, sizes, data)))
        if cases[0][2].instances and all(run.largest < _EXACT for _, _, run in cases):
            return nest, cases


class Trial:
    def __init__(self, seed, checks=True):
        _options.verify = True
        self.seed, self.checks, self.rng = seed, checks, random.Random(seed)
        self.nest, self.cases = _cases(self.rng)
        self.counts, self.calls = Counter(), []

    def start(self):
        source, module = self.nest.source(), {"__name__": "nest"}
        linecache.cache["nest.py"] = (len(source), None, source.splitlines(True), "nest.py")
        exec(compile(source, "nest.py", "exec"), module)
        self.schedule, self.replay = (tw.loops.Schedule(module["nest"]) for _ in range(2))
        self.replay._schedule.stop_checking()
        if not self.checks:
            self.schedule._schedule.stop_checking()
        self.history = [(None, Outline(self.replay))]

    def give_random_commands(self):
        count = self.rng.randint(3, 9)
        while len(self.calls) < count and any(self.history[-1][1].values()):
            for call in choose(self.rng, self.history[-1][1]):
                self.give(call)

    def give(self, call):
        name, known = call.partition("(")[0], self.schedule.commands
        self.calls.append(call)
        try:
            give(self.schedule, call)
            self.counts["accepted", name] += 1
        except (tw.CompileError, ValueError) as error:
            self._count_refusal(call, name, error)
            if self.schedule.commands != known:
                raise Fault("a refused command is listed") from error
        for command in self.schedule.commands[len(known) :]:
            give(self.replay, command)
            self.history.append((command, Outline(self.replay)))
        if _summary(self.schedule) != _summary(self.replay):
            raise Fault("the listed commands give another schedule")

    def _count_refusal(self, call, name, error):
        if isinstance(error, ValueError):
            self.counts["ValueError", name] += 1
        elif isinstance(error, tw.loops.IllegalSchedule):
            self.counts["witness", name] += 1
            forced, history = self.replay.copy(), list(self.history)
            for step in _steps(name, call, error):
                give(forced, step)
                history.append((step, Outline(forced)))
            self.counts["witnesses", verify(self.nest, history, error)] += 1
        else:
            self._count_limit(error)

    def _count_limit(self, error):
        if not (limit := re.search(_LIMITS, str(error))):
            raise error
        self.counts["limits", limit[0]] += 1

    def run_on(self, target):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                kernel = self.schedule.compile(TARGETS[target])
            except tw.CompileError as error:
                self._count_limit(error)
                return self.run_on("cpu") if "shared memory" in str(error) else None
            if target.startswith("sim"):
                kernel._configure_simulator(seed=self.seed)
            for case in self.cases:
                self._compare(kernel, *case)
        self.counts["right", target] += 1
        return None

    def _compare(self, kernel, sizes, data, run):
        def padded(name, values):
            flat = np.pad(values.ravel(), _MARGIN, constant_values=_POISON)
            return flat.astype(self.nest.type_of(name))

        memory = {name: padded(name, data[name]) for name in TENSORS}
        kernel(*(memory[t][_MARGIN:-_MARGIN].reshape(data[t].shape) for t in TENSORS), sizes["p"])
        for name in TENSORS:
            if not np.array_equal(memory[name], padded(name, run.result(name))):
                raise Fault(f"a wrong result\nin {name}, with {sizes}")

    def script(self):
        calls = "".join(f"s.{call}\n" for call in self.calls)
        return f"{self.nest.source()}s = tw.loops.Schedule(nest)\n{calls}"


def _run(trial, targets, calls=None):
    """The report of a fault, if there is one. `calls` stand in for the random ones."""
    where = "scheduling"
    try:
        trial.start()
        if calls is None:
            trial.give_random_commands()
        for call in calls or []:
            trial.give(call)
        for where in targets:
            trial.run_on(where)
    except Exception as error:
        return f"Seed {trial.seed}, {where}: {type(error).__name__}: {error}\n{trial.script()}"
    return None


def attempt(seed, targets, checks=True):
    """The counts, and a report if there is a fault, with as few commands as still cause one."""
    trial = Trial(seed, checks)
    fault, calls = _run(trial, targets), trial.calls
    for n in reversed(range(len(calls) if fault else 0)):
        fewer = calls[:n] + calls[n + 1 :]
        if shorter := _run(Trial(seed, checks), targets, fewer):
            fault, calls = shorter, fewer
    return trial.counts, fault
