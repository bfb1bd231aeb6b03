"""Nests as trees, and their text for both front ends. Expressions are Python's, as strings."""

from dataclasses import dataclass, field

INPUTS = {"A": "N, K", "B": "K, M", "u": "M,"}
OUTPUTS = {"X": "N, M", "Y": "N, M", "w": "N,"}
TABLES = {"index": "N,", "rows": "N + 1,"}
TENSORS = INPUTS | OUTPUTS | TABLES


@dataclass
class For:
    name: str
    start: str
    stop: str
    body: list
    step: int = 1


@dataclass
class If:
    condition: str
    body: list
    otherwise: list


@dataclass
class Store:
    buffer: str
    indices: str
    value: str
    name: str = ""


@dataclass
class Let:
    name: str
    value: str


@dataclass
class Local:
    name: str
    size: int


@dataclass
class Nest:
    sizes: dict  # None for a dynamic one.
    input_type: str
    dtype: str
    is_algorithm: bool
    is_affine: bool = True
    temporaries: dict = field(default_factory=dict)
    body: list = field(default_factory=list)

    def type_of(self, tensor):
        return "int32" if tensor in TABLES else self.input_type if tensor in INPUTS else self.dtype

    def source(self):
        """A module that defines `nest`, whose parameters are the tensors and the integer `p`."""
        lines = ["import tilewright as tw", "import tilewright.language as T"]
        lines += [f"{name} = {n or f'T.dynamic({name!r})'}" for name, n in self.sizes.items()]
        return "\n".join([*lines, *(_algorithm if self.is_algorithm else _function)(self), ""])


def walk(body, kind):
    """The nodes of a kind, in the order of the text."""
    for node in body:
        if isinstance(node, kind):
            yield node
        yield from walk(getattr(node, "body", []) + getattr(node, "otherwise", []), kind)


def _function(nest):
    def lines(body, indent):
        for node in body:
            match node:
                case For(name, start, stop, inner, step):
                    yield f"{indent}for {name} in T.serial({start}, {stop}, {step}):"
                    yield from lines(inner, indent + "    ")
                case If(condition, inner, otherwise):
                    yield f"{indent}if {condition}:"
                    yield from lines(inner, indent + "    ")
                    if otherwise:
                        yield f"{indent}else:"
                        yield from lines(otherwise, indent + "    ")
                case Store(buffer, indices, value, name):
                    yield f"{indent}{buffer}[{indices}] = {value}  # {name}"
                case Let(name, value):
                    yield f"{indent}{name} = {value}"
                case Local(name, size):
                    yield f"{indent}{name} = T.alloc_local({size}, {nest.dtype!r})"

    tensors = (f"{t}: T.Tensor(({shape}), {nest.type_of(t)!r})" for t, shape in TENSORS.items())
    yield f"@T.prim_func\ndef nest({', '.join(tensors)}, p: T.int32):"
    for name, shape in nest.temporaries.items():
        yield f"    {name} = T.alloc_global(({shape}), {nest.dtype!r})"
    yield from lines(nest.body, "    ")


def _algorithm(nest):
    before = []

    def lines(body, loops, conditions):
        for node in body:
            match node:
                case For(name, start, stop, inner):
                    yield f"{name} = nest.iterator({name!r}, {start}, {stop})"
                    yield from lines(inner, [*loops, node], conditions)
                case If(condition, inner, otherwise):
                    yield from lines(inner, loops, [*conditions, f"({condition})"])
                    yield from lines(otherwise, loops, [*conditions, f"~({condition})"])
                case Store(buffer, indices, value, name):
                    shared = [a.name for a, b in zip(loops, before, strict=False) if a is b]
                    before[:] = loops
                    yield (
                        f"nest.update({name!r}, [{', '.join(loop.name for loop in loops)}], "
                        f"{buffer}[{indices}], {value}, where={' & '.join(conditions) or None}, "
                        f"shares={shared[-1] if shared else None})"
                    )

    yield "nest = tw.loops.Algorithm('nest')"
    for name, shape in TENSORS.items():
        kind = "output" if name in OUTPUTS else "input"
        yield f"{name} = nest.{kind}({name!r}, ({shape}), {nest.type_of(name)!r})"
    yield "p = nest.scalar('p', 'int32')"
    for name, shape in nest.temporaries.items():
        yield f"{name} = nest.temporary({name!r}, ({shape}), {nest.dtype!r})"
    yield from lines(nest.body, [], [])
