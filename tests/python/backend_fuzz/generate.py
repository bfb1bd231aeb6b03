"""Writes a random program, line by line. A line stays if eager torch runs it at every size."""

import math
import re
from dataclasses import replace

import torch
from fuzz.dice import Dice

from backend_fuzz.agreement import FLOOR, in_float64
from backend_fuzz.programs import Program

MOST_ELEMENTS = 200_000
MOST_TO_MULTIPLY = 3000  # For operations whose result may be far larger than their operand.
SIZES = {1: 5, 2: 6, 3: 6, 4: 5, 5: 3, 6: 2, 7: 2, 8: 4, 12: 1, 16: 3, 17: 1, 32: 1, 33: 1, 64: 1}
LONG_SIZES = 257, 1000, 1024, 4099, 8192, 20011, 65536
FLOATS = torch.float32, torch.bfloat16, torch.float16, torch.float64
INTEGERS = torch.int64, torch.int32, torch.bool, torch.int8, torch.uint8, torch.int16

SMOOTH = (
    *("{}.sin()", "{}.cos()", "{}.tanh()", "{}.sigmoid()", "{}.erf()", "{}.atan()", "-{}"),
    *("F.gelu({})", "F.gelu({}, approximate='tanh')", "F.silu({})", "F.softplus({})"),
    *("{}.tanh().exp()", "({}.square() + 1).log()", "({}.square() + 1).rsqrt()", "{} ** 2"),
    *("({}.square() + 1) ** 1.5", "{} * 0.5", "{} + 1", "2 - {}", "{} * 3", "{} / 3"),
)
# These jump, or their gradients do, so they are only for values without rounding errors.
SHARP = (
    *("{}.relu()", "{}.abs()", "{}.floor()", "{}.round()", "{}.sign()", "{}.clamp(-1, 1)"),
    *("F.leaky_relu({}, 0.25)", "{} > 0", "{} == 1", "{} % 3", "{} // 2", "{}.fmod(2)", "~{}"),
    *("{}.div(-3, rounding_mode='trunc')", "{}.logical_not()", "{}.long() >> 1"),
)
SMOOTH_PAIRS = (
    *("{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} * {}", "{} / ({}.square() + 1)"),
    *("torch.add({}, {}, alpha=2)", "F.silu({}) * {}", "torch.lerp({}, {}, 0.25)"),
)
SHARP_PAIRS = (
    *("torch.maximum({}, {})", "torch.minimum({}, {})", "{} < {}", "{} != {}", "{} & {}"),
    *("{} ^ {}", "torch.logical_or({}, {})"),
)
WEIGHTS = {
    "unary": 10,
    "binary": 16,
    "choose": 3,
    "cast": 4,
    "create": 2,
    "view": 20,
    "reshape": 7,
    "copy": 7,
    "join": 5,
    "reduce": 11,
    "normalise": 5,
    "scan": 2,
    "matmul": 5,
    "convolve": 3,
    "pool": 2,
    "attend": 1,
    "gather": 5,
    "scatter": 4,
}


class Unfit(Exception):
    """The values at hand do not suit the chosen operation."""


def need(condition):
    if not condition:
        raise Unfit


def _overlaps_itself(x):
    reach = 1
    for step, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


class Value:
    """A variable, with its tensor for each n and their twins in float64."""

    def __init__(self, name, tensors, twins):
        self.name, self.tensors, self.twins = name, tensors, twins
        self.dtype, self.rank = tensors[0].dtype, tensors[0].ndim
        self.least = [min(sizes) for sizes in zip(*(x.shape for x in tensors), strict=True)]
        self.is_small = max(x.numel() for x in tensors) <= MOST_TO_MULTIPLY

    def __str__(self):
        return self.name

    @property
    def exact(self):
        return all(
            map(torch.equal, (x.double() for x in self.tensors), (x.double() for x in self.twins))
        )

    def is_tame(self):
        for x, twin in zip(self.tensors, self.twins, strict=True):
            if x.numel() > MOST_ELEMENTS or x.ndim > 6 or x.ndim != self.rank:
                return False
            if x.numel():
                size = float(twin.detach().double().abs().max())
                error = float((x.detach().double() - twin.detach().double()).abs().max())
                if not (size < 3e4 and error <= 4 * FLOOR[torch.bfloat16] * max(size, 1)):
                    return False
        return True

    def shares_memory(self, other):
        return any(map(torch._C._is_alias_of, self.tensors, other.tensors))


