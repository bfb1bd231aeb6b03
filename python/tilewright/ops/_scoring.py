"""The options of attention, as the list of plain values that C++ and torch's operators take."""

import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import numpy

from tilewright.ops._closures import with_indexable_arrays
from tilewright.ops._formulas import Indexed, Trace

Tensor = Any

_PARAMETERS = "float32", "int32", "int32", "int32", "int32"

MOST_CAPTURED = 8
SINKS, FIRST_CAPTURED = 6, 12
"""Places in the list."""


class BlockMask(NamedTuple):
    """Which tiles of scores a `mask_mod` leaves empty, and which full. `block_mask` makes it."""

    mask_mod: Callable[..., Any]
    cells: Tensor
    queries: int
    keys: int


class Options(TypedDict, total=False):
    """What `scoring` takes by name."""

    causal: bool
    window: int | None
    scale: float | None
    soft_cap: float | None
    score_mod: Callable[..., Any] | None
    mask_mod: Callable[..., Any] | BlockMask | None
    mask: Tensor | None
    sinks: Tensor | None
    dropout: float
    seed: Tensor | int | None
    q_scale: Tensor | None
    k_scale: Tensor | None
    v_scale: Tensor | None


def _element_of(mask: Tensor, q: Tensor, k: Tensor, trace: Trace) -> Any:
    if not hasattr(mask, "shape") or not any(kind in str(mask.dtype) for kind in ("bool", "float")):
        found = getattr(mask, "dtype", type(mask).__name__)
        raise TypeError(f"'mask' must be a tensor of bools or floats, not {found}")
    whole = (*q.shape[:3], k.shape[2]) if q.ndim == 4 else (None,) * 4
    pairs = zip(reversed(mask.shape), reversed(whole), strict=False)
    if mask.ndim > 4 or any(n != 1 and want is not None and n != want for n, want in pairs):
        raise ValueError(f"'mask' has shape {tuple(mask.shape)}, but must broadcast to {whole}")
    places = trace.parameters[5 - mask.ndim :]
    return Indexed(trace, mask)[
        [0 if n == 1 else i for n, i in zip(mask.shape, places, strict=True)]
    ]


def _call(name: str, function: Any, q: Tensor, arguments: list[Any]) -> Any:
    if not callable(function):
        raise TypeError(f"'{name}' must be a function, not a {type(function).__name__}")
    if isinstance(q, numpy.ndarray):
        made = with_indexable_arrays(function)(*arguments)
    elif "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from tilewright.ops._torch_symbols import call_in_disguise

        made = call_in_disguise(function, arguments)
    else:
        made = function(*arguments)
    if made is None:
        raise TypeError(f"'{name}' returned None")
    return made


def _traced(
    q: Tensor, k: Tensor, soft_cap: Any, score_mod: Any, mask_mod: Any, mask: Tensor | None
) -> tuple[str, str, list[Tensor]]:
    """The texts of the two formulas, and the tensors that they capture."""
    captured: list[Tensor] = []
    is_boolean = mask is not None and "bool" in str(getattr(mask, "dtype", ""))
    score_text = mask_text = ""
    if mask_mod is not None or is_boolean:
        trace = Trace(_PARAMETERS, captured, q)
        parts = [_element_of(mask, q, k, trace)] if is_boolean else []
        if mask_mod is not None:
            parts.append(_call("mask_mod", mask_mod, q, trace.parameters[1:]))
        mask_text = trace.text(parts[0] if len(parts) == 1 else parts[0] & parts[1])
    if soft_cap is not None or score_mod is not None or (mask is not None and not is_boolean):
        trace = Trace(_PARAMETERS, captured, q)
        score: Any = trace.parameters[0]
        if soft_cap is not None:
            if not 0 < soft_cap < float("inf"):
                raise ValueError(f"'soft_cap' must be positive and finite, not {soft_cap}")
            score = (score / soft_cap).tanh() * soft_cap
        if score_mod is not None:
            score = _call("score_mod", score_mod, q, [score, *trace.parameters[1:]])
        if mask is not None and not is_boolean:
            score = score + _element_of(mask, q, k, trace)
        score_text = trace.text(score)
    return score_text, mask_text, captured


def _seed_beside(q: Tensor, seed: Any) -> Tensor:
    """Without one it is drawn as the library of `q` draws numbers, on the device."""
    if seed is not None and not isinstance(seed, numbers.Integral):
        return seed
    if isinstance(q, numpy.ndarray):
        number = numpy.random.randint(2**62) if seed is None else int(seed) % 2**63
        return numpy.array([number], numpy.int64)
    torch = sys.modules["torch"]
    if seed is None:
        return torch.randint(2**62, (1,), device=q.device)
    return torch.full((1,), int(seed) % 2**63, dtype=torch.int64, device=q.device)


def scoring(
    q: Tensor,
    k: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | BlockMask | None = None,
    mask: Tensor | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    seed: Tensor | int | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> tuple[Any, ...]:
    if scale is not None and not isinstance(scale, float):
        if getattr(scale, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
            raise NotImplementedError("attention has no gradient for 'scale'")
        scale = float(scale)
    cells, score_text, mask_text = None, "", ""
    captured: list[Tensor] = []
    if isinstance(mask_mod, BlockMask):
        if q.ndim != 4 or (q.shape[2], k.shape[2]) != mask_mod[2:]:
            raise ValueError(
                f"the block mask is for {mask_mod.queries} queries and {mask_mod.keys} keys, but "
                f"'q' and 'k' have the shapes {tuple(q.shape)} and {tuple(k.shape)}"
            )
        has_second_mask = mask is not None and "bool" in str(mask.dtype)
        cells = None if has_second_mask else mask_mod.cells
        mask_mod = mask_mod.mask_mod
    if not (soft_cap is None and score_mod is None and mask_mod is None and mask is None):
        score_text, mask_text, captured = _traced(q, k, soft_cap, score_mod, mask_mod, mask)
        if len(captured) > MOST_CAPTURED:
            raise ValueError(
                f"the functions capture {len(captured)} tensors, but may have only {MOST_CAPTURED}"
            )
    seed = _seed_beside(q, seed) if dropout else None
    return (
        *(bool(causal), window, scale, score_text, mask_text, cells, sinks, float(dropout), seed),
        *(q_scale, k_scale, v_scale, *captured),
    )
