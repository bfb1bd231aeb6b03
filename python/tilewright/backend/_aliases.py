"""Results that are views of an input that the graph updates."""

import operator

import torch
from torch._guards import TracingContext
from torch.fx import Node

from tilewright.backend._rules import RULES


def view_the_inputs(graph: torch.fx.Graph) -> None:
    """In a forward graph such a result is a view of the input's new value, and AOTAutograd takes
    its offset for one in the input. So it becomes a view of the input itself."""
    updates = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    updated = {update.args[1]: update for update in updates}
    if not updated:
        return
    output, facts = graph.output_node(), TracingContext.get().fw_metadata

    def moved(node: Node) -> Node | None:
        if node in updated:
            return updated[node]
        is_view = node.target is operator.getitem or (
            node.target in RULES and RULES[node.target].is_view
        )
        base = moved(node.args[0]) if is_view else None
        return base and graph.node_copy(node, lambda x: base if x is node.args[0] else x)

    results = list(output.args[0])
    with graph.inserting_before(output):
        for place, info in enumerate(facts.output_info, facts.num_mutated_inp_runtime_indices):
            if (
                info.output_type.name in ("alias_of_input", "is_input")
                and results[place] is not None
            ):
                results[place] = moved(results[place]) or results[place]
    output.args = (tuple(results),)
