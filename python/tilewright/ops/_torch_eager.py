"""Operations whose eager calls with gradients go round torch's dispatcher.

A call that autograd alone has a part in is one bare autograd.Function, over a native call each
way. Any other goes through an operator, which has the same rule for its gradients.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilewright._native import ops as native
from tilewright.ops._torch_library import define

Call = Callable[..., Any]

EAGER_CALLS: dict[str, Call] = {}
TRACED_CALLS: dict[str, Call] = {}
_functions = SimpleNamespace()
_NO_NAMES: dict[str, Any] = {}


def _either(function: Call, operator: Call) -> Call:
    """Calls the function, unless torch has a part in the call."""
    repeat = native.repeating(function, False)
    is_compiling = torch.compiler.is_compiling

    def call(*inputs: Any) -> Any:
        if is_compiling():
            return operator(*inputs)
        output = repeat(inputs, _NO_NAMES)
        if output is not None:
            return output
        return (operator if native.torchs_part(inputs, _NO_NAMES) else function)(*inputs)

    return call


def define_both(
    function: Call,
    fake: Call,
    save: Call,
    backward: Call,
    *,
    results: int = 1,
    shown: int = 1,
    rest: dict[str, Any] | None = None,
) -> Call:
    """Makes an operator and an autograd.Function of a function that only calls C++.

    `save(ctx, inputs, output)` and `backward(ctx, *grads)` are those of torch.library. So that the
    latter can be traced, it should call what this gives, or `define_backward`. Only the first
    `shown` results are of use to a caller; `backward` is given a gradient for at least those.
    """
    operator = define(function, fake, results=results, rest=rest)
    operator.register_autograd(backward, setup_context=save)
    repeat = native.repeating(function, False)

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = repeat(inputs, _NO_NAMES)
        if output is None:
            output = function(*inputs)
        save(ctx, inputs, output)
        return output if shown == results else output[:shown]

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    kind: Any = type(function.__name__, (torch.autograd.Function,), methods)
    # What Function.apply adds is for torch.func, which has no part in these calls.
    setattr(_functions, function.__name__, super(torch.autograd.Function, kind).apply)
    return _either(function, operator)


def define_backward(
    fake: Call, results: int = 1, rest: dict[str, Any] | None = None
) -> Callable[[Call], Call]:
    """For a function that only calls C++, and has no gradient. Its arguments are given in order."""
    return lambda function: _either(function, define(function, fake, results=results, rest=rest))


def stands_for_operation(adapter: Call) -> Call:
    """`adapter(operators, ...)` takes the arguments of the operation that it is named after,
    perhaps with `call_` in front, but for `out`.

    `operators` has what `define_both` has made, by name. Each takes all its arguments in order.
    """
    name = adapter.__name__.removeprefix("call_")
    EAGER_CALLS[name] = functools.partial(adapter, _functions)
    TRACED_CALLS[name] = functools.partial(adapter, torch.ops.tilewright)
    return adapter
