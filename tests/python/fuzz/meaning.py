"""What a program means: an interpreter of its source, which shares no code with the compiler.

The iterations of a `T.Parallel`, and elsewhere the threads, are lanes that move in step under a
mask. A value is one integer, or an array with one for each active lane.
"""

import ast
import contextlib
import functools
import itertools
import math
import operator
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuzz.memory import LIMITS, Buffer, Invalid, Region, Users, require, require_exact

POISON = 96  # Every dtype holds it.
_MOST_ELEMENTS = 1 << 24
_MOST_TURNS = 300
_RANKS = {dtype: rank for rank, dtype in enumerate(LIMITS)}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_COMBINERS = {"sum": np.add, "add": np.add, "max": np.maximum, "min": np.minimum}


class Value(NamedTuple):
    numbers: Any
    dtype: str = "int32"


@dataclass
class Tensor:
    name: str
    dtype: str
    strides: tuple | None
    offset: int  # In elements, from an aligned address.
    before: np.ndarray
    after: np.ndarray


@dataclass
class Barrier:
    count: int
    arrived: int = 0
    phase: int = 0


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class _Return(Exception):
    pass


def first_contents(name, shape):
    """Inputs are named X, indices I, outputs Y, and tensors that are updated S."""
    if name.startswith("Y"):
        return np.full(shape, POISON)
    low, high = (-1, 24) if name.startswith("I") else (-3, 4)
    return np.random.default_rng(zlib.crc32(name.encode())).integers(low, high, shape)


def constants_of(module):
    """The values of a module's names in capitals."""
    return {
        s.targets[0].id: ast.literal_eval(s.value)
        for s in module.body
        if isinstance(s, ast.Assign) and s.targets[0].id.isupper()
    }


@functools.lru_cache(1)
def meaning(source):
    """The program's tensors, before and after a call. Raises `Invalid` if that is not certain."""
    module = ast.parse(source)
    constants = constants_of(module)
    function = next(s for s in module.body if isinstance(s, ast.FunctionDef))
    machine = Machine({name: Value(n) for name, n in constants.get("SIZES", {}).items()})
    tensors = []
    for parameter in function.args.args:
        name = parameter.arg
        *sizes, dtype = map(machine.evaluate, parameter.annotation.args)
        shape, strides = [*map(machine.integers, sizes), None][:2]
        require(math.prod(shape) <= _MOST_ELEMENTS, "a tensor is too large")
        before = first_contents(name, shape)
        offset = constants.get("OFFSETS", {}).get(name, 0)
        tensors.append(Tensor(name, dtype, strides, offset, before, before.copy()))
        scope = "input" if name.startswith(("X", "I")) else "global"
        machine.names[name] = Buffer(shape, dtype, scope, tensors[-1].after.reshape(-1))
    machine.run(function.body)
    return tensors


