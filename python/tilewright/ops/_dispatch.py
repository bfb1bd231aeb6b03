"""The way into an operation: straight, or through torch if that is recording the call."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")


def _needs_gradient(torch: Any, values: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in values)


def operation(direct: Callable[P, R]) -> Callable[P, R]:
    """Makes an operation known to autograd and to torch.compile, if torch is in use."""
    name, last = direct.__name__, inspect.signature(direct).parameters.get("out")
    writes_out = last is not None and last.kind is last.KEYWORD_ONLY

    @functools.wraps(direct)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        torch = sys.modules.get("torch")
        if torch is not None:
            needs_gradient = _needs_gradient(torch, (*args, *kwargs.values()))
            if needs_gradient or torch.compiler.is_compiling():
                from tilewright.ops._torch import call_operator

                out = kwargs.pop("out", None) if writes_out else None
                return cast(R, call_operator(name, needs_gradient, args, kwargs, out))
            if writes_out and isinstance(kwargs.get("out"), torch.Tensor):
                # Autograd may have saved the tensor, and must notice that it has changed.
                torch.autograd.graph.increment_version(kwargs["out"])
        return direct(*args, **kwargs)

    return call