class Writer(Dice):
    """Each method in WEIGHTS gives an expression. A size is a number, or a formula of n."""

    def __init__(self, seed):
        super().__init__(seed)
        self.between = self.random.randint
        self.grad, self.mixed = self.chance(0.35), self.chance(0.35)
        self.dtype = self.weighted(dict(zip(FLOATS, (14, 3, 2, 1), strict=True)))
        self.weights = WEIGHTS | {"mutate": 18 * self.chance(0.35)}
        self.zeros = 0.15 * self.chance(0.08)
        self.program, self.values, self.hidden = Program(), {}, set()
        if self.chance(0.2):
            sizes = self.random.sample((2, 3, 4, 6, 7, 8, 9, 16, 24, 33, 130, 1030), 3)
            self.program = Program(sizes=tuple(sizes), dynamic=self.pick(True, None))

    # Choices.

    def size(self):
        return 0 if self.chance(self.zeros) else self.weighted(SIZES)

    def any_dtype(self):
        return self.pick(*FLOATS, *INTEGERS) if self.mixed and self.chance(0.5) else self.dtype

    def value(self, fits=lambda x: True):
        """The latest are the likeliest."""
        found = [x for x in self.values.values() if x.name not in self.hidden and fits(x)]
        need(found)
        return found[max(-len(found), -1 - int(self.random.expovariate(0.6)))]

    def ranked(self, least=1):
        return self.value(lambda x: x.rank >= least)

    def real(self, least=1):
        return self.value(lambda x: x.rank >= least and x.dtype.is_floating_point)

    def axis(self, x):
        return self.random.randrange(x.rank)

    def axes(self, x):
        return tuple(self.random.sample(range(x.rank), self.between(1, x.rank)))

    def shape(self, x):
        """As `inputs` can spell it."""

        def formula(sizes):
            (n, m), (a, b) = self.program.sizes[:2], sizes[:2]
            slope = (a - b) // (n - m)
            need(sizes == [a + slope * (k - n) for k in self.program.sizes])
            return f"{slope} * n + {a - slope * n}".removeprefix("1 * ").removesuffix(" + 0")

        columns = ([t.shape[d] for t in x.tensors] for d in range(x.rank))
        return [sizes[0] if len(set(sizes)) == 1 else formula(sizes) for sizes in columns]

    # Inputs.

    def add_input(self, text, hidden=False):
        key = len(self.program.defined())
        line = f"x{key} = {text.replace('KEY', str(key))}"
        self.program = replace(self.program, inputs=(*self.program.inputs, line))
        (self.hidden.add if hidden else self.hidden.discard)(f"x{key}")
        return f"x{key}"

    def fresh(self, shape, dtype=None):
        """An input, which may lie in its memory in some other way."""
        dtype, shape, view = dtype or self.any_dtype(), list(shape), ""
        need(math.prod(eval(spell(shape), {"n": max(self.program.sizes)})) <= MOST_ELEMENTS)
        if shape and self.chance(0.3):
            d, order = self.random.randrange(len(shape)), list(range(len(shape)))
            self.random.shuffle(order)
            how = self.pick("permuted", "permuted", "stepped", "offset", "expanded")
            if how == "permuted":
                view = f".permute({[order.index(i) for i in range(len(shape))]})"
                shape = [shape[i] for i in order]
            elif how == "expanded":
                view, shape[d] = f".expand({spell(shape)})", 1
            else:
                view = f"[{':, ' * d}{'::2' if how == 'stepped' else '1:-2'}]"
                shape[d] = f"2 * ({shape[d]})" if how == "stepped" else f"{shape[d]} + 3"
        grad = self.grad and dtype.is_floating_point and self.chance(0.8)
        if grad and self.weights["mutate"] and self.chance(0.5):
            view = ".clone()" + view  # A leaf cannot be mutated.
        return self.add_input(f"data(KEY, {spell(shape)}, {dtype}{', grad=True' * grad}){view}")

    def indices(self, shape, high, negative=False):
        low = f"-({high})" if negative else 0
        return self.add_input(f"data.indices(KEY, {spell(shape)}, {low}, {high})", hidden=True)

    def distinct(self, count, high):
        return self.add_input(f"data.distinct(KEY, {count}, {high})", hidden=True)

    def partner(self, x, dtype=None, fits=lambda y: True):
        """Something that broadcasts to x."""

        def broadcasts(y):
            pairs = zip(reversed(x.least), reversed(y.least), strict=False)
            return (
                y is not x and y.rank <= x.rank and all(b in (1, a) for a, b in pairs) and fits(y)
            )

        if self.chance(0.7) and any(map(broadcasts, self.values.values())):
            return self.value(broadcasts)
        shape = [1 if self.chance(0.25) else size for size in self.shape(x)]
        return self.fresh(shape[self.between(0, x.rank) * self.chance(0.4) :], dtype)

    def start(self):
        shape = [self.size() for _ in range(self.weighted({0: 1, 1: 4, 2: 12, 3: 12, 4: 8, 5: 1}))]
        if shape and self.program.dynamic is not False:
            for _ in range(self.pick(1, 1, 2)):
                shape[self.random.randrange(len(shape))] = self.pick("n", "n", "2 * n", "n + 1")
        elif shape and self.chance(0.12):
            shape = [min(size, 3) for size in shape]
            shape[self.random.randrange(len(shape))] = self.pick(*LONG_SIZES)
        name = self.fresh(shape)
        if shape and self.program.dynamic is False and self.chance(0.06):
            self.add_input(name + self.pick("", "[1:]", "[..., ::2]", ".transpose(0, -1)"))

    # Operations.

    def unary(self):
        x = self.value()
        return self.pick(*SHARP if x.exact and self.chance(0.5) else SMOOTH).format(x)

    def binary(self):
        x = self.value()
        sharp = x.exact and self.chance(0.3)
        pair = [x, self.partner(x, fits=lambda y: y.exact or not sharp)]
        if not sharp and x.rank and self.chance(0.12) and x.is_small:
            pair = [f"{x}.unsqueeze(-1)", f"{x}.unsqueeze({self.axis(x)})"]
        self.random.shuffle(pair)
        return self.pick(*SHARP_PAIRS if sharp else SMOOTH_PAIRS).format(*pair)

    def mask(self, x):
        return f"{self.partner(x, self.pick(torch.bool, None), lambda y: y.exact)} > 0"

    def choose(self):
        x = self.value()
        if self.chance(0.4):
            return f"{x}.masked_fill({self.mask(x)}, 1)"
        return f"torch.where({self.mask(x)}, {x}, {self.partner(x)})"

    def cast(self):
        x = self.value()
        dtype = self.pick(*FLOATS, *INTEGERS) if self.mixed else self.pick(self.dtype, FLOATS[0])
        if not dtype.is_floating_point:
            need(x.exact)
            if x.dtype.is_floating_point and dtype != torch.bool:
                return f"{x}.long().to({dtype})"  # A float out of range has no defined result.
        return f"{x}.to({dtype}, copy=True)"  # So that it is a copy in float64 too.

    def create(self):
        x = self.ranked()
        need(x.is_small)
        count = f"torch.arange({x}.shape[-1], device={x}.device)"
        return self.pick(
            f"{x} + {count} % 5",
            f"{x} * ({count}[:, None] >= {count})",
            f"torch.full_like({x}, 2)",
            f"{x}.new_zeros({x}.shape[1:])",
            f"{x} * {x}.shape[{self.axis(x)}]",
            f"{x} + torch.tensor([1, -2, 3], device={x}.device)[{count} % 3]",
        )

    def part(self, x):
        """The subscript for a part of x."""

        def subscript(size):
            if size and self.chance(0.2):
                return str(self.between(-size, size - 1))
            first = self.between(0, size // 2)
            end = self.pick(
                "", "", -1 if size > first + 1 else "", self.between(first + 1, size + 1)
            )
            return self.pick(":", f"{first or ''}:{end}", f"{first or ''}:{end}:{self.pick(2, 3)}")

        return f"[{', '.join(map(subscript, x.least[: self.between(1, x.rank)]))}]"

    def view(self):
        x = self.ranked()
        d, e, order = self.axis(x), self.axis(x), self.random.sample(range(x.rank), x.rank)
        size, which = x.least[d], self.pick(0, -1)
        some, spread = self.between(1, max(size, 1)), [-1] * x.rank
        spread.insert(d, self.pick(2, 3, 8))
        return x.name + self.pick(
            *[self.part(x)] * 4,
            *[f".permute({order})", f".transpose({d}, {e})"] * 2,
            f".unsqueeze({d})",
            f".unsqueeze({d}).expand({spread})",
            f".squeeze({d})",
            f".unfold({d}, {min(some, 4)}, {self.pick(1, 2, 3)})",
            f".split({max(some, size // 4)}, {d})[{which}]",
            f".chunk({self.pick(2, 3)}, {d})[{which}]",
            f".diagonal({self.pick(0, 0, 1, -1)}, {d}, {e})",
            ".detach()",
        )

    def reshape(self):
        x = self.ranked()
        d, count = self.axis(x), x.tensors[0].numel()
        factors = []
        for _ in range(self.between(1, 3)):
            factors.append(self.pick(*(k for k in range(1, 34) if count % k == 0)))
            count //= factors[-1]
        factors.insert(self.between(0, len(factors)), -1)
        factor = self.pick(*(k for k in range(1, 17) if x.least[d] % k == 0))
        return x.name + self.pick(
            f".reshape({factors})",
            f".reshape({factors})",
            f".flatten({d}, {self.between(d, x.rank - 1)})",
            f".unflatten({d}, {self.pick((factor, -1), (-1, factor))})",
            f".reshape({x}.shape[::-1])",
        )

    def copy(self):
        x = self.ranked()
        d = self.axis(x)
        pads = [self.pick(0, 0, 1, 2, 3, -1) for _ in range(2 * self.between(1, min(x.rank, 3)))]
        return self.pick(
            f"{x}.flip({self.axes(x)})",
            f"{x}.roll({self.between(-3, 3)}, {d})",
            f"F.pad({x}, {pads}, value={self.pick(0, 1)})",
            f"F.pad({x}, {pads}, value={self.pick(0, 1)})",
            f"F.pad({x}, {[*map(abs, pads)]}, {self.pick('reflect', 'replicate', 'circular')!r})",
            f"{x}.repeat({[self.pick(1, 1, 2, 3 if x.is_small else 1) for _ in range(x.rank)]})",
            f"{x}.repeat_interleave({self.pick(2, 3)}, {d})",
            f"{x}.{self.pick('tril', 'triu')}({self.between(-1, 1)})",
            f"{x}.{self.pick('contiguous', 'clone')}()",
            f"{x}.clone(memory_format=torch.channels_last)",
        )

    def join(self):
        x = self.ranked()
        d, parts = self.axis(x), [x.name]
        if self.chance(0.25):
            return (
                f"torch.stack([{x}, {self.partner(x)}.expand_as({x})], {self.between(0, x.rank)})"
            )
        for _ in range(self.pick(1, 1, 2, 5)):
            if self.chance(0.4):
                parts.append(self.fresh(with_size(self.shape(x), d, self.size())))
            else:
                rest = with_size(x.least, d, 0)
                y = self.value(lambda y, rest=rest: with_size(y.least, d, 0) == rest)
                parts.append(self.pick("{}", "-{}", f"{{}}[{':, ' * d}1:]").format(y))
        self.random.shuffle(parts)
        return f"torch.cat([{', '.join(parts)}], {d})"

    def reduce(self):
        x = self.ranked()
        keep = f"keepdim={self.chance(0.5)}"
        many, one = f"{self.axes(x)}, {keep}", f"{self.axis(x)}, {keep}"
        if x.exact and self.chance(0.5):
            return self.pick(
                # Its gradient needs the same rounding errors again, to find the greatest.
                f"({x} * 0.3 + 0.1).amax({many})",
                *(f"{x}.amax({many})", f"{x}.amin({many})", f"{x}.max()"),
                *(f"{x}.argmax({one})", f"{x}.argmin({one})", f"{x}.max({one})[0]"),
                *(f"{x}.min({one})[1]", f"({x} > 1).any({one})", f"({x} < 2).all({one})"),
            )
        return self.pick(
            *(f"{x}.sum({many})", f"{x}.sum({many})", f"{x}.mean({many})", f"{x}.sum()"),
            f"{x}.var({many}, correction={self.pick(0, 1)})",
            f"{x}.logsumexp({many})",
            f"({x}.square().sum({many}) + 1).sqrt()",
            f"({x}.sin() / 8 + 1).prod({one})" if max(x.least) < 20 else f"{x}.mean()",
        )

    def normalise(self):
        x = self.real()
        d, shape = self.axis(x), self.shape(x)
        how = self.pick("softmax", "log_softmax", "layer", "rms", "group", "batch", "centre")
        if how.endswith("softmax"):
            return f"{x}.{how}({self.pick(d, -1)})"
        if how == "centre":
            return f"{x} - {x}.mean({self.axes(x)}, keepdim=True)"
        # A large epsilon keeps a row of equal values from magnifying their rounding errors.
        if how in ("layer", "rms"):
            d = self.pick(d, x.rank - 1)
            terms = [
                self.fresh(shape[d:], x.dtype) for _ in range(self.between(0, 1 + (how == "layer")))
            ]
            return f"F.{how}_norm({', '.join([x.name, f'{x}.shape[{d}:]', *terms])}, eps=0.1)"
        need(x.rank > 1 and all(x.least))
        terms = ", ".join(self.fresh(shape[1:2], x.dtype) for _ in range(2))
        if how == "group":
            return f"F.group_norm({x}, {self.pick(1, 2, x.least[1])}, {terms}, eps=0.1)"
        return f"F.batch_norm({x}, None, None, {terms}, training=True, eps=0.1)"

    def scan(self):
        x = self.ranked()
        if x.exact and self.chance(0.3):
            return f"{x}.sort(dim={self.axis(x)}, stable=True)[{self.pick(0, 1)}]"
        return f"{x}.cumsum({self.axis(x)})"

    def epilogue(self, text):
        return self.pick("{}", "{}", "F.gelu({})", "F.silu({})", "{} * 0.25", "{}.tanh()").format(
            text
        )

    def matmul(self):
        x = self.real()
        shape, n = self.shape(x), self.pick(self.size(), self.size(), 40, 128)
        how = self.pick("linear", "linear", "right", "left", "batched", "itself", "gated")
        if how in ("linear", "gated"):
            first, second = (
                f"F.linear({x}, {self.fresh([n, shape[-1]], x.dtype)}, "
                f"{self.fresh([n], x.dtype) if self.chance(0.6) else None})"
                if wanted
                else None
                for wanted in (True, how == "gated")
            )
            return f"F.silu({first}) * {second}" if second else self.epilogue(first)
        if how == "itself":
            need(x.is_small)
            return self.epilogue(self.pick(f"({x} @ {x}.mT)", f"({x}.mT @ {x})"))
        if how == "left":
            return self.epilogue(f"({self.fresh([n, shape[-2:][0]], x.dtype)} @ {x})")
        batch = shape[:-2] if how == "batched" else []
        return self.epilogue(f"({x} @ {self.fresh([*batch, shape[-1], n], x.dtype)})")

    def image(self):
        x = self.value(lambda x: 3 <= x.rank <= 5 and x.dtype.is_floating_point and all(x.least))
        return x, x.rank - 2

    def convolve(self):
        x, rank = self.image()
        channels = self.shape(x)[1]
        need(isinstance(channels, int) and channels <= 64)
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        each, window = self.pick(1, 2, 3, 8), [self.pick(1, 2, 3, 3) for _ in range(rank)]
        name, shape = "conv", [groups * each, channels // groups, *window]
        if self.chance(0.2):
            name, shape = "conv_transpose", [channels, each, *window]
        weight = self.fresh(shape, x.dtype)
        bias = self.fresh([groups * each], x.dtype) if self.chance(0.5) else None
        return self.epilogue(
            f"F.{name}{rank}d({x}, {weight}, {bias}, stride={self.pick(1, 1, 2)}, "
            f"padding={self.pick(0, 1)}, dilation={self.pick(1, 1, 2)}, groups={groups})"
        )

    def pool(self):
        x, rank = self.image()
        window = f"{self.pick(2, 3)}, {self.pick(1, 2)}, {self.pick(0, 1)}"
        window += f", ceil_mode={self.chance(0.3)}"
        linear = ("linear", "bilinear", "trilinear")[rank - 1]
        return self.pick(
            f"F.{'max' if x.exact else 'avg'}_pool{rank}d({x}, {window})",
            f"F.avg_pool{rank}d({x}, {window}, count_include_pad={self.chance(0.5)})",
            f"F.adaptive_avg_pool{rank}d({x}, {self.pick(1, 2, 3)})",
            f"F.interpolate({x}, scale_factor=2, mode={self.pick('nearest', linear)!r})",
        )

    def attend(self):
        q = self.value(lambda x: x.rank in (3, 4) and x.dtype.is_floating_point and all(x.least))
        shape = with_size(self.shape(q), q.rank - 2, self.weighted(SIZES))
        k, v = (self.fresh(shape, q.dtype) for _ in range(2))
        extra = f"is_causal={self.chance(0.5)}"
        if self.chance(0.3):
            extra = f"attn_mask={self.fresh([self.shape(q)[-2], shape[-2]], q.dtype)}"
        return f"F.scaled_dot_product_attention({q}, {k}, {v}, {extra})"

    def gather(self):
        x = self.ranked()
        d, shape, count = self.axis(x), self.shape(x), self.size()
        how = self.pick("select", "gather", "index", "two", "embed", "computed")
        if how == "select":
            return f"{x}.index_select({d}, {self.indices([count], shape[d])})"
        if how == "gather":
            return f"{x}.gather({d}, {self.indices(with_size(shape, d, count), shape[d])})"
        if how == "index":
            return f"{x}[{':, ' * d}{self.indices([count, 2][: self.pick(1, 2)], shape[d], True)}]"
        if how == "two":
            rows, columns = self.indices([count, 1], shape[0], True), self.indices([3], shape[-1])
            return f"{x}[{rows}, ..., {columns}]"
        if how == "embed":
            return f"F.embedding({self.indices([2, count], shape[0])}, {x}.flatten(1))"
        y = self.value(lambda y: y.exact and y.rank in (1, 2) and y.is_small)
        need(x.is_small)
        return f"{x}[{':, ' * d}{y}.long() % {x}.shape[{d}]]"

    def scatter(self, x=None):
        """In place, if it is given the variable. Only a sum or a maximum may hit a place twice."""
        tail, x = "_" * bool(x), x or self.ranked()
        d, shape = self.axis(x), self.shape(x)
        how = self.pick("scatter_add", "index_add", "accumulate", "put", "copy", "fill", "amax")
        count = self.between(0, min(x.least[d], 40)) if how in ("put", "copy") else self.size()
        part = with_size(shape, d, count)
        if how == "fill":
            return f"{x}.scatter{tail}({d}, {self.indices(part, shape[d])}, 1)"
        source = self.fresh(part, x.dtype)
        if how == "scatter_add":
            return f"{x}.scatter_add{tail}({d}, {self.indices(part, shape[d])}, {source})"
        if how == "amax":
            need(x.exact)
            return (
                f"{x}.scatter_reduce{tail}({d}, {self.indices(part, shape[d])}, {source}, 'amax')"
            )
        if how == "index_add":
            return f"{x}.index_add{tail}({d}, {self.indices([count], shape[d])}, {source})"
        if how == "copy":
            return f"{x}.index_copy{tail}({d}, {self.distinct(count, shape[d])}, {source})"
        at = (
            self.distinct(count, shape[d])
            if how == "put"
            else self.indices([count], shape[d], True)
        )
        x, source = (f"{name}.movedim({d}, 0)" if d else name for name in (x, source))
        return f"{x}.index_put{tail}(({at},), {source}, accumulate={how != 'put'})"

    def mutate(self):
        """A statement. Torch leaves it undefined if the operands overlap."""
        x = self.value(lambda x: not any(map(_overlaps_itself, x.tensors)))
        if self.chance(0.4):
            x = self.value(lambda x: x.name[0] == "x" and not any(map(_overlaps_itself, x.tensors)))
        how = self.pick("scatter", "part", "part", "shift", "whole", "whole", "whole")
        if x.rank and how == "scatter":
            return self.scatter(x)
        if x.rank and how == "part":
            return (
                x.name + self.part(x) + self.pick(".zero_()", ".fill_(2)", ".mul_(2)", ".add_(1)")
            )
        if x.rank and how == "shift":
            before = ":, " * self.axis(x)
            return self.pick(
                f"{x}[{before}1:] = {x}[{before}:-1] * 2",
                f"{x}.copy_({x}.flip({self.axes(x)}))",
                f"{x}.add_({x}.transpose(0, -1).clone())",
                f"{x}.sub_({x}.sum({self.axis(x)}, keepdim=True))",
            )
        y = self.partner(x, x.dtype, lambda y: y.dtype == x.dtype or x.dtype.is_floating_point)
        if isinstance(y, Value) and y.shares_memory(x):
            y = f"{y}.clone()"
        return f"{x}.{self.pick('add_', 'mul_', 'sub_', 'copy_', 'copy_')}({y})"

    # The whole.

    def add_line(self):
        kind = self.weighted(self.weights)
        line = getattr(self, kind)()
        if kind != "mutate":
            line = f"v{len(self.program.defined())} = {line}"
        self.program = replace(self.program, lines=(*self.program.lines, line))

    def attempt(self, step):
        before = self.program
        try:
            step()
            runs = [self.program.values(n) for n in self.program.sizes]
            with in_float64():
                twins = [self.program.values(n) for n in self.program.sizes]
            values = {
                name: Value(name, [run[name] for run in runs], [twin[name] for twin in twins])
                for name in sorted(runs[0], key=lambda name: int(name[1:]))
            }
            changed = values.keys() - (() if self.weights["mutate"] else self.values.keys())
            need(all(values[name].is_tame() for name in changed))
            need(self.zeros or all(all(values[name].least) for name in changed))
            self.values = values
        except (Unfit, RuntimeError, IndexError, ValueError, TypeError, AssertionError):
            self.program = before

    def write(self):
        while not self.values:
            self.attempt(self.start)
        length = self.pick(2, 3, 4, 6, 8, 10, 14)
        for _ in range(10 * length):
            if len(self.program.lines) < length:
                self.attempt(self.start if self.chance(0.04) else self.add_line)
        text = " ".join(self.program.lines) + " "
        names = [name for name in self.values if name not in self.hidden]
        ends = [name for name in names if name[0] == "v" and not is_used(name, text)]
        extras = [self.pick(*names) for _ in range(self.pick(0, 0, 1, 2))]
        return replace(self.program, outputs=(*ends, *extras)).pruned()


def is_used(name, text):
    return len(re.findall(rf"\b{name}\b", text)) > 1


def spell(shape):
    return f"[{', '.join(map(str, shape))}]"


def with_size(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


def generate(seed):
    for attempt in range(100):
        program = Writer(f"{seed}.{attempt}").write()
        if program.lines and program.is_sound():  # A mutation may have spoilt the backward pass.
            return program
    raise AssertionError(f"seed {seed} gives no program")