class Machine:
    def __init__(self, names):
        self.names = names
        self.lanes, self.active = 1, np.arange(1)
        self.in_parallel = False
        self.block = 0
        self.by_block, self.by_lane = {}, {}
        self.in_flight = {}  # What each kind of wait will complete.

    # Values.

    def evaluate(self, node):
        match node:
            case ast.Constant(bool() | str()):
                return node.value
            case ast.Constant(number):
                return Value(number)
            case ast.Attribute():
                return node.attr
            case ast.Tuple(parts):
                return tuple(map(self.evaluate, parts))
            case ast.Name(name):
                require(name in self.names, f"{name} is not defined")
                value = self.names[name]
                if isinstance(value, Buffer) and value.shape == ():
                    return self.load(value, [])
                if isinstance(value, Value) and np.ndim(value.numbers):
                    require(len(value.numbers) == self.lanes, f"{name} belongs to a thread")
                    return Value(value.numbers[self.active], value.dtype)
                return value
            case ast.Subscript(buffer, indices):
                return self.load(self.evaluate(buffer), self.indices(indices))
            case ast.UnaryOp(ast.USub(), operand):
                return self.apply(operator.neg, self.evaluate(operand))
            case ast.BinOp(a, op, b):
                a, b = self.evaluate(a), self.evaluate(b)
                if isinstance(op, ast.FloorDiv | ast.Mod):
                    require(a.dtype.startswith("int") and b.numbers > 0, "a division is wrong")
                return self.apply(_OPERATORS[type(op)], a, b)
            case ast.Compare(a, [op], [b]):
                truth = self.apply(_OPERATORS[type(op)], self.evaluate(a), self.evaluate(b))
                return Value(truth.numbers, "bool")
            case ast.BoolOp(op, [a, b]):
                combine = operator.and_ if isinstance(op, ast.And) else operator.or_
                return Value(combine(self.truth(a), self.truth(b)), "bool")
            case ast.Call(ast.Attribute(attr=name), arguments, keywords):
                options = {keyword.arg: self.evaluate(keyword.value) for keyword in keywords}
                return self.call(name, arguments, options)
        raise NotImplementedError(ast.unparse(node))

    def apply(self, function, *operands):
        dtype = max((operand.dtype for operand in operands), key=_RANKS.get)
        numbers = function(*(operand.numbers for operand in operands))
        for part in (numbers, *(x.numbers for x in operands if x.dtype != dtype)):
            require_exact(part, dtype)
        return Value(numbers, dtype)

    def truth(self, node):
        value = self.evaluate(node)
        return value if isinstance(value, bool) else value.numbers != 0

    def integer(self, value):
        if isinstance(value.numbers, int):
            return value.numbers
        first = np.ravel(value.numbers)[0]
        require(value.numbers == first, "threads disagree")
        return int(first)

    def integers(self, values):
        return tuple(map(self.integer, values))

    def spread(self, numbers):
        return numbers if np.ndim(numbers) else np.full(len(self.active), numbers)

    def in_all_lanes(self, value):
        numbers = np.zeros(self.lanes, np.int64)
        numbers[self.active] = value.numbers
        return Value(numbers, value.dtype)

    # Memory.

    def indices(self, node):
        values = [*map(self.evaluate, node.elts if isinstance(node, ast.Tuple) else [node])]
        require(all(value.dtype.startswith("int") for value in values), "an index is no integer")
        return [value.numbers for value in values]

    def note(self, buffer, places, use, lanes=None):
        """Looks for races between blocks, and between lanes."""
        if buffer.scope == "input":
            return require(use is Users.read, "an input is written")
        for records, agents, matters in (
            (self.by_block, self.block, buffer.scope == "global"),
            (self.by_lane, lanes, lanes is not None),
        ):
            if matters:
                if id(buffer.cells) not in records:
                    records[id(buffer.cells)] = Users(buffer.size)
                use(records[id(buffer.cells)], places, agents)
        return None

    def locate(self, buffer, indices, use, uniform=False):
        if buffer.scope == "local":
            places = buffer.locate([*map(self.spread, indices)])[0] if indices else 0
            if buffer.copies == self.lanes:
                return self.active * buffer.size + places, self.spread(True)
            require(use is Users.read, "an iteration changes a thread's variable")
            require(buffer.cells == buffer.cells[0], "an iteration reads a thread's variable")
            return self.spread(places), self.spread(True)
        places, inside = buffer.locate([*map(self.spread, indices)])
        if use:
            self.note(buffer, places, use, None if uniform else self.active[inside])
        return places, inside

    def is_uniform(self, *numbers):
        return not self.in_parallel and not any(map(np.ndim, numbers))

    def load(self, buffer, indices):
        uniform = self.is_uniform(*indices)
        places, inside = self.locate(buffer, indices, Users.read, uniform)
        numbers = np.zeros(len(inside), np.int64)
        numbers[inside] = buffer.cells[places]
        require_exact(numbers, buffer.dtype)
        return Value(numbers[0] if uniform and buffer.scope != "local" else numbers, buffer.dtype)

    def store(self, buffer, indices, value):
        require_exact(value.numbers, buffer.dtype)
        uniform = self.is_uniform(value.numbers, *indices)
        places, inside = self.locate(buffer, indices, Users.write, uniform)
        buffer.cells[places] = self.spread(value.numbers)[inside]

    def update(self, combine, buffer, places, numbers):
        if combine is np.add:
            bounds = np.abs(buffer.cells)
            np.add.at(bounds, places, np.abs(numbers))
            require_exact(bounds[places], buffer.dtype)
        require_exact(buffer.cells[places], buffer.dtype)
        require_exact(numbers, buffer.dtype)
        combine.at(buffer.cells, places, numbers)

    def update_elements(self, combine, target, value):
        buffer = self.evaluate(target.value)
        places, inside = self.locate(buffer, self.indices(target.slice), None)
        self.update(combine, buffer, places, self.spread(value.numbers)[inside])

    def region(self, node):
        require(not self.in_parallel, "a tile operation is in a Parallel loop")
        if isinstance(node, ast.Name):
            buffer = self.evaluate(node)
            return Region(buffer, [0] * len(buffer.shape), buffer.shape)
        buffer, origin, extents = self.evaluate(node.value), [], []
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]

        def bound(part, otherwise):
            return self.integer(self.evaluate(part)) if part else otherwise

        for part, extent in zip(parts, buffer.shape, strict=True):
            is_slice = isinstance(part, ast.Slice)
            origin.append(bound(part.lower if is_slice else part, 0))
            extents.append(bound(part.upper, extent) - origin[-1] if is_slice else None)
        return Region(buffer, origin, extents)

    def read(self, region):
        places, inside = region.locate()
        self.note(region.buffer, places, Users.read)
        numbers = np.zeros(len(inside), np.int64)
        numbers[inside] = region.buffer.cells[places]
        require_exact(numbers, region.buffer.dtype)
        return numbers.reshape(region.shape)

    def write(self, region, numbers, wait=None):
        """With `wait`, the region is unset until that wait."""
        require(np.squeeze(numbers).shape == tuple(n for n in region.shape if n > 1), "bad shape")
        require_exact(numbers, region.buffer.dtype)
        places, inside = region.locate()
        self.note(region.buffer, places, Users.write)
        region.buffer.cells[places] = numbers.reshape(-1)[inside]
        if wait:
            region.buffer.forget(places)
            self.in_flight.setdefault(wait, []).append((region, numbers))

    def complete(self, wait):
        for region, numbers in self.in_flight.pop(wait, []):
            self.write(region, numbers)

    # Statements.

    def run(self, body):
        outer = dict(self.names)
        try:
            for statement in body:
                if not self.in_parallel:
                    self.by_lane = {}
                self.execute(statement)
        finally:
            self.names = outer

    def run_where(self, truth, body):
        outer, self.active = self.active, self.active[self.spread(truth)]
        try:
            if len(self.active):
                self.run(body)
        except (_Break, _Continue, _Return):
            require(len(self.active) == len(outer), "only some lanes leave")
            raise
        finally:
            self.active = outer

    def bind(self, target, values):
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        self.names.update((n.id, Value(v)) for n, v in zip(names, values, strict=True))

    def execute(self, statement):
        match statement:
            case ast.Assign([target], value):
                self.assign(target, value)
            case ast.AugAssign(target, op, value):
                self.assign(target, ast.BinOp(target, op, value))
            case ast.Expr(call):
                self.evaluate(call)
            case ast.If(test, body, orelse):
                truth = self.truth(test)
                self.run_where(truth, body)
                self.run_where(np.logical_not(truth), orelse)
            case ast.For(target, ast.Call(ast.Attribute(attr="Parallel"), extents), body):
                self.parallel(target, self.integers(map(self.evaluate, extents)), body)
            case ast.For(target, ast.Call(args=bounds), body):
                turns = range(*self.integers(map(self.evaluate, bounds)))
                self.repeat((self.bind(target, [turn]) for turn in turns), body)
            case ast.While(test, body):
                self.repeat(iter(lambda: self.integer(Value(self.truth(test))), 0), body)
            case ast.With([ast.withitem(ast.Call(ast.Attribute(attr="ws"), groups))], body):
                members = np.isin(self.active // 128, self.integers(map(self.evaluate, groups)))
                self.run_where(members, body)
            case ast.With([ast.withitem(ast.Call(args=grid, keywords=[threads]), target)], body):
                self.lanes = self.integer(self.evaluate(threads.value))
                self.launch(target, self.integers(map(self.evaluate, grid)), body)
            case ast.Break():
                raise _Break
            case ast.Continue():
                raise _Continue
            case _:
                raise NotImplementedError(ast.unparse(statement))

    def assign(self, target, node):
        if isinstance(target, ast.Subscript):
            buffer = self.evaluate(target.value)
            if buffer.scope not in _COMBINERS or not self.in_parallel:
                return self.store(buffer, self.indices(target.slice), self.evaluate(node))
            old, new = (node.left, node.right) if buffer.scope == "sum" else node.args
            require(ast.unparse(old) == ast.unparse(target), "a reducer is not updated")
            return self.update_elements(_COMBINERS[buffer.scope], target, self.evaluate(new))
        value = self.evaluate(node)
        if isinstance(value, Value) and isinstance(self.names.get(target.id), Buffer):
            return self.store(self.names[target.id], [], value)
        varies = isinstance(value, Value) and np.ndim(value.numbers)
        self.names[target.id] = self.in_all_lanes(value) if varies else value
        return None

    def repeat(self, turns, body):
        for count, _ in enumerate(turns):
            require(count < _MOST_TURNS, "a loop does not end")
            try:
                with contextlib.suppress(_Continue):
                    self.run(body)
            except _Break:
                break

    def parallel(self, target, extents, body):
        require(not self.in_parallel and min(extents) > 0, "a Parallel loop is wrong")
        outer = self.lanes, self.active, dict(self.names)
        self.lanes, self.in_parallel = math.prod(extents), True
        self.active = np.arange(self.lanes)
        self.bind(target, np.unravel_index(self.active, extents))
        self.run(body)
        (self.lanes, self.active, self.names), self.in_parallel = outer, False

    def launch(self, target, grid, body):
        self.active, self.by_block = np.arange(self.lanes), {}
        for number, point in enumerate(itertools.product(*map(range, grid))):
            self.block = number
            self.bind(target, point)
            with contextlib.suppress(_Return):
                self.run(body)
            require(not self.in_flight, "something is never awaited")

    # The functions of `T`.

    def call(self, name, nodes, options):
        kind, _, op = name.partition("_")
        if kind == "reduce":
            return self.reduce(op, *map(self.region, nodes), **options)
        if kind == "atomic":
            return self.atomic(_COMBINERS[op], *nodes)
        if name == "if_then_else":
            return self.choose(*nodes)
        if name == "fill":
            return self.fill(self.region(nodes[0]), self.evaluate(nodes[1]))
        if on_regions := getattr(self, f"tile_{name}", None):
            return on_regions(*map(self.region, nodes), **options)
        return getattr(self, f"t_{name}")(*map(self.evaluate, nodes), **options)

    def choose(self, test, *arms):
        truth, outer = self.truth(test), self.active
        if not np.ndim(truth):
            return self.evaluate(arms[not truth])
        numbers, dtypes = np.zeros(len(outer), np.int64), []
        for arm, chosen in zip(arms, (truth, ~truth), strict=True):
            self.active = outer[chosen]
            numbers[chosen], dtype = self.evaluate(arm)
            dtypes.append(dtype)
        self.active = outer
        return Value(numbers, max(dtypes, key=_RANKS.get))

    def fill(self, region, value):
        self.write(region, np.full(region.shape, self.integer(value)))

    def atomic(self, combine, target, source):
        if not isinstance(source, ast.Name) or isinstance(self.evaluate(source), Value):
            return self.update_elements(combine, target, self.evaluate(source))
        source = self.region(source)
        region = self.region(target).spanning(source)
        require(region.shape == source.shape, "bad shape")
        places, inside = region.locate()
        return self.update(combine, region.buffer, places, self.read(source).reshape(-1)[inside])

    def reduce(self, op, source, out, dim, clear=True):
        numbers, axis = self.read(source), self.integer(dim)
        combine = _COMBINERS[op.removeprefix("abs")]
        bound = np.abs(numbers).sum(axis) if op == "sum" else np.abs(numbers).max(axis)
        result = combine.reduce(np.abs(numbers) if op == "absmax" else numbers, axis)
        require(out.shape == (result.shape or (1,)), "bad shape")
        if not clear:
            old = self.read(out)
            require(op != "absmax" or old >= 0, "the old value may or may not lose its sign")
            bound, result = bound + np.abs(old) * (op == "sum"), combine(result, old)
        require_exact(bound, out.buffer.dtype)
        self.write(out, np.asarray(result))

    def tile_clear(self, region):
        self.fill(region, Value(0))

    def tile_copy(self, source, destination, wait=None):
        self.write(destination.spanning(source), self.read(source.spanning(destination)), wait)

    def tile_async_copy(self, source, destination):
        self.tile_copy(source, destination, "copies")

    def tile_tma_copy(self, source, destination, barrier):
        self.tile_copy(source, destination, id(barrier))

    def tile_gemm(self, a, b, c, transpose_A=False, transpose_B=False, wait=None, **options):
        x, y = self.read(a).astype(float), self.read(b).astype(float)
        x, y = x.T if transpose_A else x, y.T if transpose_B else y
        require(x.shape[1] == y.shape[0] and c.shape == (x.shape[0], y.shape[1]), "bad shape")
        clear = options.get("clear_accum", False)
        old = 0 if (clear if isinstance(clear, bool) else self.integer(clear)) else self.read(c)
        bound = np.abs(x) @ np.abs(y) + np.abs(old)
        require_exact(bound, c.buffer.dtype)
        # TF32 has the digits of float16, and tensor cores sum 8-bit floats with few more.
        for part in (x, y, bound) if a.buffer.dtype.startswith("float8") else (x, y):
            require_exact(part, "float16")
        self.write(c, (x @ y).astype(np.int64) + old, wait)

    def tile_wgmma_gemm(self, *operands, **options):
        self.tile_gemm(*operands, wait="products", **options)

    def tile_cumsum(self, source, destination=None, *, dim, reverse=False, combine=np.add):
        numbers, axis, out = self.read(source), self.integer(dim), destination or source
        require_exact(combine.reduce(np.abs(numbers), axis), out.buffer.dtype)
        turn = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
        self.write(out, turn(combine.accumulate(turn(numbers), axis)))

    def tile_cummax(self, *regions, **options):
        self.tile_cumsum(*regions, combine=np.maximum, **options)

    def tile_sort(self, tile, *, dim, descending):
        sign = -1 if descending else 1
        self.write(tile, sign * np.sort(sign * self.read(tile), self.integer(dim)))

    def tile_top_k(self, source, values, places, *, dim):
        numbers, axis = self.read(source), self.integer(dim)
        order = np.argsort(-numbers, axis, "stable").take(range(values.shape[axis]), axis)
        self.write(values, np.take_along_axis(numbers, order, axis))
        self.write(places, order)

    def tile_argmin(self, source, places, *, dim):
        self.write(places, self.read(source).argmin(self.integer(dim)))

    def tile_argmax(self, source, places, *, dim):
        self.write(places, self.read(source).argmax(self.integer(dim)))

    def tile_histogram(self, source, counts):
        numbers = self.read(source).reshape(-1, 1)
        self.write(counts, (numbers == np.arange(counts.shape[0])).sum(0))

    def t_alloc_shared(self, shape, dtype):
        return Buffer(self.integers(shape), dtype, "tile")

    t_alloc_fragment = t_alloc_shared

    def t_alloc_reducer(self, shape, dtype, op):
        return Buffer(self.integers(shape), dtype, op)

    def t_alloc_local(self, shape, dtype):
        return Buffer(self.integers(shape), dtype, "local", copies=self.lanes)

    def t_alloc_var(self, dtype, init):
        variable = self.t_alloc_local((), dtype)
        self.store(variable, [], init)
        return variable

    def t_alloc_barrier(self, count):
        return Barrier(self.integer(count))

    def t_reshape(self, buffer, shape):
        view = Buffer(self.integers(shape), buffer.dtype, buffer.scope, buffer.cells)
        require(view.size == buffer.size, "bad shape")
        return view

    def t_barrier_arrive(self, barrier):
        barrier.arrived += len(self.active)

    def t_barrier_wait(self, barrier, parity):
        if barrier.arrived != barrier.count or self.integer(parity) != barrier.phase:
            raise Invalid("a wait does not match the arrivals")
        barrier.arrived, barrier.phase = 0, 1 - barrier.phase
        self.complete(id(barrier))

    def t_ptx_wait_group(self, pending):
        require(self.integer(pending) == 0, "copies stay in flight")
        self.complete("copies")

    def t_wait_wgmma(self, pending):
        require(self.integer(pending) == 0, "products stay in flight")
        self.complete("products")

    def t_thread_return(self):
        raise _Return

    def t_sync_threads(self):
        require(len(self.active) == self.lanes, "a thread misses a barrier")

    def t_finalize_reducer(self, reducer):
        pass

    def t_get_thread_binding(self):
        return Value(self.active)

    def t_cast(self, value, dtype):
        require_exact(value.numbers, dtype)
        return Value(value.numbers, dtype)

    def t_max(self, a, b):
        return self.apply(np.maximum, a, b)

    def t_min(self, a, b):
        return self.apply(np.minimum, a, b)

    def t_abs(self, value):
        return self.apply(np.abs, value)

    def shuffle(self, value, lanes):
        sources = self.active // 32 * 32 + lanes
        require(len(self.active) % 32 == 0 and np.isin(sources, self.active), "a lane is missing")
        return Value(self.in_all_lanes(value).numbers[sources], value.dtype)

    def t_shfl_sync(self, value, lane):
        return self.shuffle(value, lane.numbers % 32)

    def t_shfl_xor(self, value, bits):
        return self.shuffle(value, self.active % 32 ^ bits.numbers)

    def t_shfl_down(self, value, delta):
        lane = self.active % 32
        return self.shuffle(value, np.where(lane + delta.numbers < 32, lane + delta.numbers, lane))

    def t_warp_reduce_sum(self, value):
        for bit in (16, 8, 4, 2, 1):
            value = self.apply(np.add, value, self.t_shfl_xor(value, Value(bit)))
        return value
