"""A small function of tensors as text, how it is checked, and how it is made smaller."""

import linecache
import re
import time
from dataclasses import dataclass, replace

import torch

from backend_fuzz.agreement import (
    Mismatch,
    check_form,
    check_values,
    failure_of,
    floor_for,
    gradients,
    in_float64,
    symptom,
)
from backend_fuzz.compiling import Compiler

PRELUDE = """\
import torch
import torch.nn.functional as F
from backend_fuzz.programs import Compiler, check
"""


class Data:
    """Makes inputs whose values are exact in every dtype, and keeps their memory."""

    def __init__(self, n, device="cpu"):
        self.n, self.device, self.made = n, device, []

    def _keep(self, values):
        self.made.append(values.to(self.device))
        return self.made[-1]

    def _integers(self, low, high, shape, key):
        generator = torch.Generator().manual_seed(1000 * self.n + key)
        return torch.randint(low, high, shape, generator=generator)

    def __call__(self, key, shape, dtype, grad=False):
        values = self._integers(-16, 17, shape, key)
        if dtype.is_floating_point:
            values = values / 8
        elif not dtype.is_signed:
            values = values.clamp(min=0)
        return self._keep(values.to(dtype)).requires_grad_(grad)

    def indices(self, key, shape, low, high):
        return self._keep(self._integers(low, high, shape, key))

    def distinct(self, key, count, high):
        return self._keep(self._integers(0, 1 << 40, (high,), key).argsort()[:count].clone())


def _observe(function, inputs, n, device):
    """All that a call lets its caller see, by name, and which of those share memory."""
    data = Data(n, device)
    arguments = inputs(data, n)
    outputs = function(*arguments)
    seen = {f"output {i}": y for i, y in enumerate(outputs)}
    seen |= {f"input {i}": x for i, x in enumerate(arguments)}
    homes, places = {}, {}
    for name, x in reversed(seen.items()):
        if x.numel():
            home, start = homes.setdefault(x.untyped_storage().data_ptr(), (name, x.data_ptr()))
            places[name] = f"{x.data_ptr() - start} bytes after {home}", x.requires_grad
    seen |= {f"the memory of data {i}": x for i, x in enumerate(data.made)}
    leaves = [x for x in data.made if x.requires_grad]
    found = gradients([*outputs, *(x for x in arguments if x._version)], leaves)
    return seen | {f"gradient {i}": x for i, x in enumerate(found)}, places


def expectations(f, inputs, n, device="cpu"):
    eager, places = _observe(f, inputs, n, device)
    with in_float64():
        return eager, places, _observe(f, inputs, n, device)[0]


def check(f, inputs, sizes, compiler, dynamic=False, coarsest=torch.float32):
    """Calls `f(*inputs(data, n))` for each n in `sizes`, compiled and not, and compares."""
    with compiler.compiled(f, fullgraph=True, dynamic=dynamic) as compiled:
        calls = [_observe(compiled, inputs, n, compiler.device) for n in sizes]
    for n, (got, got_places) in zip(sizes, calls, strict=True):
        eager, places, exact = expectations(f, inputs, n, compiler.device)
        for name, x in got.items():
            label = f"{name} for n = {n}"
            check_form(label, x, eager[name], strides=False)
            check_values(label, x, eager[name], exact[name], floor_for([coarsest, x.dtype]))
        for name, place in places.items():
            check_form(name, got[name], eager[name])
            if got_places[name] != place:
                raise Mismatch(
                    f"wrong aliasing: the place of {name}, and whether it needs a gradient, "
                    f"are {got_places[name]}, and in eager {place}"
                )


def _names(text):
    return set(re.findall(r"\b[xv]\d+\b", text))


