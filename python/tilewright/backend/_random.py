"""Random numbers. Each is a hash of the call's seed, of the operator, and of its place."""

import math
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Indices, Result, translates
from tilewright.backend._scalars import Scalar, computed, where

aten = torch.ops.aten


def _split_mix(seed: Scalar, number: Scalar) -> Scalar:
    """That number of the SplitMix64 sequence (Steele, Lea and Flood, 2014)."""
    z = seed + (number + 1) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def _bits(out: Result, at: Indices) -> Scalar:
    """Each call is another draw."""
    owner = out.owner
    if owner.seed is None:
        owner.seed = owner.add_input(torch.int64, [], [])
    owner.draws += 1
    key = _split_mix(owner.seed[[]].to("uint64"), Scalar.of(owner.draws, "uint64"))
    return _split_mix(key, Scalar.of(native.flatten(at, out.shape), "uint64"))


def _uniform(out: Result, at: Indices, dtype: torch.dtype) -> Scalar:
    """From 0 to below 1, with as many bits as the type has."""
    bits = _bits(out, at)
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    return (bits >> 64 - digits).to("int32" if digits < 32 else "int64").to(
        computed(dtype)
    ) * 2.0**-digits


@translates(aten.rand.default, aten.rand_like.default)
def _rand(out: Result, *_: Any, **__: Any) -> Array:
    return out.define(lambda at: _uniform(out, at, out.dtype))


@translates(
    aten.randint.default,
    when=lambda high, *_, **__: isinstance(high, int) and high.bit_count() == 1,
)
def _randint(out: Result, high: int, *_: Any, **__: Any) -> Array:
    return out.define(lambda at: _bits(out, at) & high - 1)


@translates(aten.randn.default, aten.randn_like.default)
def _randn(out: Result, *_: Any, **__: Any) -> Array:
    def box_muller(at: Indices) -> Scalar:
        dtype = getattr(torch, computed(out.dtype))
        radius = (-2 * (1 - _uniform(out, at, dtype)).apply("log")).apply("sqrt")
        return radius * (2 * math.pi * _uniform(out, at, dtype)).apply("cos")

    return out.define(box_muller)


@translates(
    aten.native_dropout.default,
    when=lambda x, p, train: train is not False and x.is_floating_point(),
)
def _dropout(out: Result, x: Array, p: float, train: bool | None) -> list[Array]:
    kept = out[1].define(lambda at: _uniform(out[1], at, torch.float32) >= p)
    scale = 1 / (1 - p) if p < 1 else 0
    return [out[0].define(lambda at: x[at] * where(kept[at], x[at].like(scale), 0)), kept]
