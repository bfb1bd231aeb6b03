"""Cuts a graph into segments that are ours, and the operators between them that stay torch's."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from tilewright.backend._rules import RULES
from tilewright.backend._scalars import DTYPES
from tilewright.backend._sizes import hint, symbols_of
from tilewright.backend._strides import fills_storage, is_permutation, may_repeat_elements

aten = torch.ops.aten
_MOST_AXES = 10


def traced(node: Node) -> Any:
    return node.meta.get("val")


def _tensors_in(node: Node) -> list[torch.Tensor]:
    return [x for x in tree_leaves(traced(node)) if isinstance(x, torch.Tensor)]


class Partition:
    """Views and arithmetic on sizes belong to no step: each side makes those that it needs."""

    def __init__(self, graph: torch.fx.Graph, shown: int | None) -> None:
        """If only so many of its outputs are shown, the others are saved for a backward pass."""
        devices = [x.device for node in graph.nodes for x in _tensors_in(node)]
        self.device = next((d for d in devices if d.type == "cuda"), torch.device("cpu"))
        self.sources = self._sources_of_symbols(graph)
        """For each symbol, an input; and its axis if that is a tensor."""
        self.steps: list[Node | list[Node]] = []
        self.floating: set[Node] = set()
        self.exports: dict[Node, bool] = {}
        """The nodes of segments that are needed outside them, and whether with their strides."""

        self._shown = shown
        self._sees_storage = any("as_strided" in str(node.target) for node in graph.nodes)
        self._segment_of: dict[Node, list[Node]] = {}
        self._open: list[Node] = []
        self._waiting: dict[Node, None] = {}
        self._foreign_storage: set[StorageWeakRef] = set()
        for node in graph.nodes:
            self._place(node)

    @staticmethod
    def _sources_of_symbols(graph: torch.fx.Graph) -> dict[Any, tuple[Node, int | None]]:
        sources: dict[Any, tuple[Node, int | None]] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = traced(node)
            for axis, n in enumerate(value.shape) if torch.is_tensor(value) else [(None, value)]:
                if isinstance(n, torch.SymInt) and n.node.expr.is_Symbol and hint(n) is not None:
                    sources.setdefault(n.node.expr, (node, axis))
        return sources

    def _suits(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(self._suits, value))
        if isinstance(value, torch.Tensor):
            is_memory = value.layout == torch.strided and not (value.is_neg() or value.is_nested)
            if not (
                is_memory
                and value.dtype in DTYPES
                and value.device == self.device
                and value.ndim <= _MOST_AXES
            ):
                return False
        elif isinstance(value, complex | torch.SymFloat | torch.SymBool):
            return False
        return all(symbol in self.sources for symbol in symbols_of(value))

    def _is_ours(self, node: Node) -> bool:
        rule = RULES.get(node.target)
        if rule is None and node.target is not aten.copy_.default:
            return False
        if any(traced(x) is None for x in (node, *node.all_input_nodes)) or node.kwargs.get(
            "pin_memory"
        ):
            return False
        args, named = map_arg((node.args, node.kwargs), traced)
        given = [*args, *named.values()]
        if rule is not None and rule.takes_floats:
            given = [x for x in given if not isinstance(x, torch.SymFloat)]
        if not self._suits([traced(node), given]):
            return False
        if rule is None:
            is_hidden = StorageWeakRef(args[0].untyped_storage()) in self._foreign_storage
            return (
                node.args[0].op == "placeholder"
                and not is_hidden
                and not may_repeat_elements(args[0])
            )
        for x in () if rule.is_view else _tensors_in(node):
            if may_repeat_elements(x) or (self._sees_storage and not fills_storage(x)):
                return False
        return rule.applies is None or bool(rule.applies(*args, **named))

    def _floats(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self.floating
        if node.op == "call_function" and isinstance(traced(node), torch.SymInt | torch.SymFloat):
            return all(symbol in self.sources for symbol in symbols_of(traced(node)))
        return node.op == "get_attr" or (
            node.target in RULES and RULES[node.target].is_view and self._is_ours(node)
        )

    def _needs(self, node: Node, is_ours: bool) -> list[Node]:
        """The nodes of steps that it takes, perhaps through views."""
        found = []
        for x in node.all_input_nodes:
            if not (is_ours and isinstance(traced(x), torch.SymInt)):
                found += self._needs(x, is_ours) if x in self.floating else [x]
        return found

    def _close(self) -> None:
        self.steps += [self._open] * bool(self._open) + list(self._waiting)
        self._open, self._waiting = [], {}

    def _place(self, node: Node) -> None:
        if node.op == "placeholder":
            return
        if self._floats(node):
            self.floating.add(node)
            return
        if node.target is operator.getitem and (segment := self._segment_of.get(node.args[0])):
            segment.append(node)
            self._segment_of[node] = segment
            return

        is_ours = self._is_ours(node)
        needs = self._needs(node, is_ours)
        waits = any(x in self._waiting for x in needs)
        writes = node.op == "output" or (
            hasattr(node.target, "_schema") and node.target._schema.is_mutable
        )
        if is_ours:
            if waits or (writes and self._waiting):
                self._close()
            self._open.append(node)
            self._segment_of[node] = self._open
        elif writes:
            self._close()
            self.steps.append(node)
        elif waits or any(self._segment_of.get(x) is self._open for x in needs):
            self._waiting[node] = None
        else:
            self.steps.append(node)
        if not is_ours:
            strided = (x for x in _tensors_in(node) if x.layout == torch.strided)
            self._foreign_storage.update(StorageWeakRef(x.untyped_storage()) for x in strided)
        self._export(node, needs)

    def _export(self, user: Node, needs: list[Node]) -> None:
        saved: set[Node] = set()
        if user.op == "output" and self._shown is not None:
            shown, rest = user.args[0][: self._shown], user.args[0][self._shown :]
            viewed = [
                x
                for view in user.all_input_nodes
                if view in self.floating
                for x in self._needs(view, False)
            ]
            saved = {
                x
                for x in set(rest) - {*shown, *viewed}
                if x in self._segment_of and is_permutation(traced(x))
            }
        own = self._segment_of.get(user)
        for x in needs:
            if self._segment_of.get(x, own) is not own:
                self.exports[x] = self.exports.get(x, False) or x not in saved
