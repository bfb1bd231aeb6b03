"""A run of torch's operators as one graph of ours."""

import functools
import operator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Result, Translation
from tilewright.backend._partition import Partition, traced
from tilewright.backend._rules import RULES

aten = torch.ops.aten


def _allocator(device: torch.device) -> Any:
    """On the CPU, and on the only GPU, torch has a way past its dispatcher."""
    if device.type == "cpu" or torch.cuda.device_count() == 1:
        return getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


@functools.cache
def _anchor(device: torch.device) -> torch.Tensor:
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.empty(1, device=device)


class Segment:
    def __init__(self, nodes: list[Node], partition: Partition) -> None:
        self.outputs = [
            x for x in nodes if x in partition.exports and x.target is not aten.copy_.default
        ]
        self._floating = partition.floating
        self._translation = Translation()
        self.inputs = self._translation.inputs
        self._values: dict[Node, Any] = {}
        graph, size = self._translation.graph, self._translation.size
        for node in nodes:
            self._values[node] = self._translate(node)
        for node in self.outputs:
            strides = [size(n) for n in traced(node).stride()]
            graph.add_output(self._values[node].node, strides if partition.exports[node] else None)
        self.symbols, self.sizes = size.evaluator()
        dtypes = tuple(traced(node).dtype for node in self.outputs)
        self.runner = native.Runner(
            graph, _anchor(partition.device), _allocator(partition.device), dtypes
        )

    def _value(self, node: Node) -> Any:
        fake = traced(node)
        if isinstance(fake, torch.SymInt | int | float):
            return fake
        if isinstance(fake, torch.SymFloat):
            return self._translation.add_input(torch.float64, [], [], node)
        if node not in self._values:
            is_view = node in self._floating and node.op != "get_attr"
            self._values[node] = self._translate(node) if is_view else self._input(node)
        return self._values[node]

    def _input(self, node: Node) -> Array:
        fake, size = traced(node), self._translation.size
        strides = [size(n) for n in fake.stride()]
        return replace(
            self._translation.add_input(fake.dtype, size.shape(fake.shape), strides, node),
            fake=fake,
        )

    def _translate(self, node: Node) -> Any:
        args, named = map_arg((node.args, node.kwargs), self._value)
        graph, fake = self._translation.graph, traced(node)
        if node.target is operator.getitem:
            made = args[0][args[1]]
        elif node.target is aten.copy_.default:
            made = RULES[aten.copy.default].translate(Result(self._translation, fake), *args)
            graph.overwrite(args[0].node, made.node)
        else:
            graph.label = node.target.overloadpacket.__name__.strip("_")
            used = frozenset(user.args[1] for user in node.users if user.target is operator.getitem)
            made = RULES[node.target].translate(
                Result(self._translation, fake, used), *args, **named
            )
        return replace(made, fake=fake) if isinstance(made, Array) else made
