"""What commands do to a list of instances: their times, their cells, and their copies.

Which loops stand around which statements comes from the printed schedules before and after.
"""

import re
from dataclasses import replace

from nest_fuzz.meaning import Instance, evaluate


def parse(call):
    name, _, arguments = call.partition("(")
    return name, eval(f"[{arguments[:-1]}]")


def cell_map(name, arguments):
    """Where `store` or `fold` puts a cell."""

    def moved(cell):
        buffer, at = cell
        if buffer != arguments[0]:
            return cell
        if name == "fold":
            return buffer, tuple(
                i % arguments[2] if n == arguments[1] else i for n, i in enumerate(at)
            )
        axes, formulas = arguments[1].split("->")
        return buffer, evaluate(
            f"({formulas},)", dict(zip(re.findall(r"\w+", axes), at, strict=True))
        )

    return moved


def start(instances, outline):
    """A temporary that is used afresh has another name there."""
    names = {
        s: dict(map(reversed, re.findall(r"\b(([st]\d+)_\d+)\[", outline.lines[s])))
        for s in outline
    }
    return [
        _moved(x, lambda cell, own=names[x.statement]: (own.get(cell[0], cell[0]), cell[1]))
        for x in instances
        if x.statement in outline
    ]


def apply(call, instances, before, after, sizes):
    """Pairs of what each instance was and what it is. A new one was nothing."""
    name, arguments = parse(call)
    if name == "cache":
        return _cache(instances, before, after, *arguments[:2])
    if name == "compute_at":
        return _compute_at(instances, before, after, *arguments)
    if name == "inline":
        return _inline(instances, before, *arguments)
    if name in ("store", "fold"):
        moved = cell_map(name, arguments)
        return [(x, _moved(x, moved)) for x in instances]
    times = {s: _new_time(name, arguments, s, before, after, sizes) for s in before}
    return [(x, replace(x, time=x.time | times[x.statement](x.time))) for x in instances]


def _moved(x, move):
    return replace(x, reads=set(map(move, x.reads)), write=move(x.write))


def _new_time(name, arguments, statement, before, after, sizes):
    """A function from an instance's time to the values of the loops that change."""
    if name == "fuse":
        names = list(zip(before.names(statement), after.names(statement), strict=True))
        return lambda time: {new: time[old] for old, new in names}
    if name == "arrange":
        entries = (entry.split("=") for entry in arguments[0][statement].split(","))
        return lambda time, all=list(entries): {
            sides[0].strip(): evaluate(sides[-1].strip(), sizes | time) for sides in all
        }
    loops = [a for a in arguments if isinstance(a, str)]
    numbers = arguments[len(loops) :]
    if not (numbers or name == "reverse") or statement not in before.inside(*loops):
        return lambda time: {}
    loops = [loop.rpartition(".")[2] for loop in loops]
    last = loops[-1]
    match name:
        case "shift":
            return lambda time: {last: time[last] + numbers[0]}
        case "reverse":
            return lambda time: {last: -time[last]}
        case "skew":
            return lambda time: {last: time[last] + numbers[0] * time[loops[0]]}
    return lambda time: {
        loop + suffix: value
        for loop, size in zip(loops, numbers, strict=True)
        for suffix, value in zip(("_outer", "_inner"), divmod(time[loop], size), strict=True)
    }


def _turns(instances, outline, loop):
    """The instances in each iteration of a loop, by the values of the loops down to it."""
    turns = {}
    for x in instances:
        if loop in (around := outline[x.statement]):
            outer = around[: around.index(loop) + 1]
            turns.setdefault(tuple((o.name, x.time[o.name]) for o in outer), []).append(x)
    return turns.items()


def _loop_around(outline, statement, name):
    return next(loop for loop in outline[statement] if loop.name == name.rpartition(".")[2])


def _cache(instances, before, after, buffer, loop):
    names = set(re.findall(r"(\w+)\[", after.text)) - set(re.findall(r"(\w+)\[", before.text))
    changed, copies = {}, {}
    for body in {_loop_around(after, s, loop) for s in before.inside(loop)}:
        members = [s for s in after if body in after[s]]
        used = (n for s in members for n in re.findall(r"(\w+)\[", after.lines[s]))
        cache = next((name for name in used if name in names), buffer)

        def moved(cell, cache=cache):
            return (cache, cell[1]) if cell[0] == buffer else cell

        for turn, inside in _turns(instances, after, body):
            for x in inside:
                hidden = {
                    buffer: x.copy_of(buffer),
                    cache: (*dict(turn).values(), *x.copy_of(buffer)),
                }
                changed[id(x)] = replace(_moved(x, moved), copies=x.copies | hidden)
                for s in (s for s in members if s not in before):
                    loads = after.targets[s] == cache
                    source, to = (buffer, cache) if loads else (cache, buffer)
                    axes = after.names(s)[len(turn) :]
                    for name, at in {x.write, *x.reads} if loads else [x.write]:
                        if name == buffer:
                            values = *x.copy_of(buffer)[: len(axes) - len(at)], *at
                            time = dict(turn) | dict(zip(axes, values, strict=True))
                            copy = Instance(
                                s, time, time, {(source, at)}, (to, at), x.homes, (), hidden
                            )
                            copies[(s, *time.values())] = None, copy
    return [(x, changed.get(id(x), x)) for x in instances] + list(copies.values())


def _compute_at(instances, before, after, buffer, loop):
    producers = [x for x in instances if x.write[0] == buffer and x.statement in after]
    others = [x for x in instances if x.write[0] != buffer]
    first = next(s for s in after if after.targets[s] == buffer)
    host = _loop_around(after, first, loop)
    pairs = [(x, x) for x in others if host not in after[x.statement]]
    for turn, inside in _turns(others, after, host):
        needed, outer = set().union(*(x.reads for x in inside)), [value for _, value in turn]
        shared = len(before[first]) - len(after[first]) + len(turn)

        def hosted(x, own=tuple(outer[shared:])):
            return replace(x, copies=x.copies | {buffer: own + x.copy_of(buffer)})

        pairs += [(x, hosted(x)) for x in inside]
        for x in producers:
            names = after.names(x.statement)[len(turn) :]
            own = [x.time[name] for name in before.names(x.statement)]
            shared = len(own) - len(names)
            if x.write in needed and own[:shared] == outer[:shared]:
                time = dict(turn) | dict(zip(names, own[shared:], strict=True))
                pairs.append((x, replace(hosted(x), time=time)))
    return pairs


def _inline(instances, before, buffer):
    """A reader also stands for each producer whose operands it now reads."""
    producers, pairs = {}, []
    for x in instances:
        if x.write[0] == buffer:
            producers.setdefault(x.write, []).append(x)
    for x in instances:
        if x.write[0] == buffer:
            continue
        used = []
        for cell in x.reads & producers.keys():
            own = (p for p in producers[cell] if p.homes.get(buffer) == x.homes.get(buffer))
            earlier = [p for p in own if before.surely_precedes(p, x, serially=True)]
            used += sorted(earlier, key=lambda p: [p.time[n] for n in before.names(p.statement)])[
                -1:
            ]
        pairs.append((x, replace(x, reads=x.reads.union(*(p.reads for p in used)))))
        pairs += [(p, replace(x, reads=p.reads, write=(None, ()))) for p in used]
    return pairs
