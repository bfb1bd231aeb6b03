"""The meaning of programs of single threads: NumPy takes all threads through each line at once."""

import ast
import functools
import zlib
from dataclasses import dataclass

import numpy as np

from fuzz import arithmetic
from fuzz.memory import Invalid

POISON = 0x55
_SYMBOLS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "&",
    ast.Or: "|",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Not: "~",
}
NOTABLE = (0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 32767, 65535)


def first_contents(name, shape, dtype, seed):
    """An output is poisoned.

    An input has numbers near those that programs name, small ones, extremes, and any bits.
    """
    if name.startswith("Y"):
        return np.full(shape, POISON).astype(dtype)
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if dtype == "bool":
        return random.random(shape) < 0.5
    near = random.choice(NOTABLE, shape) * random.choice([1, 1, -1], shape) + random.integers(
        -1, 2, shape
    )
    if dtype in arithmetic.FLOATS:
        near, limits = near + random.choice([0, 0, 0.5, 0.25], shape), np.finfo(dtype)
        # A compiler may fuse `x + x` with a sum, as a product, and so miss its overflow.
        huge = limits.max if dtype == "float16" else limits.max / 1024
        edges = [
            np.nan,
            np.inf,
            -np.inf,
            huge,
            -huge,
            limits.smallest_subnormal,
            2.0**31,
            2.0**63,
        ]
    else:
        limits = np.iinfo(dtype)
        edges = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1]
    bits = np.frombuffer(random.bytes(near.size * np.dtype(dtype).itemsize), dtype).reshape(shape)
    kinds = [near.astype(dtype), random.integers(-100, 100, shape).astype(dtype)]
    kinds += [random.choice(np.array(edges, dtype), shape), bits]
    return np.choose(random.choice(4, shape, p=[0.45, 0.25, 0.12, 0.18]), kinds)


@dataclass
class _Array:
    """Its first axis is that of the owners: the grid, the blocks or the threads."""

    elements: np.ndarray
    scope: str
    is_set: np.ndarray


