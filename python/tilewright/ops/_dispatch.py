"""The way into an operation: straight, or through torch if that is recording the call."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")


def _needs_gradient(torch: Any, values: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in values)


def operation(direct: Callable[P, R]) -> Callable[P, R]:
    """Makes an operation known to autograd and to torch.compile, if torch is in use."""
    name = direct.__name__

    @functools.wraps(direct)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        torch = sys.modules.get("torch")
        if torch is not None:
            needs_gradient = _needs_gradient(torch, (*args, *kwargs.values()))
            if needs_gradient or torch.compiler.is_compiling():
                from tilewright.ops._torch import call_operator

                return cast(R, call_operator(name, needs_gradient, args, kwargs))
            if isinstance(kwargs.get("out"), torch.Tensor):
                # Autograd may have saved the tensor, and must notice that it has changed.
                torch.autograd.graph.increment_version(kwargs["out"])
        return direct(*args, **kwargs)

    return call
