"""The back end of `torch.compile(model, backend="tilewright")`. docs/torch.md describes it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from tilewright.backend._aliases import view_the_inputs
from tilewright.backend._decompositions import decompositions
from tilewright.backend._module import compile_aten, split_joint
from tilewright.backend._own_attention import use_own_attention
from tilewright.backend._reports import Kernel, Report

__all__ = ["Kernel", "Report", "compile_graph"]


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo has captured.

    `options["report"]` is called with a `Report` after the first run of each forward or backward
    graph. Inductor's modes are accepted, and change nothing.
    """
    others = dict(options or {})
    report = others.pop("report", None)
    if others:
        raise ValueError(f"the back end has no option {next(iter(others))!r}, only 'report'")
    if report is not None and not callable(report):
        raise TypeError(f"the option 'report' must be a function, such as print, not {report!r}")

    def forward(aten: torch.fx.GraphModule, _: Any) -> Any:
        view_the_inputs(aten.graph)
        return compile_aten(aten, report)

    use_own_attention(module)
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=forward,
        bw_compiler=lambda aten, _: compile_aten(aten, report),
        decompositions=decompositions(),
        partition_fn=split_joint,
        keep_inference_input_mutations=True,
    )(module, inputs)
    return compiled


# Where the package is installed, torch finds it by its entry point, and then registers it itself.
if "tilewright" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(compile_graph, name="tilewright")
