"""What a nest computes, and which cells each instance touches, in plain Python."""

import ast
import functools
import itertools
import re
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

from nest_fuzz.nests import TENSORS, For, If, Let, Local, Store, walk


@dataclass
class Instance:
    """A cell is the name of a buffer and a tuple of indices."""

    statement: str
    iteration: dict
    time: dict  # The value of each present loop, by its name.
    reads: set
    write: tuple
    homes: dict  # For each local array or name, the iteration that declared it.
    first_time: tuple = ()
    copies: dict = field(default_factory=dict)

    def copy_of(self, buffer):
        """The hidden indices that tell the copies of a temporary apart, and then some more."""
        return self.copies.get(buffer, self.first_time)


class _Anything:
    def _absorb(self, *_):
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = _absorb
    __mod__ = __or__ = __ror__ = __lt__ = __gt__ = __eq__ = __ne__ = _absorb


ANYTHING = _Anything()


def _choose(condition, *arms):
    if condition is ANYTHING:
        return ANYTHING._absorb(*(arm() for arm in arms))
    return arms[not condition]()


def _extreme(pick):
    return lambda a, b: ANYTHING if a is ANYTHING or b is ANYTHING else pick(a, b)


_LANGUAGE = SimpleNamespace(min=_extreme(min), max=_extreme(max), if_then_else=_choose)


@functools.lru_cache(4096)
def _code(expression):
    """The arms of a choice are put off, and a product of two loops is a call."""
    tree = ast.parse(expression, mode="eval")
    for node in list(ast.walk(tree)):
        match node:
            case ast.Call(ast.Attribute(attr="if_then_else"), [_, *arms]):
                node.args[1:] = (
                    ast.Lambda(ast.parse("lambda: 0").body[0].value.args, a) for a in arms
                )
            case ast.BinOp(ast.Name(), ast.Mult(), ast.Name()):
                node.left = ast.Call(ast.Name("not_affine", ast.Load()), [node.left], [])
    return compile(ast.fix_missing_locations(tree), "<nest>", "eval")


def evaluate(expression, names):
    return eval(_code(expression), {"T": _LANGUAGE} | names)


def first_contents(sizes, seed):
    rng = np.random.default_rng(seed)
    data = {name: rng.integers(-4, 5, evaluate(shape, sizes)) for name, shape in TENSORS.items()}
    data["index"] = rng.integers(-1, 7, data["index"].shape)
    data["rows"] = np.cumsum(rng.integers(0, 3, data["rows"].shape))
    return data


class _Buffer:
    def __init__(self, run, name, shape, cells=()):
        self.run, self.name, self.shape, self.cells = run, name, shape, dict(cells)

    def places(self, at):
        """The cells that these indices may name."""
        axes = zip(at if isinstance(at, tuple) else (at,), self.shape, strict=True)
        return list(
            itertools.product(*(range(n) if i is ANYTHING else [i] * (0 <= i < n) for i, n in axes))
        )

    def __getitem__(self, at):
        places = self.places(at)
        self.run.reads.update((self.name, place) for place in places)
        return self.run.read(self, places)


@dataclass
class _Scope:
    iteration: dict = field(default_factory=dict)
    time: dict = field(default_factory=dict)
    homes: dict = field(default_factory=dict)
    irregular: tuple = ()  # The loops whose bounds are not affine.
    reads: frozenset = frozenset()  # Those of the bounds and conditions around.


