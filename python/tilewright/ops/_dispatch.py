"""The way into an operation: straight, or through torch if that has a part in the call."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from tilewright._native import ops as native

P = ParamSpec("P")
R = TypeVar("R")

_AUTOCAST = (
    "matmul",
    "linear",
    "grouped_matmul",
    "moe",
    "conv2d",
    "attention",
    "varlen_attention",
    "linear_cross_entropy",
)
_NO_PART, _AUTOGRAD, _ANY_PART = range(3)
"""What torch has to do with a call, as `native.torchs_part` tells it."""


@functools.cache
def _needs_dispatcher() -> Callable[[list[Any]], bool]:
    from tilewright._torch_tensors import needs_dispatcher

    return needs_dispatcher


@functools.cache
def _eager_calls() -> dict[str, Callable[..., Any]]:
    from tilewright.ops._torch import EAGER_CALLS

    return EAGER_CALLS


def _autocast(torch: Any, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.element_size() in (1, 8):
        return value
    device = value.device.type
    if value.is_floating_point() and device != "meta" and torch.is_autocast_enabled(device):
        return value.to(torch.get_autocast_dtype(device))
    return value


def operation(direct: Callable[P, R], *, is_native: bool = False) -> Callable[P, R]:
    """Makes an operation known to autograd, autocast and torch's tracers, if torch is in use.

    A native one only passes its arguments on to C++, whose work on a GPU can then be repeated.
    """
    parameters = inspect.signature(direct).parameters
    name, last = direct.__name__, parameters.get("out")
    uncast = range(3, sys.maxsize) if name == "attention" else [4] if name == "moe" else []
    writes_out, autocasts = last is not None and last.kind is last.KEYWORD_ONLY, name in _AUTOCAST
    repeat = native.repeating(direct, autocasts) if is_native else None
    without_gradients = [key for key in ("out", "scale", "eps") if key in parameters]

    def dispatch(torch: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        tensors = [value for value in (*args, *named.values()) if isinstance(value, torch.Tensor)]
        if torch.compiler.is_compiling() or (tensors and _needs_dispatcher()(tensors)):
            from tilewright.ops._torch import call_operator

            out = named.pop("out", None) if writes_out else None
            return call_operator(name, tensors, args, named, out)
        return direct(*args, **named)

    def dispatch_cast(torch: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """As in torch, a sum keeps the wider dtype, so neither a residual nor the shares of
        experts are narrowed, nor what attention adds to its scores."""
        args = tuple(x if i in uncast else _autocast(torch, x) for i, x in enumerate(args))
        residual = named.pop("residual", None)
        named = {key: x if key == "weights" else _autocast(torch, x) for key, x in named.items()}
        if residual is None:
            return dispatch(torch, args, named)
        if _autocast(torch, residual) is residual:
            return dispatch(torch, args, {**named, "residual": residual})
        return dispatch(torch, args, named) + residual

    @functools.wraps(direct)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        torch = sys.modules.get("torch")
        if torch is None:
            return direct(*args, **kwargs)
        if repeat is not None and not torch.compiler.is_dynamo_compiling():
            result: R | None = repeat(args, kwargs)
            if result is not None:
                return result
        if autocasts and torch._C._is_any_autocast_enabled() and kwargs.get("out") is None:
            return cast(R, dispatch_cast(torch, args, kwargs))
        part = _ANY_PART if torch.compiler.is_compiling() else native.torchs_part(args, kwargs)
        if part == _NO_PART:
            return direct(*args, **kwargs)
        if part == _AUTOGRAD and (eager := _eager_calls().get(name)) is not None:
            for key in without_gradients:
                if key in kwargs and not isinstance(kwargs[key], float | None):
                    break
            else:
                kwargs.pop("out", None)
                return cast(R, eager(*args, **kwargs))
        return cast(R, dispatch(torch, args, kwargs))

    return call
