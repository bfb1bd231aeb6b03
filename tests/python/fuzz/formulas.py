"""Random expressions, chiefly of integers. They draw on few names and few constants, so that their
parts repeat as those do that an assembler likes to fuse."""

import numpy as np

from fuzz.arithmetic import COMPARISONS, FLOATS, INTEGERS
from fuzz.dice import Dice
from fuzz.lockstep import NOTABLE

_DTYPES = {"int32": 14, "uint32": 3, "int64": 2, "uint64": 1, "float32": 1.5, "bool": 0.3}
_DTYPES |= {"int8": 0.8, "uint8": 0.8, "int16": 0.8, "uint16": 0.8, "float16": 0.5, "float64": 0.5}
_LARGE = (1000, 44100, 65536, 1000003, 2**30, 2**31 - 1, 1103515245)


class Formulas(Dice):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtypes = [self.weighted(_DTYPES) for _ in range(3)]
        self.constants = [0, *self.random.sample(NOTABLE[1:], 2), -self.pick(*NOTABLE[1:])]
        self.values = {}  # The names in scope, with their dtypes.
        self.indices = []  # Those that are made of indices alone.

    def dtype(self, among=tuple(_DTYPES)):
        usual = [dtype for dtype in self.dtypes if dtype in among]
        if usual and self.chance(0.9):
            return self.pick(*usual)
        return self.weighted({dtype: _DTYPES[dtype] for dtype in among})

    def constant(self, dtype, may_be_zero=True):
        n = (
            self.pick(*self.constants[not may_be_zero :])
            if self.chance(0.85)
            else self.pick(*_LARGE)
        )
        if dtype == "int32":
            return f"({n})" if n < 0 else str(n)
        if dtype in FLOATS:
            return f"T.{dtype}({n % 2000 / self.pick(1, 1, 2, 4)})"
        n = int(np.array(n).astype(dtype))
        return f"T.{dtype}({n or (0 if may_be_zero else 3)})"

    def name_of(self, dtype):
        """Something of that dtype that the compiler cannot know."""
        names = [name for name, own in self.values.items() if own == dtype]
        if names and self.chance(0.9):
            return self.pick(*names[-4:])
        name = self.pick(*self.values)
        return name if self.values[name] == dtype else f"T.{dtype}({name})"

    def operand(self, dtype, depth, may_be_zero=True):
        if dtype != "bool" and self.chance(0.45):
            return self.constant(dtype, may_be_zero)
        return self.formula(dtype, depth)

    def formula(self, dtype, depth):
        if dtype == "bool":
            return self.condition(depth)
        if depth <= 0 or self.chance(0.15):
            return self.name_of(dtype)
        kinds = {
            self.extreme: 3,
            self.clamp: 2.5,
            self.choice: 2,
            self.sum: 2.5,
            self.conversion: 2,
        }
        if dtype in INTEGERS:
            kinds |= {self.shift: 2, self.division: 2, self.bits: 1.5, self.mixture: 0.8}
        return self.weighted(kinds | {self.function: 1})(dtype, depth - 1)

    def extreme(self, dtype, depth):
        pair = [self.formula(dtype, depth), self.operand(dtype, depth)]
        self.random.shuffle(pair)
        return f"T.{self.pick('min', 'max')}({pair[0]}, {pair[1]})"

    def clamp(self, dtype, depth, x=None, high=None):
        x, high = x or self.formula(dtype, depth), high or self.operand(dtype, 0)
        low = (
            self.operand(dtype, 0)
            if self.chance(0.3)
            else "0"
            if dtype == "int32"
            else f"T.{dtype}(0)"
        )
        forms = [f"T.clamp({x}, {low}, {high})", f"T.max({low}, T.min({high}, {x}))"]
        forms += [f"T.max(T.max({x}, {high}), {low})"] * self.chance(0.3)
        forms += [
            f"T.if_then_else({x} < {low}, {low}, T.if_then_else({x} > {high}, {high}, {x}))"
        ] * (x in self.values)
        return self.pick(*forms)

    def choice(self, dtype, depth):
        arms = self.operand(dtype, depth), self.operand(dtype, depth)
        return f"T.if_then_else({self.condition(depth)}, {arms[0]}, {arms[1]})"

    def sum(self, dtype, depth):
        """A product of floats could be fused with a sum, and would then round otherwise."""
        op = self.pick("+", "-", "*" if dtype in INTEGERS else "+")
        return f"({self.formula(dtype, depth)} {op} {self.operand(dtype, depth, op != '*')})"

    def shift(self, dtype, depth):
        width = 8 * np.dtype(dtype).itemsize
        amount = self.pick(
            f"T.{dtype}({self.random.randrange(width)})",
            f"T.{dtype}({self.pick(1, 2, 4, width - 1)})",
            f"({self.formula(dtype, depth)} & T.{dtype}({width - 1}))",
            self.name_of(dtype),
        )
        return f"({self.formula(dtype, depth)} {self.pick('<<', '>>', '>>')} {amount})"

    def division(self, dtype, depth):
        a = self.formula(dtype, depth)
        b = self.name_of(dtype) if self.chance(0.3) else self.constant(dtype, False)
        if b in ("1", f"T.{dtype}(1)"):  # The remainder would be a constant.
            return f"({a} // {b})"
        return self.pick(
            f"({a} // {b})", f"({a} % {b})", f"T.truncdiv({a}, {b})", f"T.truncmod({a}, {b})"
        )

    def bits(self, dtype, depth):
        a = self.formula(dtype, depth)
        if dtype == "int32" and self.chance(0.3):
            return f"({a} ^ {self.index()})"
        return f"({a} {self.pick('&', '|', '^')} {self.operand(dtype, depth, False)})"

    def index(self):
        """It may pass 2**31 on its way."""
        i = self.pick(*self.indices)
        scaled = f"(({i} + {self.pick(0, 3, 50_000)}) * {self.pick(*_LARGE)}"
        return self.pick(
            i, f"{scaled} // {self.pick(*_LARGE)})", f"{scaled} % {self.pick(*_LARGE)})"
        )

    def mixture(self, dtype, depth):
        a, b = (
            self.formula(self.dtype(INTEGERS), depth),
            self.operand(self.dtype(INTEGERS), 0, False),
        )
        forms = f"{a} + {b}", f"{a} * {b}", f"T.min({a}, {b})", f"T.max({a}, {b})", f"{a} & {b}"
        return f"T.{dtype}({self.pick(*forms)})"

    def conversion(self, dtype, depth):
        other = self.pick(self.dtype(), self.weighted(_DTYPES), "bool")
        x = self.formula(other, depth)
        sizes = (np.dtype(each).itemsize for each in (dtype, other))
        if {dtype, other} <= set(INTEGERS) and len(set(sizes)) == 1 and self.chance(0.5):
            return f"T.reinterpret({x}, T.{dtype})"
        return f"T.{dtype}({x})"

    def function(self, dtype, depth):
        forms = (
            ("T.floor", "T.ceil", "T.trunc", "T.nearbyint")
            if dtype in FLOATS
            else ("~", "T.popcount")
        )
        return f"({self.pick('-', 'T.abs', 'T.abs', *forms)}({self.formula(dtype, depth)}))"

    def condition(self, depth):
        if depth > 0 and self.chance(0.25):
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick(f"({a} and {b})", f"({a} or {b})", f"({a} ^ {b})", f"(not {a})")
        op, dtype = self.pick("==", "==", "!=", *COMPARISONS), self.dtype(INTEGERS + FLOATS)
        if self.chance(0.25):
            x, high = self.name_of(dtype), self.operand(dtype, 0)
            return f"({self.clamp(dtype, 0, x, high)} {op} {self.pick(x, high, high)})"
        other = self.dtype(INTEGERS + FLOATS) if self.chance(0.15) else dtype
        return f"({self.formula(dtype, depth - 1)} {op} {self.operand(other, depth - 1)})"
