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


def define_both(
    function: Call, fake: Call, save: Call, backward: Call, *, results: int = 1, shown: int = 1
) -> None:
    """Makes an operator and an autograd.Function of a function that only calls C++.

    `save(ctx, inputs, output)` and `backward(ctx, *grads)` are those of torch.library. The latter
    should call an `operation`, so that it can be traced. Only the first `shown` results are of use
    to a caller; `backward` is given a gradient for at least those.
    """
    define(function, fake, results=results).register_autograd(backward, setup_context=save)
    repeat = native.repeating(function, False)
    no_names: dict[str, Any] = {}

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = repeat(inputs, no_names)
        if output is None:
            output = function(*inputs)
        save(ctx, inputs, output)
        return output if shown == results else output[:shown]

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    kind: Any = type(function.__name__, (torch.autograd.Function,), methods)
    # What Function.apply adds is for torch.func, which has no part in these calls.
    setattr(_functions, function.__name__, super(torch.autograd.Function, kind).apply)


def stands_for_operation(adapter: Call) -> Call:
    """`adapter(operators, ...)` takes the arguments of the operation of its name, but for `out`.

    `operators` has what `define_both` has made, by name. Each takes all its arguments in order.
    """
    EAGER_CALLS[adapter.__name__] = functools.partial(adapter, _functions)
    TRACED_CALLS[adapter.__name__] = functools.partial(adapter, torch.ops.tilewright)
    return adapter
