"""The shape of a printed schedule."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Loop:
    line: int
    name: str
    is_concurrent: bool


class Outline(dict):
    """The loops around each statement, in the order of the statements."""

    def __init__(self, schedule):
        self.text, self.lines, self.targets, around = str(schedule), {}, {}, []
        for number, line in enumerate(self.text.splitlines()):
            del around[(len(line) - len(line.lstrip())) // 2 :]
            if loop := re.match(r" *(\w+ )?for (\w+) in", line):
                around.append(Loop(number, loop[2], loop[1] not in (None, "unrolled ")))
            else:
                name, target = re.match(r" *(\w+): (\w+)", line).groups()
                self[name], self.lines[name], self.targets[name] = list(around), line, target

    def names(self, statement):
        return [loop.name for loop in self[statement]]

    def inside(self, *loops):
        """The statements in these nested loops, which are named as in a command."""
        plain = {name.rpartition(".")[2] for name in loops}
        owners = [name.partition(".")[0] for name in loops if "." in name] or self
        innermost = {
            [loop for loop in self[owner] if loop.name in plain][-1]
            for owner in owners
            if plain <= set(self.names(owner))
        }
        return [statement for statement in self if innermost & set(self[statement])]

    def commute(self, first, second):
        """Whether two instances are terms of marked reductions of one kind."""
        a, b = (re.search(r"\] (\S*)= ", self.lines[x.statement])[1] for x in (first, second))
        return a == b != ""

    def surely_precedes(self, first, second, *, serially=False):
        """Whether one instance ends before another starts; or would, if all loops were serial."""
        for a, b in zip(self[first.statement], self[second.statement], strict=False):
            if a != b:
                break
            if first.time[a.name] != second.time[a.name]:
                return first.time[a.name] < second.time[a.name] and (
                    serially or not a.is_concurrent
                )
        return list(self).index(first.statement) < list(self).index(second.statement)
