"""What it means to agree with eager torch, and the reference in float64."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

NARROW = torch.float32, torch.bfloat16, torch.float16

# An error may be so many times eager's own, and so much more beside the largest value.
TIMES_EAGERS = 4
FLOOR = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


class Mismatch(AssertionError):
    """Its text is `kind: details`."""


@dataclass
class Verdict:
    counts: Counter = field(default_factory=Counter)
    foreign: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)  # Each a symptom, and the text to print.
    remark: str = ""


def symptom(error):
    """What failures with one cause are likely to share."""
    if isinstance(error, Mismatch):
        return str(error).partition(":")[0]
    error = getattr(error, "inner_exception", error)
    words = re.sub(r"'[^']*'|\S*\d\S*", "", str(error).partition("\n")[0]).split()
    return " ".join([type(error).__name__, *words[:10]])


def describe(error):
    error = getattr(error, "inner_exception", error)
    return "\n".join(f"{type(error).__name__}: {error}".splitlines()[:4])[:600]


def failure_of(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    return None


class _Widening(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half):
            function = torch.Tensor.double
        if any(isinstance(x, torch.dtype) for x in (*args, *(kwargs or {}).values())):
            args, kwargs = tree_map_only(torch.dtype, widened, (args, kwargs))
        return function(*args, **kwargs or {})


def widened(dtype):
    return torch.float64 if dtype in NARROW else dtype


@contextlib.contextmanager
def in_float64():
    """Every floating dtype that the code names, or takes by default, becomes float64."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(default)


def floor_for(dtypes):
    return max((FLOOR[dtype] for dtype in dtypes if dtype in FLOOR), default=FLOOR[torch.float32])


def cotangents(outputs):
    """The same in any floating dtype, and on any device."""
    generator = torch.Generator().manual_seed(1)
    return [(torch.randint(-8, 9, y.shape, generator=generator) / 8).to(y) for y in outputs]


def gradients(outputs, leaves):
    """With zeros for a leaf that has none, since a compiled graph may give either."""
    outputs = [y for y in outputs if isinstance(y, torch.Tensor) and y.requires_grad]
    if not outputs or not leaves:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(outputs, leaves, cotangents(outputs), materialize_grads=True)


def check_form(name, got, eager, strides=True):
    def form(x):
        known = {"shape": tuple(x.shape), "dtype": x.dtype, "device": x.device}
        if strides and x.numel() and x.layout == torch.strided:
            known["strides"] = [
                step * (size > 1) for size, step in zip(x.shape, x.stride(), strict=True)
            ]
        return known

    for (what, ours), theirs in zip(form(got).items(), form(eager).values(), strict=False):
        if ours != theirs:
            raise Mismatch(f"wrong {what}: {name} has {ours}, and in eager {theirs}")


def check_values(name, got, eager, exact, floor):
    """Integers must equal eager's. Other numbers must be near `exact`, or else to eager's."""
    got, eager, exact = (x.detach().cpu().to_dense() for x in (got, eager, exact))
    if not got.numel():
        return
    if got.is_floating_point() or got.is_complex():
        got, eager, exact = (
            x.to(torch.cdouble if x.is_complex() else torch.double) for x in (got, eager, exact)
        )
        finite = eager.isfinite() & exact.isfinite()
        own_error = (eager - exact).abs().where(finite, 0).max()
        # Each element is held to its own size, but may have cancelled from terms of a usual size.
        size = exact.abs().where(finite, 0)
        allowed = TIMES_EAGERS * own_error + floor * (size + size.mean().clamp(min=1))
        near = (got - exact).abs() <= allowed
        right = near & exact.isfinite() | (got == eager) | (got == exact)
        right |= got.isnan() & (eager.isnan() | exact.isnan())
    else:
        right = got == eager
    if not right.all():
        at = tuple((~right).nonzero()[0].tolist())
        raise Mismatch(
            f"wrong values: {int((~right).sum())} of {got.numel()} in {name}. At {at} it has "
            f"{got[at].item()}, in eager {eager[at].item()}, and in float64 {exact[at].item()}"
        )