@dataclass(frozen=True)
class Program:
    inputs: tuple = ()  # Lines such as `x0 = data(...)`.
    lines: tuple = ()  # Those that define nothing mutate something.
    outputs: tuple = ()
    sizes: tuple = (0, 1)  # Of n for each call. It seeds the data, and may be in their shapes.
    dynamic: bool | None = False

    def source(self):
        names = [line.partition(" = ")[0] for line in self.inputs]
        body, made = ("".join(f"    {x}\n" for x in xs) for xs in (self.lines, self.inputs))
        return (
            f"{PRELUDE}\ndef f({', '.join(names)}):\n{body}    return [{', '.join(self.outputs)}]\n"
            f"\ndef inputs(data, n):\n{made}    return [{', '.join(names)}]\n"
        )

    def coarsest(self):
        text = " ".join(self.inputs + self.lines)
        return next((x for x in (torch.bfloat16, torch.float16) if str(x) in text), torch.float32)

    def script(self, target):
        arguments = f"{self.sizes}, Compiler({target!r}), {self.dynamic}, {self.coarsest()}"
        return f"{self.source()}\ncheck(f, inputs, {arguments})\n"

    def functions(self):
        source, module = self.source(), {"__name__": __name__}
        linecache.cache["graph.py"] = len(source), None, source.splitlines(True), "graph.py"
        exec(compile(source, "graph.py", "exec"), module)
        return module["f"], module["inputs"]

    def check(self, compiler):
        check(*self.functions(), self.sizes, compiler, self.dynamic, self.coarsest())

    def defined(self):
        return [line.partition(" = ")[0] for line in self.inputs + self.lines if _defines(line)]

    def values(self, n):
        """Every input and variable as it is at the end, by name."""
        names = self.defined()
        f, inputs = replace(self, outputs=names).functions()
        return dict(zip(names, f(*inputs(Data(n), n)), strict=True))

    def is_sound(self):
        """Whether eager torch runs it."""
        return not any(failure_of(expectations, *self.functions(), n) for n in self.sizes)

    def pruned(self):
        needed = set(self.outputs)

        def keep(lines):
            kept = []
            for line in reversed(lines):
                if not _defines(line) or line.partition(" = ")[0] in needed:
                    needed.update(_names(line))
                    kept.append(line)
            return tuple(reversed(kept))

        lines = keep(self.lines)
        return replace(self, lines=lines, inputs=keep(self.inputs))


def _defines(line):
    return re.match(r"[xv]\d+ = ", line)


def _simpler(program):
    """Programs with one thing less, the boldest first."""

    def fresh(name):
        x = values[name]
        grad = ", grad=True" * x.requires_grad
        return f"{name} = data({name[1:]}, {tuple(x.shape)}, {x.dtype}{grad})"

    inputs, lines, values = program.inputs, program.lines, program.values(program.sizes[0])
    yield from (replace(program, sizes=(n,), dynamic=False) for n in program.sizes)
    yield replace(program, inputs=tuple(line.replace(", grad=True", "") for line in inputs))
    if len(program.outputs) > 1:
        yield from (replace(program, outputs=(name,)) for name in program.outputs)
    for i, line in reversed(list(enumerate(lines))):
        name, others = line.partition(" = ")[0], lines[:i] + lines[i + 1 :]
        if not _defines(line):
            yield replace(program, lines=others)
        elif program.outputs == (name,):
            yield from (replace(program, outputs=(x,)) for x in sorted(_names(line) - {name}))
        else:
            yield replace(program, lines=others, inputs=(*inputs, fresh(name)))
    for i, line in enumerate(inputs):
        if re.match(r"\w+ = data\(.*\)[.[]", line):
            plain = fresh(line.partition(" = ")[0])
            yield replace(program, inputs=(*inputs[:i], plain, *inputs[i + 1 :]))


def shrink(program, error, compiler, seconds, failure_of=failure_of):
    """A smaller program that fails in the same way, and its error."""
    deadline, tried = time.monotonic() + seconds, {program}
    candidates = _simpler(program)
    while time.monotonic() < deadline and (candidate := next(candidates, None)):
        candidate = candidate.pruned()
        if candidate not in tried and candidate.is_sound():
            tried.add(candidate)
            found = failure_of(candidate.check, Compiler(compiler.target, compiler.backend))
            if found and symptom(found) == symptom(error):
                program, error, candidates = candidate, found, _simpler(candidate)
    return program, error