class Run:
    """`sizes` also has the scalar `p`. Reading a cell that nothing has written is a KeyError."""

    def __init__(self, nest, sizes, data):
        self.instances, self.reads, self.largest = [], set(), 0
        self.names, self._stands_for = sizes | {"not_affine": self.not_affine}, {}
        for name, array in data.items():
            cells = ((at, int(value)) for at, value in np.ndenumerate(array))
            self.names[name] = _Buffer(self, name, array.shape, cells)
        for name, shape in nest.temporaries.items():
            self.names[name] = _Buffer(self, name, evaluate(shape, sizes))
        self._written = {store.buffer for store in walk(nest.body, Store)}
        kept = [id(node) for node in walk(nest.body, If) if self._may_change(node.condition)]
        self._conditions = {
            node: f"condition_{n + 1}" if n else "condition" for n, node in enumerate(kept)
        }
        self._run(nest.body, _Scope())

    def result(self, tensor):
        buffer = self.names[tensor]
        return np.reshape([buffer.cells[at] for at in np.ndindex(buffer.shape)], buffer.shape)

    def read(self, buffer, places):
        return buffer.cells[places[0]] if places else 0

    def not_affine(self, value):
        return value

    def irregular_range(self, start, stop, step):
        return range(start, stop, step)

    def _may_change(self, expression):
        return not self._written.isdisjoint(re.findall(r"\w+", expression))

    def _value(self, expression):
        for name in self._stands_for.keys() & _code(expression).co_names:
            self.reads |= self._stands_for[name]
        return evaluate(expression, self.names)

    def _record(self, statement, value, cells, scope):
        reads, first_time = self.reads | scope.reads, tuple(scope.time.values())
        self.instances += (
            Instance(statement, scope.iteration, scope.time, reads, cell, scope.homes, first_time)
            for cell in cells
        )
        self.largest = max(self.largest, 0 if value is ANYTHING else abs(value))
        return value

    def _name(self, name, expression, scope):
        """A value that later stores could change gets a statement and a cell of its own."""
        value, cell = self._value(expression), (name, (0,))
        scope = replace(scope, homes=scope.homes | {name: scope.iteration})
        self.names[name] = self._record(f"let_{name}", value, [cell], scope)
        self._stands_for[name] = {cell} if self._may_change(expression) else {cell, *self.reads}
        return scope

    def _loop(self, loop, scope):
        bounds = f"{loop.start}, {loop.stop}, {loop.step}"
        is_odd = "[" in bounds or any(name in scope.irregular for name in _code(bounds).co_names)
        values = (self.irregular_range if is_odd else range)(*self._value(bounds))
        irregular, reads = scope.irregular + (loop.name,) * is_odd, scope.reads | self.reads
        for turn, i in enumerate(values):
            self.names[loop.name] = i
            iteration = scope.iteration | {loop.name: turn if "[" in loop.start else i}
            time = scope.time | {loop.name: turn if is_odd or loop.step != 1 else i}
            self._run(loop.body, _Scope(iteration, time, scope.homes, irregular, reads))

    def _branch(self, node, scope):
        name = self._conditions.get(id(node), "test")
        scope = self._name(name, node.condition, scope)
        holds, inside = self.names[name], replace(scope, reads=scope.reads | self._stands_for[name])
        _choose(
            holds, lambda: self._run(node.body, inside), lambda: self._run(node.otherwise, inside)
        )

    def _run(self, body, scope):
        for node in body:
            self.reads = set()
            match node:
                case For():
                    self._loop(node, scope)
                case If():
                    self._branch(node, scope)
                case Store(buffer, indices, value, name):
                    if places := self.names[buffer].places(self._value(indices)):
                        cells = [(buffer, at) for at in places]
                        stored = self._record(name, self._value(value), cells, scope)
                        self.names[buffer].cells[places[0]] = stored
                case Let(name, value):
                    scope = self._name(name, value, scope)
                case Local(name, size):
                    scope = replace(scope, homes=scope.homes | {name: scope.iteration})
                    self.names[name] = _Buffer(self, name, (size,))


class WorstRun(Run):
    """All that docs/loops.md lets the analysis assume where a nest is not affine.

    Such an index is anything, such a condition goes both ways, and such a loop has `turns` turns.
    """

    def __init__(self, nest, sizes, turns):
        self.turns = turns
        super().__init__(nest, sizes, first_contents(sizes, 0))

    def read(self, buffer, places):
        return ANYTHING

    def not_affine(self, value):
        return ANYTHING

    def irregular_range(self, start, stop, step):
        return [start + turn * step for turn in range(self.turns)]
