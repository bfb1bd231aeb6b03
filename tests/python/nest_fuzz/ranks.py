"""Random nests whose loops are shared among simulated ranks."""

import contextlib
import warnings

import numpy as np

import tilewright as tw
from nest_fuzz.choices import choose
from nest_fuzz.nests import TENSORS, For, walk
from nest_fuzz.outline import Outline
from nest_fuzz.trial import Fault, Trial, give
from tilewright import comm


def _schedule(trial):
    """Offers each loop to the ranks, among other commands, and returns whether they share any."""
    rng, schedule = trial.rng, trial.schedule
    loops = [loop.name for loop in walk(trial.nest.body, For)]
    calls = [f"distribute({name!r}, over='ranks')" for name in rng.sample(loops, len(loops))]
    calls += [None] * rng.randint(0, 3)
    rng.shuffle(calls)
    for planned in calls:
        outline = Outline(schedule)
        for call in [planned] if planned else choose(rng, outline) if any(outline.values()) else []:
            with contextlib.suppress(tw.CompileError, ValueError):
                give(schedule, call)
                trial.calls.append(call)
    return any("ranks" in call for call in trial.calls)


def is_tried(seed):
    """Raises if a rank's result is wrong. Returns False if the ranks could share nothing."""
    trial = Trial(seed)
    trial.start()
    if not _schedule(trial):
        return False

    def work():
        for sizes, data, run in trial.cases:
            tensors = {t: comm.zeros(data[t].shape, trial.nest.type_of(t)) for t in TENSORS}
            for name, tensor in tensors.items():
                tensor[...] = data[name]
            kernel(*tensors.values(), sizes["p"])
            for name, tensor in tensors.items():
                if not np.array_equal(tensor, run.result(name)):
                    raise Fault(f"a wrong result in {name}, with {sizes}\n{trial.script()}")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            kernel = trial.schedule.compile("sim")
        except tw.CompileError as error:
            if "other ranks need" not in str(error):
                raise
            return False
        comm.simulate(work, 2 + seed % 3, seed=seed, mapped=seed % 2 == 0)
    return True
