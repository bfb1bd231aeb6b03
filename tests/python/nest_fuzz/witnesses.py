"""Checks the witness of a refusal without the compiler's analysis.

The nest's instances are listed with their cells, and moved as each command says. The two that are
named must touch the named cell, in that order, and the refused command must reverse them, make them
concurrent, or overwrite the value between them. A witness that says "perhaps", or that follows a
`cache` or a `compute_at`, may instead hold for the worst that indices, conditions and bounds could
be.
"""

import itertools

from nest_fuzz import model
from nest_fuzz.meaning import Run, WorstRun, first_contents

REVERSED, CONCURRENT, OVERWRITTEN = "reversed", "made concurrent", "overwritten"
POSSIBLE = "broken if what is not affine may be anything"


class FalseWitness(Exception):
    pass


def verify(nest, history, error):
    """Says how the last call breaks the dependence.

    `history` has the first outline, and then each call with the outline after it.
    """
    sizes = {name: n or error.sizes[name] for name, n in nest.sizes.items()}
    sizes["p"] = error.sizes.get("p", 0)
    if how := _follow(Run(nest, sizes, first_contents(sizes, 0)), history, sizes, error):
        return how
    indices = *error.source.iteration.values(), *error.sink.iteration.values()
    turns = max(map(abs, indices), default=0) + 3
    # These two commands make instances for all that may be needed, and those really run.
    has_copies = any(call.startswith(("cache", "compute_at")) for call, _ in history[1:])
    is_unsure = not nest.is_affine and (has_copies or " perhaps then " in str(error))
    if is_unsure and _follow(WorstRun(nest, sizes, turns), history, sizes, error):
        return POSSIBLE
    raise FalseWitness(str(error))


def _follow(run, history, sizes, error):
    pairs = [(None, x) for x in model.start(run.instances, history[0][1])]
    for (_, before), (call, after) in itertools.pairwise(history):
        known = [x for _, x in pairs if x.statement in before]
        pairs = model.apply(call, known, before, after, sizes)
    return _how_broken(pairs, call, before, after, error)


def _how_broken(pairs, call, before, after, error):
    def named(instance):
        for old, new in pairs:
            if ((old or new).statement, (old or new).iteration) == instance[:2]:
                yield old, new

    def touched(x, instance):
        cells = [x.write] if instance.writes else x.reads
        return {
            at
            for name, at in cells
            if name == error.buffer
            and all(i in (None, j) for i, j in zip(error.cell, at, strict=True))
        }

    name, arguments = model.parse(call)
    is_marked = " without reduction(" not in str(error)
    for (a, new_a), (b, new_b) in itertools.product(named(error.source), named(error.sink)):
        # A cache changes no order, and so its own copies are in theirs.
        outline, first, second = (after, new_a, new_b) if name == "cache" else (before, a, b)
        if not outline.surely_precedes(first, second, serially=True):
            continue
        if " overwrites " in str(error):
            cell, moved = (error.buffer, error.cell), model.cell_map(name, arguments)
            is_restored = any(
                x.write == cell
                and x.homes.get(error.buffer) == b.homes.get(error.buffer)
                and before.surely_precedes(a, x, serially=True)
                and before.surely_precedes(x, b, serially=True)
                for x, _ in pairs
            )
            if (
                cell in b.reads
                and a.write != cell
                and new_a.write == moved(cell)
                and not is_restored
            ):
                return OVERWRITTEN
        elif (
            error.source.writes and error.sink.writes and is_marked and after.commute(new_a, new_b)
        ):
            continue
        elif (error.source.writes or error.sink.writes) and (
            touched(new_a, error.source) & touched(new_b, error.sink)
            and new_a.homes.get(error.buffer) == new_b.homes.get(error.buffer)
        ):
            if not after.surely_precedes(new_a, new_b, serially=True):
                return REVERSED
            if not after.surely_precedes(new_a, new_b):
                return CONCURRENT
    return None