class _Kernel:
    def __init__(self, statement, tensors):
        launch = statement.items[0].context_expr
        self.blocks, self.threads = launch.args[0].value, launch.keywords[0].value.value
        self.names, self.block_name = dict(tensors), statement.items[0].optional_vars.id
        self.spread(self.threads)
        self.run(statement.body)

    def spread(self, count):
        """From now on, each block has so many threads or iterations."""
        self.lanes = np.arange(self.blocks * count)
        self.block, self.within = np.divmod(self.lanes, count)
        self.active = np.ones(len(self.lanes), bool)
        self.names[self.block_name] = arithmetic.index(self.block)

    def run(self, statements):
        for statement in statements:
            getattr(self, f"run_{type(statement).__name__}")(statement)

    def among(self, chosen, work):
        """Those who break stay inactive."""
        others = self.active & ~chosen
        self.active = self.active & chosen
        result = work()
        self.active = self.active | others
        return result

    def run_If(self, s):
        holds = self.value(s.test).array
        self.among(holds, lambda: self.run(s.body))
        self.among(~holds, lambda: self.run(s.orelse))

    def run_Break(self, _):
        self.active = np.zeros_like(self.active)

    def run_While(self, s):
        before = self.active
        for _ in range(100):
            self.active = self.active & self.value(s.test).array
            if not self.active.any():
                self.active = before
                return
            self.run(s.body)
        raise Invalid("an endless loop")

    def run_For(self, s):
        extents = [self.value(argument).array for argument in s.iter.args]
        if getattr(s.iter.func, "attr", None) == "Parallel":
            shape = [int(extent[0]) for extent in extents]
            self.spread(np.prod(shape))
            names = [name.id for name in getattr(s.target, "elts", [s.target])]
            self.names |= zip(
                names, map(arithmetic.index, np.unravel_index(self.within, shape)), strict=True
            )
            self.run(s.body)
            return self.spread(self.threads)
        before = self.active
        for turn in range(min(np.where(before, extents[0], 0).max(), 1000)):
            self.active = self.active & (turn < extents[0])
            self.names[s.target.id] = arithmetic.index(np.array([turn]))
            self.run(s.body)
        self.active = before
        return None

    def run_Assign(self, s):
        target = s.targets[0]
        if isinstance(target, ast.Subscript):
            return self.store(*self.element(target), self.value(s.value))
        known, value = self.names.get(target.id), self.value(s.value)
        if isinstance(known, _Array) and not isinstance(value, _Array):
            return self.store(known, self.owners(known, 0), value)
        self.names[target.id] = value
        return None

    def run_Expr(self, s):
        if s.value.func.attr not in ("copy", "async_copy"):
            return  # Barriers, waits and layouts change no value.
        source, destination = s.value.args
        tile = self.names[(destination if isinstance(destination, ast.Name) else source).id]
        outer = source if isinstance(source, ast.Subscript) else destination
        tensor, (_, row, column) = self.element(outer)
        rows, columns = (1, *tile.elements.shape[1:])[-2:]
        for block in range(self.blocks):
            top, left = row[block * self.threads], column[block * self.threads]
            part = tensor.elements[0, top : top + rows, left : left + columns]
            if outer is source:
                values = arithmetic.converted(arithmetic.data(part), tile.elements.dtype.name)
                tile.elements[block], tile.is_set[block] = (
                    values.reshape(tile.elements.shape[1:]),
                    True,
                )
            elif tile.is_set[block].all():
                part[...] = arithmetic.converted(
                    arithmetic.data(tile.elements[block]), part.dtype.name
                )
            else:
                raise Invalid("an unset element is read")

    def owners(self, array, *indices):
        owner = {"tensor": 0, "shared": self.block, "fragment": self.block}.get(
            array.scope, self.lanes
        )
        return tuple(np.broadcast_arrays(owner, *indices, self.lanes)[:-1])

    def element(self, e):
        array = self.names[e.value.id]
        indices = (self.value(i).array.astype("int64") for i in getattr(e.slice, "elts", [e.slice]))
        return array, self.owners(array, *indices)

    def inside(self, array, at):
        sizes = array.elements.shape
        inside = np.logical_and.reduce([(i >= 0) & (i < n) for i, n in zip(at, sizes, strict=True)])
        if array.scope != "tensor" and (self.active & ~inside).any():
            raise Invalid("an overrun")
        return inside & self.active

    def store(self, array, at, value):
        chosen = self.inside(array, at)
        values = np.broadcast_to(
            arithmetic.converted(value, array.elements.dtype.name), chosen.shape
        )
        at = tuple(i[chosen] for i in at)
        array.elements[at], array.is_set[at] = values[chosen], True

    def load(self, array, at):
        chosen = self.inside(array, at)
        at = tuple(i[chosen] for i in at)
        if not array.is_set[at].all():
            raise Invalid("an unset element is read")
        values = np.zeros(chosen.shape, array.elements.dtype)
        values[chosen] = array.elements[at]
        return arithmetic.data(values)

    def value(self, e):
        match e:
            case ast.Name(name):
                known = self.names[name]
                return (
                    self.load(known, self.owners(known, 0)) if isinstance(known, _Array) else known
                )
            case ast.Constant(number):
                return arithmetic.literal(number)
            case ast.UnaryOp(ast.USub(), ast.Constant(number)):
                return arithmetic.literal(-number)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) | ast.BoolOp(op, [a, b]):
                return arithmetic.binary(_SYMBOLS[type(op)], self.value(a), self.value(b))
            case ast.Call(ast.Attribute(attr=name), arguments):
                return self.call(name, arguments)
            case ast.Subscript():
                return self.load(*self.element(e))
            case ast.UnaryOp(op, x):
                return arithmetic.unary(_SYMBOLS[type(op)], self.value(x))
        raise Invalid(ast.unparse(e))

    def call(self, name, arguments):
        if name.startswith("alloc_") or name in ("view", "Fragment"):
            return self.declare(name.removeprefix("alloc_"), arguments)
        if name == "get_thread_binding":
            return arithmetic.index(self.within)
        if name == "reinterpret":
            x = self.value(arguments[0])
            return arithmetic.data(arithmetic.converted(x, x.dtype).view(arguments[1].attr))
        values = [self.value(argument) for argument in arguments]
        if name in arithmetic.DTYPES:
            return arithmetic.cast(*values, name)
        if name == "if_then_else":
            return arithmetic.choose(*values)
        if name == "clamp":
            return arithmetic.binary("min", arithmetic.binary("max", *values[:2]), values[2])
        if name == "shfl_xor":
            own = np.broadcast_to(
                arithmetic.converted(values[0], values[0].dtype), self.lanes.shape
            )
            return arithmetic.data(own[self.lanes ^ values[1].array])
        return (arithmetic.unary if len(values) == 1 else arithmetic.binary)(name, *values)

    def declare(self, kind, arguments):
        if kind == "Fragment":
            return None
        dtype = arguments[-1].attr
        shape = (1,) if kind == "var" else ast.literal_eval(arguments[-2])
        if kind == "view":
            of = self.names[arguments[0].id]
            elements = of.elements.view(dtype).reshape(-1, *shape)
            is_set = np.broadcast_to(of.is_set.all(1, keepdims=True), elements.shape)
            return _Array(elements, of.scope, is_set)
        shape = (len(self.lanes) if kind in ("var", "local") else self.blocks, *shape)
        return _Array(np.zeros(shape, dtype), kind, np.full(shape, kind == "var"))


@functools.lru_cache(1)
def meaning(source, seed):
    """The name of each tensor, with its contents before a call and after."""
    function = next(s for s in ast.parse(source).body if isinstance(s, ast.FunctionDef))
    before, tensors = {}, {}
    with np.errstate(all="ignore"):
        for parameter in function.args.args:
            name, (shape, dtype) = parameter.arg, parameter.annotation.args
            before[name] = first_contents(name, ast.literal_eval(shape), dtype.attr, seed)
            elements = before[name][None].copy()
            tensors[name] = _Array(elements, "tensor", np.ones(elements.shape, bool))
        for kernel in function.body:
            _Kernel(kernel, tensors)
    return [(name, before[name], tensors[name].elements[0]) for name in before]
