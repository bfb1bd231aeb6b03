"""The tensors of a graph that is being built, and the table of what operators make of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from tilewright._native import graph as native
from tilewright.backend._scalars import DTYPES, Operand, Scalar, Term, computed
from tilewright.backend._sizes import Size, Sizes

Indices = list[Term]


class Translation:
    """A graph, while it is built."""

    def __init__(self) -> None:
        self.graph = native.Graph()
        self.size = Sizes(self.graph)
        self.inputs: list[torch.fx.Node | None] = []
        """None stands for the seed: one random int64 for each call."""
        self.seed: Array | None = None
        self.draws = 0

    def add_input(
        self,
        dtype: torch.dtype,
        shape: Indices,
        strides: Indices,
        source: torch.fx.Node | None = None,
    ) -> "Array":
        self.inputs.append(source)
        node = self.graph.add_input(DTYPES[dtype], shape, strides)
        return Array(self, node, dtype, shape, is_in_memory=True)

    def define(
        self, dtype: torch.dtype, shape: Indices, element: Callable[[Indices], Operand | Term]
    ) -> "Array":
        formula = Scalar.of(element(native.axes(shape)), computed(dtype))
        return Array(self, self.graph.define(DTYPES[dtype], shape, formula.term), dtype, shape)

    def reduce(
        self, op: str, shape: Indices, over: Indices, term: Callable[[Indices, Indices], Scalar]
    ) -> "Array":
        """`op` is "+", "min" or "max"."""
        formula = term(native.axes(shape), native.reduced_axes(over))
        node = self.graph.reduce(shape, over, op, formula.term)
        return Array(self, node, getattr(torch, formula.dtype), shape)


@dataclass
class Array:
    owner: Translation
    node: int
    dtype: torch.dtype
    shape: Indices
    fake: Any = None
    """What torch has traced, if it stands for one of torch's."""
    is_in_memory: bool = False
    """It is an input, or an update of one."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, indices: Sequence[Term]) -> Scalar:
        """It broadcasts: it takes the last indices, and ignores those where it has one element."""
        return Scalar(self.owner.graph.read(self.node, indices[len(indices) - self.ndim :]))

    def axis(self, dim: int) -> int:
        return dim % max(self.ndim, 1)

    def reshape(self, shape: Indices) -> "Array":
        def element(at: Indices) -> Scalar:
            return self[native.unflatten(native.flatten(at, shape), self.shape)]

        return self.owner.define(self.dtype, shape, element)

    def permute(self, *order: int) -> "Array":
        shape = [self.shape[axis] for axis in order]
        sources = [order.index(axis) for axis in range(self.ndim)]
        return self.owner.define(self.dtype, shape, lambda at: self[[at[i] for i in sources]])

    def scatter(
        self,
        domain: Indices,
        at: Indices,
        value: Scalar,
        when: Scalar | None = None,
        adds: bool = False,
    ) -> "Array":
        """With a value written or added at each point of the domain, which is in its axes."""
        condition = (when or Scalar.of(True, "bool")).term
        node = self.owner.graph.scatter(self.node, domain, at, value.term, condition, adds)
        return Array(self.owner, node, self.dtype, self.shape, is_in_memory=self.is_in_memory)

    def keep(self, in_memory: bool = False) -> "Array":
        """It is then computed just once."""
        self.owner.graph.keep(self.node, in_memory)
        return self


@dataclass
class Result:
    """What an operator has to make."""

    owner: Translation
    fake: Any
    used: frozenset[int] = frozenset()
    """Of several results."""

    def __getitem__(self, number: int) -> "Result":
        return Result(self.owner, self.fake[number])

    @property
    def dtype(self) -> torch.dtype:
        return self.fake.dtype

    @property
    def shape(self) -> Indices:
        return self.owner.size.shape(self.fake.shape)

    def size(self, size: Size) -> Term:
        return self.owner.size(size)

    def define(self, element: Callable[[Indices], Operand | Term]) -> Array:
        return self.owner.define(self.dtype, self.shape, element)

    def like(self, array: Array) -> Array:
        """The same elements, in this shape and type."""
        return self.define(array.reshape(self.shape).__getitem__)

    def element(self, value: Any, at: Indices, dtype: str | None = None) -> Scalar:
        """Of a tensor that broadcasts, or of a number."""
        if isinstance(value, Array | torch.SymInt):
            value = value[at] if isinstance(value, Array) else self.size(value)
        return Scalar.of(value, dtype or computed(self.dtype))


class Rule(NamedTuple):
    translate: Callable[..., Any]
    """It takes a Result, and then the operator's arguments, with Arrays for tensors."""
    applies: Callable[..., Any] | None
    """It takes the operator's arguments as torch has traced them."""
    is_view: bool
    takes_floats: bool
    """A float that varies from call to call may be an argument. It comes as an Array."""


RULES: dict[Any, Rule] = {}
F = TypeVar("F", bound=Callable[..., Any])


def translates(
    *operators: Any,
    when: Callable[..., Any] | None = None,
    is_view: bool = False,
    takes_floats: bool = False,
) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(operators, Rule(function, when, is_view, takes_floats)))
        return function

    return register


def replaced(indices: Sequence[Term], axis: int, *others: Term) -> Indices:
    """With any number of indices in the place of one."""
    return [*indices[:axis], *others, *indices[axis + 1 :]]
