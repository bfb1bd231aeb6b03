"""Torch's symbolic sizes, as those of a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

from tilewright._native import graph as native

Term = native.Term
Size = Any
"""An int or a SymInt."""


def hint(size: Size) -> int:
    """Its value in the call that was traced."""
    usual: int = size if isinstance(size, int) else size.node.hint
    return usual


def guard_trivial_extents(graph: torch.fx.Graph) -> None:
    """As everywhere in torch, an extent of 0 or 1 is a case of its own. A guard may change what
    other sizes are, so all come before any size is translated."""
    for x in tree_leaves([node.meta.get("val") for node in graph.nodes]):
        for extent in x.shape if isinstance(x, torch.Tensor) and not x.is_nested else ():
            if isinstance(extent, torch.SymInt) and hint(extent) in (0, 1):
                bool(extent == hint(extent))


class Sizes:
    """A graph's sizes are products, so each factor of one of torch's becomes a symbol."""

    def __init__(self, graph: native.Graph) -> None:
        self._graph = graph
        self._symbols: dict[sympy.Expr, Term] = {}
        self._known: dict[sympy.Expr, Term] = {}

    def __call__(self, size: Size) -> Term:
        if not isinstance(size, torch.SymInt):
            return size if isinstance(size, Term) else Term(size)
        expr = size.node.expr
        if expr not in self._known:
            parts = sympy.Mul.make_args(sympy.factor_terms(expr))
            self._known[expr] = native.product(
                [self._factor(x, size.node.shape_env) for x in parts]
            )
        return self._known[expr]

    def shape(self, sizes: Sequence[Size]) -> list[Term]:
        return [self(hint(n) if hint(n) < 2 else n) for n in sizes]

    def _factor(self, expr: sympy.Expr, shapes: Any) -> Term:
        if expr.is_Integer:
            return Term(int(expr))
        if expr.is_Pow:
            return native.product([self._factor(expr.base, shapes)] * int(expr.exp))
        if expr not in self._symbols:
            least = shapes.bound_sympy(expr).lower
            self._symbols[expr] = self._graph.add_symbol(
                int(shapes.size_hint(expr)), int(least) if least >= 0 else None
            )
        return self._symbols[expr]

    def evaluator(self) -> tuple[list[sympy.Symbol], Callable[..., tuple[int, ...]]]:
        """Torch's own symbols, and the function of those that gives the graph's."""
        free = sorted({s for expr in self._symbols for s in expr.free_symbols}, key=str)
        values = "".join(f"{PythonPrinter().doprint(expr)}, " for expr in self._symbols)
        return free, eval(f"lambda {', '.join(map(str, free))}: ({values})", dict(SYMPY_INTERP))


def symbols_of(value: Any) -> set[sympy.Symbol]:
    """Of a tensor's shape and strides, or of a number."""
    numbers = (*value.shape, *value.stride()) if isinstance(value, torch.Tensor) else (value,)
    return {
        s
        for n in numbers
        if isinstance(n, torch.SymInt | torch.SymFloat)
        for s in n.node.expr.free_symbols
    }


def has_hints(tensor: torch.Tensor) -> bool:
    """Whether no size of it depends on data."""
    return all(hint(n) is not None for n in (*tensor.shape, *tensor.stride()))
