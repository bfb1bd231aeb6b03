"""Makes a torch operator of a function, by its signature."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilewright._torch_tensors import refuse_tangent
from tilewright.ops._convolutions import Pair
from tilewright.ops._operands import Tensor

_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    bool: "bool",
    int: "SymInt",
    int | None: "SymInt?",
    float: "float",
    float | None: "float?",
    str: "str",
    str | None: "str?",
    Pair: "int[2]",
}


def define(
    function: Callable[..., Any],
    fake: Callable[[Any], Any],
    backward: Callable[..., dict[str, Any]] | None = None,
    *,
    results: int = 1,
    writes: tuple[str, ...] = (),
    fixed: dict[str, Any] | None = None,
    keeps: str = "arguments",
    rest: dict[str, Any] | None = None,
) -> Any:
    """Registers a function under its name, with its parameters but for `out` and those `fixed`.

    `fake(call)` makes empty results, and `backward(call, *grads)` gives gradients by name. `call`
    has the arguments as attributes, and for `backward` the `needed` gradients.
    `keeps` says which tensors it has then: "arguments", "results", or "both".
    `rest` has the names and types of what `*args` stands for; the last tensors need not come.
    Where a call makes fewer than `results` tensors, the operator gives empty ones after them.
    """
    fixed = fixed or {}
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.VAR_POSITIONAL
        and (name not in ("out", *fixed) or parameter.default is parameter.empty)
    }
    last_needed = max(
        (i for i, kind in enumerate((rest or {}).values()) if kind != Tensor | None), default=0
    )
    for i, (name, kind) in enumerate((rest or {}).items()):
        default = None if i > last_needed else inspect.Parameter.empty
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.POSITIONAL_ONLY, default=default, annotation=kind
        )
    defaults = {name: parameter.default for name, parameter in parameters.items()}

    def declared(name: str) -> str:
        kind = f"Tensor({name}!)" if name in writes else _TYPES[parameters[name].annotation]
        has_default = defaults[name] is not inspect.Parameter.empty
        return f"{kind} {name}" + (f"={defaults[name]!r}" if has_default else "")

    def named(args: tuple[Any, ...]) -> dict[str, Any]:
        return defaults | dict(zip(parameters, args, strict=False))

    def padded(made: Any) -> Any:
        if results < 2:
            return made
        made = made if isinstance(made, tuple) else (made,)
        return (*made, *(made[0].new_empty(0) for _ in range(results - len(made))))

    def run(*args: Any) -> Any:
        for tensor in filter(torch.is_tensor, args):  # Graphs and gradients come straight here.
            refuse_tangent(tensor, f"{function.__name__}: an argument ")
        given = named(args)
        return padded(function(*given.values()) if rest else function(**given, **fixed))

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = {name: value for name, value in named(inputs).items() if torch.is_tensor(value)}
        ctx.others = {name: value for name, value in named(inputs).items() if name not in tensors}
        ctx.names = [] if keeps == "results" else list(tensors)
        kept = () if keeps == "arguments" else output if results > 1 else (output,)
        ctx.save_for_backward(*(tensors[name] for name in ctx.names), *kept)
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        assert backward is not None
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad
        call = SimpleNamespace(**ctx.others, **dict(zip(ctx.names, saved, strict=False)))
        call.results = saved[len(ctx.names) :]
        call.needed = {name for name, need in zip(parameters, needs, strict=False) if need}
        if all(grad is None for grad in grads):
            return (None,) * len(needs)
        found = backward(call, *grads)
        for name in call.needed - found.keys():
            raise NotImplementedError(f"{function.__name__} has no gradient for '{name}'")
        return tuple(found[name] if name in call.needed else None for name in parameters)

    operator = torch.library.custom_op(
        f"tilewright::{function.__name__}",
        run,
        mutates_args=writes,
        schema=f"({', '.join(map(declared, parameters))}) -> ({', '.join(['Tensor'] * results)})",
    )
    operator.register_fake(lambda *args: padded(fake(SimpleNamespace(**named(args)))))
    if backward is not None:
        operator.register_autograd(differentiate, setup_context=save)
    return operator
