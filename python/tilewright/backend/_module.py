"""A graph of ATen's operators as a function that calls our segments, and torch for the rest."""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Node
from torch.fx.graph import _BoxedCodeGen

from tilewright._native import graph as native
from tilewright.backend._partition import Partition, traced
from tilewright.backend._reports import Kernel, Report
from tilewright.backend._segment import Segment
from tilewright.backend._sizes import guard_trivial_extents
from tilewright.backend._strides import in_order, is_permutation, order_of

aten = torch.ops.aten


_SHOWN, _SAVED = "tilewright_shown", "tilewright_saved"


def split_joint(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """Into a forward and a backward graph, which know where the saved tensors are."""
    guard_trivial_extents(joint.graph)  # The backward graph is compiled too late for guards.
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    forward.meta[_SHOWN], backward.meta[_SAVED] = options["num_fwd_outputs"], True
    return forward, backward


def _listed(*values: Any) -> list[Any]:
    return list(values)


def _function_of(segment: Segment) -> Callable[..., Any]:
    runner, sizes = segment.runner, segment.sizes

    def run_segment(tensors: list[torch.Tensor], *symbols: int) -> Any:
        return runner(tensors, sizes(*symbols))

    return run_segment


class _Stitcher:
    def __init__(self, module: torch.fx.GraphModule) -> None:
        source = module.graph
        self.partition = Partition(source, module.meta.get(_SHOWN))
        self.graph = torch.fx.Graph()
        self.runners: list[native.Runner] = []
        self.foreign: Counter[str] = Counter()
        self._given = {
            x: self.graph.placeholder(x.name) for x in source.find_nodes(op="placeholder")
        }
        self._made = {} if _SAVED in module.meta else dict(self._given)
        self._symbols = {
            symbol: self._given[node]
            if axis is None
            else self.graph.call_method("size", (self._given[node], axis))
            for symbol, (node, axis) in self.partition.sources.items()
        }
        for step in self.partition.steps:
            if isinstance(step, list):
                self._call(step)
                continue
            self._copy(step)
            if step.op == "call_function" and step.target is not operator.getitem:
                self.foreign[getattr(step.target, "__name__", str(step.target))] += 1

    def _copy(self, node: Node) -> Node:
        if node not in self._made:
            is_given = node in self._given
            self._made[node] = (
                self._as_traced(node) if is_given else self.graph.node_copy(node, self._copy)
            )
        return self._made[node]

    def _as_traced(self, node: Node) -> Node:
        """Torch's views count on strides, which may have changed in what was saved."""
        fake = traced(node)
        if not isinstance(fake, torch.Tensor) or not is_permutation(fake):
            return self._given[node]
        return self.graph.call_function(in_order, (self._given[node], order_of(fake)))

    def _input(self, node: Node | None) -> Node:
        call, on_device = self.graph.call_function, {"device": self.partition.device}
        if node is None:
            return call(torch.randint, (2**62, ()), on_device)
        made = self._given.get(node) or self._copy(node)
        if isinstance(traced(node), torch.SymFloat):
            return call(torch.full, ((), made), on_device | {"dtype": torch.float64})
        return made

    def _call(self, nodes: list[Node]) -> None:
        segment, call = Segment(nodes, self.partition), self.graph.call_function
        self.runners.append(segment.runner)
        # The list is then the only owner of what no later step needs, and the run empties it.
        tensors = call(_listed, tuple(map(self._input, segment.inputs)))
        made = call(_function_of(segment), (tensors, *map(self._symbols.get, segment.symbols)))
        for number, node in enumerate(segment.outputs):
            self._made[node] = call(operator.getitem, (made, number))
        for node in nodes:
            if node.target is aten.copy_.default:
                self._made[node] = self._copy(node.args[0])


def compile_aten(
    module: torch.fx.GraphModule, report: Callable[[Report], Any] | None = None
) -> Callable[[list[Any]], Any]:
    """The function takes its arguments in a list, and empties that."""
    guard_trivial_extents(module.graph)
    stitcher = _Stitcher(module)
    stitcher.graph.set_codegen(_BoxedCodeGen())
    forward = torch.fx.GraphModule(module, stitcher.graph).forward
    runners, foreign = stitcher.runners, stitcher.foreign

    def run(arguments: list[Any]) -> Any:
        nonlocal report
        results = forward(arguments)
        if report is not None:
            tell, report = report, None
            tell(
                Report([Kernel(*each) for runner in runners for each in runner.kernels()], foreign)
            )
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
